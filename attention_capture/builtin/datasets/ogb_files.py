"""OGB's raw tables, read some graphs at a time. OGB's own loader holds a whole set in memory."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.matrices.matrix import split_rows
from attngraph_store.support.progress import track

from .dataset import PARTS
from .stored_set import Chunk

_ROWS_A_CHUNK = 2**16
_SPLIT_FILES = ("train", "valid", "test")
_COUNTS = ("num-node-list", "num-edge-list")


def file_names(tables: Sequence[str], split: str) -> list[str]:
    """All that is read of a set that has these tables of nodes and edges."""
    raw = [f"raw/{table}.csv.gz" for table in (*tables, *_COUNTS, "graph-label")]
    return raw + [f"split/{split}/{part}.csv.gz" for part in _SPLIT_FILES]


def read_labels(folder: Path, **options: Any) -> np.ndarray:
    """(graphs, tasks). `options` go to pandas."""
    labels = _read(folder / "raw/graph-label.csv.gz", skip_blank_lines=False, **options)
    if len(labels) != len(_counts(folder)[0]):
        raise ValueError("graph-label.csv.gz does not have a row for each graph")
    return labels


def read_parts(folder: Path, split: str) -> np.ndarray:
    parts = np.full(len(_counts(folder)[0]), "", "U5")
    for part, theirs in zip(PARTS, _SPLIT_FILES, strict=True):
        parts[_read(folder / "split" / split / f"{theirs}.csv.gz")[:, 0]] = part
    return parts


def read_chunks(folder: Path, tables: dict[str, type]) -> Iterator[Chunk]:
    """`tables` gives the type of each table's numbers. "edge" is one; those of nodes begin with "node"."""
    nodes, edges = _counts(folder)
    with ExitStack() as stack:
        readers = {name: _Rows(folder / f"raw/{name}.csv.gz", kind, stack) for name, kind in tables.items()}
        for some in track(split_rows(nodes + edges, _ROWS_A_CHUNK), f"reading {folder.name}"):
            arrays = {
                name: reader.next(int((nodes if name.startswith("node") else edges)[some].sum()))
                for name, reader in readers.items()
            }
            if (arrays["edge"] >= np.repeat(nodes[some], edges[some])[:, None]).any():
                raise ValueError("edge.csv.gz names a node that its graph lacks")
            yield Chunk(nodes[some], edges[some], arrays)
        for reader in readers.values():
            reader.require_end()


def _counts(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    nodes, edges = (_read(folder / f"raw/{name}.csv.gz", dtype=np.int64)[:, 0] for name in _COUNTS)
    if len(nodes) != len(edges) or nodes.min() < 1 or edges.min() < 0:
        raise ValueError("num-node-list.csv.gz and num-edge-list.csv.gz do not give the sizes of graphs")
    return nodes, edges


def _read(path: Path, **options: Any) -> np.ndarray:
    with _naming(path.name):
        return pd.read_csv(path, header=None, **options).to_numpy()


@contextmanager
def _naming(file: str) -> Iterator[None]:
    """gzip and pandas do not say which file is at fault."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise ValueError(f"{file}: {error}") from error


class _Rows:
    def __init__(self, path: Path, kind: type, stack: ExitStack) -> None:
        self._name, self._none = path.name, _read(path, dtype=kind, nrows=1)[:0]
        self._reader = stack.enter_context(pd.read_csv(path, header=None, dtype=kind, iterator=True))

    def next(self, count: int) -> np.ndarray:
        rows = self._at_most(count)
        if len(rows) < count:
            raise ValueError(f"{self._name} has fewer rows than the graphs' sizes call for")
        if not (np.isfinite(rows) if rows.dtype.kind == "f" else rows >= 0).all():
            raise ValueError(f"{self._name} has a missing value or a negative index")
        return rows

    def require_end(self) -> None:
        if len(self._at_most(1)):
            raise ValueError(f"{self._name} has more rows than the graphs' sizes call for")

    def _at_most(self, count: int) -> np.ndarray:
        try:
            with _naming(self._name):
                return self._reader.get_chunk(count).to_numpy() if count else self._none
        except StopIteration:
            return self._none

"""A set of graphs that stays on disk. It is written in one pass and read a batch at a time."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.atomic import atomic_file, write_text
from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.progress import track

from .dataset import digest_of
from .positional import encode_positions
from .sets import SetOfGraphs
from .subtokens import Names

_LAYOUT = 1  # raise it when the prepared files of the same source would differ
_NODES_A_CHUNK = 2**13
_INDEX = "index.json"


@dataclass(frozen=True)
class Chunk:
    """Some graphs. `arrays` has "features" and "edge_features", and "edges" as (count, 2), which numbers the
    nodes within each graph. Any other array is a column of node attributes.
    """

    node_counts: np.ndarray
    edge_counts: np.ndarray
    arrays: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class RawSet:
    """What a set is prepared from.

    `about` is plain JSON: each graph's "parts" and "targets", which are classes or names, and perhaps its
    "origins", and the "types" and "attributes" that the first two features of a node stand for.
    """

    chunks: Iterable[Chunk]
    about: Mapping[str, Any]


@dataclass(frozen=True)
class DiskRows:
    """An array in a file of bare numbers. It is not mapped, so what has been read does not stay in memory."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype

    @property
    def is_whole(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.shape[0] * self._row_bytes

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        wanted, places = np.unique(rows % max(1, self.shape[0]), return_inverse=True)
        values = np.empty((len(wanted), self.shape[1]), self.dtype)
        starts = np.flatnonzero(np.diff(wanted, prepend=-2) > 1)
        try:
            with self.path.open("rb") as file:
                for first, run in zip(wanted[starts], np.split(values, starts[1:]), strict=False):
                    file.seek(first * self._row_bytes)
                    if file.readinto(run.reshape(-1).data) != run.nbytes:
                        raise OSError("it has been cut short")
        except OSError as error:
            cause = error.strerror or error
            raise AttngraphError(f"cannot read {self.path} ({cause}): load the dataset again") from error
        return values[places]

    @property
    def _row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize


@dataclass(eq=False, repr=False)
class StoredSet(SetOfGraphs):
    """A prepared set on disk. With `both_ways`, each stored edge stands for itself and its inverse."""

    name: str
    folder: Path
    index: Mapping[str, Any]
    recipe: Mapping[str, Any] = field(default_factory=dict)
    both_ways: bool = False
    evaluator: str | None = None

    def __post_init__(self) -> None:
        index = self.index
        self.arrays = {
            name: DiskRows(self.folder / name, tuple(entry["shape"]), np.dtype(entry["dtype"]))
            for name, entry in index["arrays"].items()
        }
        self.features, self.edge_features = self.arrays["features"], self.arrays["edge_features"]
        self.parts = np.array(index["parts"])
        self._edge_offsets = np.cumsum([0, *index["edge_counts"]])
        self._require_all_parts()
        if isinstance(index["targets"][0], str):
            self.names = Names.of(index["targets"], self.parts == "train")
            self.metric, self.targets = "f1", self.names.encoded()
        else:
            self.metric, self.targets = "accuracy", np.array(index["targets"])

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *self.index["node_counts"]])

    @property
    def edge_count(self) -> int:
        return int(self._edge_offsets[-1]) * (2 if self.both_ways else 1)

    @cached_property
    def digest(self) -> str:
        hashes = [entry["sha256"] for entry in self.index["arrays"].values()]
        texts = np.array([*hashes, *self.index["targets"], *self.index["parts"]], object)
        return digest_of([texts, self.offsets, self._edge_offsets])

    @property
    def largest_features(self) -> np.ndarray:
        return np.array(self.index["arrays"]["features"]["largest"], self.features.dtype)

    @property
    def largest_edge_features(self) -> np.ndarray:
        return np.array(self.index["arrays"]["edge_features"]["largest"], self.edge_features.dtype)

    def edges_of(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bounds = self._edge_offsets
        rows = np.concatenate([np.arange(bounds[sample], bounds[sample + 1]) for sample in samples])
        ends, counts = self.arrays["edges"][rows], bounds[samples + 1] - bounds[samples]
        if self.both_ways:
            return with_inverses(ends), 2 * counts, np.repeat(rows, 2)
        return ends.T, counts, rows

    def node_data_of(self, nodes: np.ndarray) -> dict[str, np.ndarray]:
        columns = {
            name: rows[nodes][:, 0]
            for name, rows in self.arrays.items()
            if name not in ("features", "edge_features", "edges")
        }
        if "types" not in self.index:
            return columns
        pairs, places = np.unique(self.features[nodes][:, :2], axis=0, return_inverse=True)
        types, attributes = self.index["types"], self.index["attributes"]
        names = np.array([f"{types[kind]} {attributes[text]}".strip() for kind, text in pairs], object)
        return {"name": names[places.ravel()], **columns}

    def sample_data_of(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        if "origins" not in self.index:
            return {}
        return {"origin": np.array([self.index["origins"][sample] for sample in samples], object)}

    def positions(self, kind: str, width: int) -> DiskRows | None:
        """Computed once, and kept beside the graphs."""
        if kind == "none":
            return None
        rows = DiskRows(self.folder / f"{kind}-{width}", (int(self.offsets[-1]), width), np.dtype("<f4"))
        if not rows.is_whole:
            with atomic_file(rows.path, overwrite=True) as file:
                for some in track(split_rows(np.diff(self.offsets), _NODES_A_CHUNK), "encoding positions"):
                    samples = np.arange(some.start, some.stop)
                    offsets = self.offsets[some.start : some.stop + 1] - self.offsets[some.start]
                    ends, counts, _ = self.edges_of(samples)
                    edges = ends + np.repeat(offsets[:-1], counts)
                    graph = InputGraph(int(offsets[-1]), edges, offsets=offsets)
                    file.write(encode_positions(graph, kind, width).astype(rows.dtype).tobytes())
        return rows


def with_inverses(edges: np.ndarray) -> np.ndarray:
    """From (count, 2) to (2, twice the count), each edge followed by its inverse as in OGB's loader."""
    return np.hstack([edges, edges[:, ::-1]]).reshape(-1, 2).T


def prepared_set(
    name: str,
    root: Path,
    files: Sequence[Path],
    read: Callable[[], RawSet],
    settings: Any = None,
    **options: Any,
) -> StoredSet:
    """The set that `read` makes of `files` under some `settings`, prepared once for each state of them."""
    stamps = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = hashlib.sha256(json.dumps([_LAYOUT, settings, stamps]).encode()).hexdigest()[:16]
    folder = root.absolute() / "prepared" / f"{name}-{key}"
    with suppress(FileNotFoundError, ValueError):
        known = StoredSet(name, folder, json.loads((folder / _INDEX).read_bytes()), **options)
        if all(rows.is_whole for rows in known.arrays.values()):
            return known
    index = _write(read(), folder)
    write_text(folder / _INDEX, json.dumps(index), overwrite=True)
    return StoredSet(name, folder, index, **options)


def _write(source: RawSet, folder: Path) -> dict[str, Any]:
    """The arrays go to a file each. What comes back describes them."""
    node_counts: list[int] = []
    edge_counts: list[int] = []
    files: dict[str, _ArrayFile] = {}
    with ExitStack() as stack:
        for chunk in source.chunks:
            node_counts += chunk.node_counts.tolist()
            edge_counts += chunk.edge_counts.tolist()
            for name, array in chunk.arrays.items():
                if name not in files:
                    files[name] = _ArrayFile(stack.enter_context(atomic_file(folder / name, overwrite=True)))
                files[name].append(array)
    arrays = {name: file.entry() for name, file in files.items()}
    return {**source.about, "node_counts": node_counts, "edge_counts": edge_counts, "arrays": arrays}


class _ArrayFile:
    def __init__(self, file: Any) -> None:
        self._file, self._hash, self._rows = file, hashlib.sha256(), 0
        self._largest: Any = 0

    def append(self, array: np.ndarray) -> None:
        array = np.ascontiguousarray(array, "<f4" if array.dtype.kind == "f" else "<i4")
        self._file.write(array.tobytes())
        self._hash.update(array.tobytes())
        self._rows += len(array)
        self._largest = np.maximum(self._largest, array.max(axis=0, initial=0))

    def entry(self) -> dict[str, Any]:
        return {
            "shape": [self._rows, len(self._largest)],
            "dtype": self._largest.dtype.str,
            "largest": self._largest.tolist(),
            "sha256": self._hash.hexdigest(),
        }

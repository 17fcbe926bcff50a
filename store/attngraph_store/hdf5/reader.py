"""Read a record from the layout of docs/format.md. Attention stays on disk until it is asked for."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..matrices.factored import FactoredMatrix, HopBias
from ..matrices.matrix import DenseMatrix, Matrix, SparseMatrix
from ..records.input_graph import InputGraph
from ..records.priors import Prior
from ..records.schema import Layer, Record
from ..support.errors import RunFileError
from ..support.text import natural_order
from .run_file import RunFile

StrPath: TypeAlias = str | PathLike[str]
_LARGEST = float(np.finfo(np.float32).max)
_WEIGHTS, _FINITE = (0, _LARGEST), (-_LARGEST, _LARGEST)


def find_run_files(paths: Iterable[StrPath]) -> list[Path]:
    """The given files, and the .h5 files in and below the given folders, each once."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        files = [path]
        if path.is_dir():
            visible = (file for file in path.rglob("*.h5") if not file.name.startswith("."))
            files = sorted(visible, key=lambda file: natural_order(str(file)))
            if not files:
                raise RunFileError(f"{path} holds no run files (*.h5)")
        for file in files:
            found.setdefault(file.resolve(), file)
    # A shell's * catches the results of verify along with their run.
    results = {
        path.resolve() for file in found.values() if file.suffix != ".verify" for path in results_paths(file)
    }
    return [file for whole, file in found.items() if whole not in results]


def results_paths(run: Path) -> list[Path]:
    """Where the results of `verify` are looked for, and written to the first.

    Only .h5 is cut off, since what follows the last dot may tell runs apart, as in `gat-lr0.01`.
    """
    if run.suffix == ".h5":
        return [run.with_suffix(".verify")]
    return [run.with_name(f"{run.name}.run.verify"), run.with_suffix(".verify")]


def read_record(path: StrPath) -> Record:
    return record_in(RunFile(Path(path)))


def record_in(file: RunFile) -> Record:
    with file.reading():
        graph = _read_graph(file)
        layers = [
            _read_layer(file, entry, f"layers/{number}", graph)
            for number, entry in enumerate(file.manifest["layers"])
        ]
        names = [name for name in file.manifest["arrays"] if name.startswith("arrays/")]
        arrays = {name.removeprefix("arrays/"): file.array(name) for name in names}
        return Record(graph, layers, file.manifest["provenance"], arrays, file.source)


def _read_graph(file: RunFile) -> InputGraph:
    entry = file.manifest["graph"]

    def read_table(table: str) -> dict[str, np.ndarray]:
        return {name: file.column(path) for name, path in entry[table].items()}

    graph = InputGraph(
        size=entry["nodes"],
        edges=file.array("graph/edges", (None, 2), "i")[...].T if "graph/edges" in file else None,
        direction=entry["direction"],
        node_data=read_table("node_data"),
        edge_data=read_table("edge_data"),
        offsets=file.array("graph/offsets", (None,), "i")[...] if "graph/offsets" in file else None,
        sample_data=read_table("sample_data"),
    )
    for name, kinds in (("name", "O"), ("extra_token", "b")):
        if name in graph.node_data and graph.node_data[name].dtype.kind not in kinds:
            raise file.damaged(f"the node attribute {name} is of the wrong type")
    return graph


def _read_layer(file: RunFile, entry: dict[str, Any], group: str, graph: InputGraph) -> Layer:
    count, stated = entry["heads"], entry["prior"]
    prior = Prior(
        kind=stated["kind"],
        hop_bias=_hop_bias(file, f"{group}/prior") if stated["kind"] == "hops" else None,
        heads=_read_heads(file, stated["encoding"], f"{group}/prior", count, graph)
        if "encoding" in stated
        else (),
        assumed=stated["assumed"],
    )
    heads = _read_heads(file, entry["encoding"], group, count, graph, entry.get("causal", False))
    return Layer(
        entry["name"], heads, prior, entry["stack"], entry.get("sequence"), entry.get("cross", False)
    )


def _hop_bias(file: RunFile, group: str) -> np.ndarray:
    return file.array(f"{group}/hop_bias", (None,), "f", _FINITE)[...]


def _read_heads(
    file: RunFile, encoding: str, group: str, count: int, graph: InputGraph, is_causal: bool = False
) -> list[Matrix]:
    size = graph.size
    if encoding == "dense":
        weights = file.array(f"{group}/weights", (count, size, size), "f", _WEIGHTS)
        return [DenseMatrix(weights, head) for head in range(count)]
    if encoding == "sparse":
        indptr = file.array(f"{group}/indptr", (size + 1,), "i")[...]
        if indptr[0] != 0 or (np.diff(indptr) < 0).any():
            raise file.damaged(f"{group}/indptr does not rise from 0")
        indices = file.array(f"{group}/indices", (indptr[-1],), "i", (0, size - 1))
        values = file.array(f"{group}/values", (count, indptr[-1]), "f", _WEIGHTS)
        return [SparseMatrix(indptr, indices, values, head) for head in range(count)]
    if encoding == "factored":
        queries = file.array(f"{group}/queries", (count, size, None), "f", _FINITE)
        keys = file.array(f"{group}/keys", queries.shape, "f", _FINITE)
        bias = None
        if f"{group}/hop_bias" in file:
            if graph.edges is None:
                raise file.damaged(f"{group} has a hop bias and no input graph")
            bias = HopBias(_hop_bias(file, group), graph.hops)
        return [FactoredMatrix(queries, keys, head, bias, is_causal) for head in range(count)]
    raise file.damaged(f"{group} has the unknown encoding {encoding!r}")

"""Read runs and results by docs/reference/format.md. Attention stays on disk until it is asked for."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..records.input_graph import ROW_RECORDED, InputGraph
from ..records.priors import Prior
from ..records.results import EdgeValues, ResultRecord
from ..records.schema import Layer, Record
from ..support.errors import RunFileError
from ..support.text import natural_order
from .encodings import read_heads, read_hop_bias
from .manifest import FINITE, WEIGHTS
from .run_file import RunFile, StoredArray

StrPath: TypeAlias = str | PathLike[str]

RESULTS_SUFFIXES = {"verify": ".verify", "explain": ".effects", "find_circuit": ".circuits"}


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
    # A shell's * catches results along with their run.
    runs = [file for file in found.values() if file.suffix not in RESULTS_SUFFIXES.values()]
    results = {
        path.resolve() for run in runs for kind in RESULTS_SUFFIXES for path in results_paths(run, kind)
    }
    return [file for whole, file in found.items() if whole not in results]


def results_paths(run: Path, kind: str) -> list[Path]:
    """Where the results of one command are looked for, and written to the first.

    Only .h5 is cut off, since what follows the last dot may tell runs apart, as in `gat-lr0.01`.
    """
    suffix = RESULTS_SUFFIXES[kind]
    if run.suffix == ".h5":
        return [run.with_suffix(suffix)]
    return [run.with_name(f"{run.name}.run{suffix}"), run.with_suffix(suffix)]


def read_record(path: StrPath) -> Record:
    return record_in(RunFile(Path(path)))


def record_in(file: RunFile) -> Record:
    if results := file.manifest.get("results"):
        raise RunFileError(f"{file.path} holds the results of {results.get('kind')}: give the run beside it")
    with file.reading():
        graph = _read_graph(file)
        layers = [
            _read_layer(file, entry, f"layers/{number}", graph)
            for number, entry in enumerate(file.manifest["layers"])
        ]
        return Record(graph, layers, file.manifest["provenance"], _read_arrays(file), file.source)


def read_results(path: Path) -> ResultRecord:
    file = RunFile(path)
    with file.reading():
        graph, results, values = _read_graph(file), file.manifest["results"], []
        for entry in file.manifest["edge_values"]:
            heads = read_heads(file, entry, entry["group"], graph, FINITE if entry["signed"] else WEIGHTS)
            values.append(EdgeValues(entry["name"], heads, entry["layer"], entry["signed"]))
        findings = results["findings"]
        return ResultRecord(results["kind"], results["run"], graph, values, findings, _read_arrays(file))


def _read_arrays(file: RunFile) -> dict[str, StoredArray]:
    names = [name for name in file.manifest["arrays"] if name.startswith("arrays/")]
    return {name.removeprefix("arrays/"): file.array(name) for name in names}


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
    for name, kinds in (("name", "O"), ("extra_token", "b"), (ROW_RECORDED, "b")):
        if name in graph.node_data and graph.node_data[name].dtype.kind not in kinds:
            raise file.damaged(f"the node attribute {name} is of the wrong type")
    return graph


def _read_layer(file: RunFile, entry: dict[str, Any], group: str, graph: InputGraph) -> Layer:
    stated = entry["prior"]
    prior = Prior(
        kind=stated["kind"],
        hop_bias=read_hop_bias(file, f"{group}/prior") if stated["kind"] == "hops" else None,
        heads=read_heads(file, stated, f"{group}/prior", graph, WEIGHTS) if "encoding" in stated else (),
        assumed=stated["assumed"],
    )
    heads = read_heads(file, entry, group, graph, WEIGHTS) if entry["heads"] else []
    missing = tuple(entry.get("missing_heads", ()))
    return Layer(entry["name"], heads, prior, entry["stack"], entry["sequence"], entry["cross"], missing)

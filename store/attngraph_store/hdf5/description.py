"""What a run file holds, in a few lines."""

from itertools import groupby
from pathlib import Path
from typing import Any

from ..records.schema import Layer, Record
from ..support.resources import format_size
from ..support.text import printable
from .reader import record_in
from .run_file import RunFile
from .writer import encoding_of


def describe(path: Path, *, check: bool) -> str:
    file = RunFile(path)
    record = record_in(file)
    if check:
        file.check()
    about = (
        f"{format_size(path.stat().st_size)}, format version {file.version}" + ", every byte verified" * check
    )
    lines = [f"  {name:12} {value}" for name, value in ({"file": about} | facts(record)).items()]
    return "".join(f"{printable(line)}\n" for line in (str(path), *lines))


def facts(record: Record) -> dict[str, str]:
    graph = record.graph
    edges = (
        "no input graph"
        if graph.edges is None
        else f"{graph.edges.shape[1]} edges, direction {graph.direction}"
    )
    lines = {
        "graph": f"{graph.size} nodes" + f" in {graph.samples} graphs" * (graph.samples > 1) + f", {edges}",
        "node data": ", ".join(graph.node_data),
    }
    for what, alike in groupby(enumerate(record.layers), lambda pair: _layer(pair[1])):
        first, *others = (number for number, _ in alike)
        lines[f"layers {first}-{others[-1]}" if others else f"layer {first}"] = what
    lines |= {name.replace("_", " "): _value(value) for name, value in record.provenance.items()}
    return {name: value for name, value in lines.items() if value}


def _layer(layer: Layer) -> str:
    prior = f"{layer.prior.kind} prior" + " (assumed)" * layer.prior.assumed
    stack = f", stack {layer.stack}" * (layer.stack != "main")
    return (
        f"{len(layer.heads)} head{'s' * (len(layer.heads) > 1)}, {encoding_of(layer.heads)}, {prior}{stack}"
    )


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_value(part)}" for name, part in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)

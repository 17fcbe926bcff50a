"""The circuits that `find_circuit` found, kept beside the effects. See docs/reference/format.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.hdf5.writer import write_results
from attngraph_store.records.effects import EDGE, edge_list
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.results import ResultRecord
from attngraph_store.records.schema import SavedFile
from attngraph_store.support.errors import AttngraphError, UndefinedError
from attngraph_store.support.progress import log
from attngraph_store.support.text import counted

from ...formats.numbers import percent
from .beside import CIRCUITS_FILE, UnusableResultsError
from .explanation import Explanation

MOST_EDGES, _MOST_CIRCUITS = 400, 200
CURVE = ("edges", "share_of_edges", "effect", "attention", "chance")
HEADINGS = ("edges", "of all", "by effect", "by attention", "by chance")
_FIELDS = EDGE.names or ()
_STATED = ("sample", "align", "names", "size", "scored")


@dataclass(frozen=True, eq=False)
class KeptCircuit:
    """The circuit of a `sample`, or of a task, whose samples `align` into places with these `names`.

    `ranked` has the first edges in the order in which they were opened, and the circuit is `size` of them.
    `curve` has what was measured at that size and at others, on so many `scored` samples.
    """

    sample: int | None
    align: str | None
    names: Sequence[str]
    size: int
    scored: int
    ranked: np.ndarray
    curve: pd.DataFrame


def summary_of(edges: int, share_of_edges: float, restored: float, held_out: int | None) -> str:
    """`held_out` is how many samples a task's circuit was scored on."""
    summary = (
        f"A circuit of {counted(edges, 'edge')}, {percent(share_of_edges)} of all, "
        f"restores {restored:z.2f} of the gap in score"
    )
    if held_out is None:
        return f"{summary} on the sample that it was chosen on."
    return f"{summary} on {counted(held_out, 'sample')} that it was not chosen on."


def curve_rows(curve: pd.DataFrame) -> list[list[str]]:
    """The cells under `HEADINGS`."""
    return [
        [str(edges), percent(share), *("-" if np.isnan(each) else f"{each:z.2f}" for each in restored)]
        for edges, share, *restored in curve.itertuples(index=False)
    ]


def kept_circuits(source: SavedFile | None, explanation: Explanation) -> list[KeptCircuit]:
    """The latest is last. Those that were found from other effects than today's do not count."""

    def read(record: ResultRecord) -> list[KeptCircuit]:
        if record.findings["effects"] != explanation.digest:
            return []
        edges = edge_list(*(record.arrays[f"edges/{name}"][...] for name in _FIELDS))
        return [_from_entry(entry, edges) for entry in record.findings["circuits"]]

    try:
        return CIRCUITS_FILE.load(source, read)
    except UnusableResultsError as error:
        assert source is not None
        raise UnusableResultsError(
            f"{CIRCUITS_FILE.saved_path(source.path)} cannot be read: delete it, and find the circuits again"
        ) from error
    except UndefinedError:
        return []


def keep_circuit(
    circuit: KeptCircuit, source: SavedFile, nodes: InputGraph, explanation: Explanation
) -> None:
    """It replaces an earlier one of its sample or task. The caller still has it if it cannot be written."""
    try:
        earlier = kept_circuits(source, explanation)
        others = [each for each in earlier if (each.sample, each.align) != (circuit.sample, circuit.align)]
        circuits = [*others, circuit][-_MOST_CIRCUITS:]
        edges = np.concatenate([each.ranked for each in circuits])
        starts = np.cumsum([0, *(len(each.ranked) for each in circuits)]).tolist()
        findings = {"effects": explanation.digest, "circuits": [*map(_entry, circuits, starts)]}
        arrays = {f"edges/{name}": np.ascontiguousarray(edges[name]) for name in _FIELDS}
        graph = InputGraph(nodes.size, offsets=nodes.offsets)
        record = ResultRecord(CIRCUITS_FILE.command, source.digest, graph, [], findings, arrays)
        write_results(record, CIRCUITS_FILE.path(source.path), overwrite=True)
    except AttngraphError as error:
        log.warning("the page will not show this circuit, as it could not be kept: %s", error)


def _entry(circuit: KeptCircuit, start: int) -> dict[str, Any]:
    curve = circuit.curve.astype(object).where(circuit.curve.notna(), None)
    return {
        **{name: getattr(circuit, name) for name in _STATED},
        "edges": [start, start + len(circuit.ranked)],
        "curve": curve.to_dict("list"),
    }


def _from_entry(entry: dict[str, Any], edges: np.ndarray) -> KeptCircuit:
    curve = pd.DataFrame({name: entry["curve"][name] for name in CURVE}, dtype=float).astype({"edges": int})
    stated = {name: entry[name] for name in _STATED}
    return KeptCircuit(**stated, ranked=edges[slice(*entry["edges"])], curve=curve)

"""What each layer shows, and whether the aggregate of the layers hides it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from attngraph_store.support.errors import TooLargeError, UndefinedError

from .. import lazy_pandas as pd
from ..catalog import AUTO, OPTIONS
from ..core.sampled import LARGEST_EXACT, LARGEST_WHOLE, LEAST_EXCESS_IN_SOME_ROWS, Glimpse, rows_to_look_at
from ..core.shortcuts import read_through
from ..formats.tables import TableRow, plain_cell
from ..measures import columns_of
from ..measures.column import Column
from ..measuring.graph_row import measure_row
from ..measuring.pieces import Piece
from ..measuring.request import Request
from ..measuring.row import Row
from ..measuring.run_rows import finished_rows, measure_piece
from ..runs.collapse import Collapse, few_samples
from ..runs.run import NO_LAYERS, Run, RunSource, as_run
from ..runs.study import RunHandle
from .rules import findings_of

MEASURES = (
    *("row_diversity", "self_loop_mass", "reference_nodes", "modularity", "motif_share", "pattern"),
    "reference_node_names",
)
_MOST_SAMPLES = 200


@dataclass(frozen=True)
class LayerProfile:
    """One chain of layers, each measured alone with its heads averaged.

    Attributes:
        table: For each `layer`, a few of the report's measures with their priors.
        findings: For each kind of finding that any layer has, such as "reference nodes", those layers.
        row_diversity: How far the aggregate's rows are from their mean.
        hidden_layers: If its rows are nearly all alike, the layers whose rows are not, or that have reference
            nodes or attention to the motif where it has none.
        collapsed: Whether there are any such layers.
        note: Empty if all was measured, and else which samples or rows were.
    """

    findings: dict[str, list[int]]
    row_diversity: float
    hidden_layers: list[int]
    collapsed: bool
    note: str
    _records: list[dict[str, Any]] = field(repr=False)
    _samples: int = field(repr=False)
    _reference_names: dict[int, tuple[str, ...]] = field(repr=False)  # by layer, before they are cut short

    @property
    def table(self) -> "pd.DataFrame":
        return pd.DataFrame(self._records)


def layer_profile(
    run: RunSource,
    *,
    layer: int | Iterable[int] | None = None,
    aggregate: str = AUTO,
    residual: float = 0.5,
    where: Mapping[str, Any] | None = None,
) -> LayerProfile:
    """The short profile by layer that the text report shows, and its test for a collapsed aggregate.

    To stay quick it takes at most 200 seeded samples, and of a graph of over 1024 nodes only seeded rows.
    `metrics(run, by="layer")` measures all.

    Args:
        run: The run, or its file.
        layer: Several layers of one chain, in rising order. By default, all.
        aggregate: The aggregate to test, as for `Run.graph`. "auto" tests the product, as its choice does.
        residual: The weight of the identity in rollout.
        where: Only the samples whose `Run.sample_data` match, as in `{"target": 0}`.

    Returns:
        The `table` by layer, the layers of each of its `findings`, and whether the aggregate has `collapsed`.

    >>> from netsci import from_arrays
    >>> found = layer_profile(from_arrays([np.full((8, 8), 1 / 8), [[1] + [0] * 7] * 8]))
    >>> found.collapsed, found.findings
    (True, {'reference nodes': [1]})
    """
    run = as_run(run)
    if not run.layers:
        raise UndefinedError(NO_LAYERS)
    layers = run.chain(layer, aggregate)
    if aggregate == AUTO and run.lacks_a_product(layers, whole_chain=layer is None):
        aggregate = "mean"
    request = Request.of(layer=layers, aggregate=aggregate, residual=residual, where=where)
    profile, collapse = profile_of(run, request, {}), collapse_of(run, request, layers)
    hidden = [] if collapse is None else collapse.hidden_layers
    return replace(profile, hidden_layers=hidden, collapsed=bool(hidden))


def collapse_of(run: Run, request: Request, layers: tuple[int, ...]) -> Collapse | None:
    """Of the aggregate that the request measures."""
    samples = request.samples(run)
    return run.collapse(
        layers, request.combine_heads, samples, aggregate=request.aggregate, residual=request.residual
    )


def profile_of(run: Run, request: Request, whole: TableRow) -> LayerProfile:
    """It makes no test for a collapse.

    `request` names the layers. `whole` is the report's row on their aggregate, if there is one.
    """
    sizes = run.input_graph.sample_sizes
    samples = np.array(request.samples(run))
    if sizes[samples].max() > LARGEST_EXACT:
        raise TooLargeError(
            f'past {LARGEST_EXACT} nodes the layers are not profiled: a report with `by="layer"` does that'
        )
    few = few_samples(samples, sizes, _MOST_SAMPLES)
    notes = [f"means of {len(few)} seeded samples of {len(samples)}"] if len(few) < len(samples) else []
    options = {name: request.options[name] for name in OPTIONS} | {"without_references": False}
    options["permutations"] = 0
    brief = _Brief(layer=request.layer, combine_heads=request.combine_heads, options=options, chosen=few)
    measure = _rows
    nodes = run.input_graph
    rows_held = (
        sizes
        if nodes.recorded_rows is None
        else np.add.reduceat(nodes.recorded_rows, nodes.sample_starts, dtype=int)
    )
    if rows_held[few].max() > LARGEST_WHOLE:
        measure, brief = _rows_from_some_rows, replace(brief, chosen=brief.chosen[:1])
        count = len(rows_to_look_at(sizes[few[0]]))
        notes = [f"estimates from {count} seeded rows" + (f" of graph {few[0]}" if run.samples > 1 else "")]
        notes[0] += f", which miss reference nodes under {LEAST_EXCESS_IN_SOME_ROWS:.0%}"
    rows = []
    for chain in _chains(run, request):
        rows += measure(run, replace(brief, by="layer", layer=chain))
    if "row_diversity" not in whole:
        [row] = measure(run, replace(brief, aggregate=request.aggregate, residual=request.residual))
        whole = row.values
    records = [{"layer": row.labels["layer"]} | _own_values(row) for row in rows]
    records.sort(key=lambda record: record["layer"])
    return LayerProfile(
        findings_of(records, run, brief.chosen, request),
        np.nan if whole["row_diversity"] is None else whole["row_diversity"],
        hidden_layers=[],
        collapsed=False,
        note="".join(notes),
        _records=records,
        _samples=len(brief.chosen),
        _reference_names={row.labels["layer"]: row.values["reference_node_names"] or () for row in rows},
    )


@dataclass(frozen=True, kw_only=True)
class _Brief(Request):
    """The profile's measures alone, on the `chosen` samples."""

    chosen: list[int]

    @property
    def families(self) -> list[str]:
        return []

    @property
    def columns(self) -> list[Column]:
        families = ("collapse", "centrality", "communities", "motifs", "patterns")
        known = {column.name: column for column in columns_of(families)}
        return [known[name] for name in MEASURES]

    def samples(self, run: Run) -> list[int]:
        return self.chosen


def _chains(run: Run, request: Request) -> list[list[int]]:
    """The fitted aggregate may span several."""
    chains = [[n for n in chain if n in (request.layer or chain)] for chain in run.stacks.values()]
    return [chain for chain in chains if chain]


def _rows(run: Run, brief: _Brief) -> list[Row]:
    return finished_rows(measure_piece(brief, Piece((RunHandle(run),))), brief)


def _rows_from_some_rows(run: Run, brief: _Brief) -> list[Row]:
    options = {**brief.options, "min_excess": max(brief.options["min_excess"], LEAST_EXCESS_IN_SOME_ROWS)}
    columns: Sequence[Column] = [column for column in brief.columns if not column.passes]
    alone, rows = run.only_sample(brief.chosen[0]), []
    for part in brief.parts(run):
        rows.append(measure_row(read_through(Glimpse, brief.graph(alone, part)), columns, options, ()))
        rows[-1].labels = part.labels
    return rows


def _own_values(row: Row) -> dict[str, Any]:
    """Without the run's scores."""
    return {name: plain_cell(value) for name, value in row.flat().items() if name.startswith(MEASURES)}

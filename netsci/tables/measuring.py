"""The columns of one graph, measured: exactly, or estimated where the graph is too large to form."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.resources import format_size

from ..catalog import AGGREGATES
from ..core.graph import Graph
from ..core.sampled import SAMPLED_ROWS, SampledGraph, needs_sampling
from ..measures.by_row import ByRow, require_all_rows
from ..measures.column import Column
from .row import Row

# Rough rates of two cores, for saying what an exact answer would cost.
_SECONDS_TO_COMPUTE_AN_ENTRY, _SECONDS_TO_READ_AN_ENTRY, _FLOPS = 5e-9, 2e-9, 1.5e11


def measure_row(
    graph: Graph, columns: Sequence[Column], options: Mapping[str, Any], always_exact: Collection[str]
) -> Row:
    """On a graph too large to form, columns that `always_exact` does not name are estimated or left out."""
    row = Row({"nodes": graph.size})
    sampled = SampledGraph.of(graph) if needs_sampling(graph) else None
    known_rows = graph.provenance.get("sampled_rows")
    for column in columns:
        source = graph if sampled is None or column.name in always_exact else sampled
        keywords = {name: options[name] for name in column.options}
        for name in column.names:
            subject = source if name == column.name else source.prior
            try:
                if source is sampled and column.passes:
                    raise UndefinedError(_cost_of_exact(graph, columns))
                if not (column.any_rows or isinstance(column.measure, ByRow)):
                    require_all_rows(graph)
                row.values[name] = _plain(column.measure(subject, **keywords))
                if (source is sampled or known_rows) and isinstance(column.measure, ByRow):
                    row.values[f"{name}_low"], row.values[f"{name}_high"] = column.measure.interval(subject)
                    row.estimated.append(name)
            except UndefinedError as reason:
                row.values[name], row.reasons[name] = None, str(reason)
    if row.estimated:
        count = known_rows or SAMPLED_ROWS
        row.remarks.append(f"estimates come from {count} sampled rows, with a 95% interval")
    return row


def undefined_row(columns: Sequence[Column], reason: str) -> Row:
    return Row({}, {name: None for column in columns for name in column.names}, remarks=[reason])


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


def _cost_of_exact(graph: Graph, columns: Sequence[Column]) -> str:
    origin, entries = graph.origin, graph.size**2
    heads = sum(origin.run.heads[layer] for layer in origin.layers)
    products = len(origin.layers) - 1 if AGGREGATES[graph.provenance["aggregate"]].multiplies else 0
    seconds = heads * entries * _SECONDS_TO_COMPUTE_AN_ENTRY + products * 2 * graph.size * entries / _FLOPS
    seconds += max(column.passes for column in columns) * entries * _SECONDS_TO_READ_AN_ENTRY
    seconds *= 2  # for the prior
    time = f"{seconds / 3600:.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
    disk = format_size((3 if products else 2) * 4 * entries)
    return f"left out at this size; --exact would take roughly {time} and {disk} of temporary disk"

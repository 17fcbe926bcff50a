"""One row of the report: the measures of one graph, or the mean of several such rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.resources import format_size

from ..graph import AttentionGraph
from ..measures.column import ByRow, Column
from ..sampled import SAMPLED_ROWS, SampledGraph, needs_sampling

ASSUMED_PRIOR = "no mask was given, so the baselines are those of unmasked attention"

_MOST_NAMES = 10
_FROM_ANY_ROWS = ("reference_node", "knockout_", "influence_", "trusted_")

# Rough rates of two cores, for saying what an exact answer would cost.
_SECONDS_TO_COMPUTE_AN_ENTRY, _SECONDS_TO_READ_AN_ENTRY, _FLOPS = 5e-9, 2e-9, 1.5e11


@dataclass
class Row:
    """`reasons` says why a value is null or needs care, by column; `remarks` are about the whole row."""

    labels: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    estimated: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def flat(self) -> dict[str, Any]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            if not name.endswith("_prior") or self.reasons.get(name.removesuffix("_prior")) != reason:
                by_reason.setdefault(reason, []).append(name)
        notes = [*self.remarks, *(f"{', '.join(names)}: {reason}" for reason, names in by_reason.items())]
        return {
            **self.labels,
            **{name: _listed(v) if isinstance(v, tuple) else v for name, v in self.values.items()},
            "estimated": ", ".join(self.estimated),
            "notes": " | ".join(notes),
        }


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join([*names[:_MOST_NAMES], *["..."] * (len(names) > _MOST_NAMES)])


def measure_row(
    graph: AttentionGraph,
    columns: Sequence[Column],
    options: Mapping[str, Any],
    always_exact: Sequence[Column],
) -> Row:
    """On a graph too large to form, columns outside `always_exact` are estimated or left out."""
    row = Row({"nodes": graph.size})
    sampled = SampledGraph.of(graph) if needs_sampling(graph) else None
    if any(graph._origin.run._record.layers[layer].prior.assumed for layer in graph._origin.layers):
        row.remarks.append(ASSUMED_PRIOR)
    few_rows = graph.provenance.get("sampled_rows")
    for column in columns:
        source = graph if sampled is None or column in always_exact else sampled
        keywords = {name: options[name] for name in column.options}
        for name in (column.name, f"{column.name}_prior")[: 1 + column.baseline]:
            subject = source if name == column.name else source.prior
            try:
                if source is sampled and column.passes:
                    raise UndefinedError(_cost_of_exact(graph, columns))
                if not (isinstance(column.measure, ByRow) or name.startswith(_FROM_ANY_ROWS)):
                    graph._require_all_rows()
                row.values[name] = column.measure(subject, **keywords)
                if (source is sampled or few_rows) and isinstance(column.measure, ByRow):
                    row.values[f"{name}_low"], row.values[f"{name}_high"] = column.measure.interval(subject)
                    row.estimated.append(name)
            except UndefinedError as reason:
                row.values[name], row.reasons[name] = None, str(reason)
    if row.estimated:
        row.remarks.append(
            f"estimates come from {few_rows or SAMPLED_ROWS} sampled rows, with a 95% interval"
        )
    return row


def undefined_row(columns: Sequence[Column], reason: str) -> Row:
    names = [name for c in columns for name in (c.name, f"{c.name}_prior")[: 1 + c.baseline]]
    return Row({}, dict.fromkeys(names), remarks=[reason])


def _cost_of_exact(graph: AttentionGraph, columns: Sequence[Column]) -> str:
    origin, entries = graph._origin, graph.size**2
    heads = sum(origin.run.heads[layer] for layer in origin.layers)
    products = 0 if origin.description["aggregate"] == "mean" else len(origin.layers) - 1
    seconds = heads * entries * _SECONDS_TO_COMPUTE_AN_ENTRY + products * 2 * graph.size * entries / _FLOPS
    seconds += max(column.passes for column in columns) * entries * _SECONDS_TO_READ_AN_ENTRY
    time = (
        f"{seconds / 1800:.0f} hours" if seconds > 3600 else f"{seconds / 30:.0f} minutes"
    )  # the prior doubles it
    disk = format_size((3 if products else 2) * 4 * entries)
    return f"left out at this size; --exact would take roughly {time} and {disk} of temporary disk"


def mean_row(rows: Sequence[Row], unit: str, identifiers: set[str], *, spread: bool) -> Row:
    """The unweighted mean over the rows where each value is defined, and its standard deviation if asked.

    Of `identifiers` it keeps the value, or the names, that more than half of the rows have.
    """
    mean = Row(dict(rows[0].labels))
    mean.estimated = list(dict.fromkeys(name for row in rows for name in row.estimated))
    mean.remarks = list(dict.fromkeys(remark for row in rows for remark in row.remarks))
    for name in dict.fromkeys(name for row in rows for name in row.values):
        defined = [row.values[name] for row in rows if row.values.get(name) is not None]
        if name in identifiers and defined:
            mean.values[name] = _majority(defined)
            if mean.values[name] is None:
                mean.reasons[name] = f"no value holds for most of the {unit}"
            continue
        mean.values[name] = fmean(defined) if defined else None
        if spread and name not in identifiers and not name.endswith(("_low", "_high")):
            mean.values[f"{name}_std"] = stdev(defined) if len(defined) > 1 else None
        reasons = Counter(row.reasons[name] for row in rows if name in row.reasons)
        if reasons:
            partly = (
                f" (the mean is of {len(defined)} of {len(rows)} {unit})"
                if 0 < len(defined) < len(rows)
                else ""
            )
            mean.reasons[name] = reasons.most_common(1)[0][0] + partly
    return mean


def _majority(values: Sequence[Any]) -> Any:
    are_lists = isinstance(values[0], tuple)
    counts = Counter(item for value in values for item in (dict.fromkeys(value) if are_lists else [value]))
    common = tuple(item for item, count in counts.most_common() if 2 * count > len(values))
    return common if are_lists else next(iter(common), None)

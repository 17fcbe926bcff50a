"""The mean of several rows, over graphs or over seeds."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from .row import Row


def mean_row(rows: Sequence[Row], unit: str, identifiers: set[str], *, spread: bool) -> Row:
    """The unweighted mean over the rows where each value is defined, and its standard deviation if asked.

    Of `identifiers` it keeps the value, or the names, that more than half of the rows have.
    """
    mean = Row(dict(rows[0].labels))
    mean.estimated = list(dict.fromkeys(name for row in rows for name in row.estimated))
    mean.remarks = list(dict.fromkeys(remark for row in rows for remark in row.remarks))
    bounds = {f"{name}_{end}" for name in mean.estimated for end in ("low", "high")}
    for name in dict.fromkeys(name for row in rows for name in row.values):
        defined = [row.values[name] for row in rows if row.values.get(name) is not None]
        if name in identifiers and defined:
            mean.values[name] = _majority(defined)
            if mean.values[name] is None:
                mean.reasons[name] = f"no value holds for most of the {unit}"
            continue
        mean.values[name] = fmean(defined) if defined else None
        if spread and name not in identifiers and name not in bounds:
            mean.values[f"{name}_std"] = stdev(defined) if len(defined) > 1 else None
        if reasons := Counter(row.reasons[name] for row in rows if name in row.reasons):
            mean.reasons[name] = reasons.most_common(1)[0][0]
            if 0 < len(defined) < len(rows):
                mean.reasons[name] += f" (the mean is of {len(defined)} of {len(rows)} {unit})"
    return mean


def _majority(values: Sequence[Any]) -> Any:
    are_lists = isinstance(values[0], tuple)
    counts = Counter(item for value in values for item in (dict.fromkeys(value) if are_lists else [value]))
    common = tuple(item for item, count in counts.most_common() if 2 * count > len(values))
    return common if are_lists else next(iter(common), None)

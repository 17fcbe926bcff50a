"""Measured values beside those of El, Choudhury, Liò and Joshi (2025), and whether they agree."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pandas as pd

from .cells import GridCell

KEY = ["dataset", "variant", "layers", "heads"]
PUBLISHED_RUNS = 10
_SMALL_GRAPHS = ("cornell", "texas", "wisconsin")
_ROUNDING = 1e-9


def published(table: str) -> pd.DataFrame:
    with files(__package__).joinpath(f"published_{table}.csv").open() as file:
        return pd.read_csv(file)


def compare(measured: Sequence[GridCell]) -> dict[str, pd.DataFrame]:
    """The four tables, a row for each cell. `agrees` is null where a cell is not counted."""
    columns = [
        *KEY,
        "runs",
        "accuracy",
        "accuracy_std",
        "nonneighbor_ratio",
        "f1",
        "f1_by_run",
        "f1_by_run_std",
        "f1_prior",
    ]
    ours = pd.DataFrame([dict(zip(KEY, m.key, strict=True)) | m.values for m in measured], columns=columns)
    both = published("results").merge(ours, on=KEY, suffixes=("_published", ""))

    def table(value: str, source: str, *others: str) -> pd.DataFrame:
        cells = both.loc[both[source].notna(), [*KEY, "runs", value, source, *others]]
        return cells.rename(columns={value: "value", source: "published"})

    accuracy = table("accuracy", "accuracy_published", "accuracy_std", "accuracy_std_published")
    tolerance = np.where(accuracy.dataset.isin(_SMALL_GRAPHS), 0.07, 0.03) + _ROUNDING
    accuracy["agrees"] = (accuracy.value - accuracy.published).abs() <= tolerance
    ratio = table("nonneighbor_ratio", "nonneighbor_ratio_published")
    ratio["agrees"] = np.where(ratio.variant == "dl", ratio.value.between(0.5, 1.5), ratio.value <= 0.05)
    f1 = table("f1", "f1_percent", "f1_by_run", "f1_by_run_std", "f1_prior")
    f1["agrees"] = np.where(f1.variant == "dl", f1.value < 5, (f1.value - f1.published).abs() <= 10)
    # Averaging more runs smooths attention and raises this F1, so only ten can be compared with ten.
    f1["agrees"] = f1.agrees.astype("boolean").mask(f1.runs != PUBLISHED_RUNS)
    return {
        "datasets": _statistics(measured),
        "accuracy": accuracy,
        "nonneighbor_ratio": ratio,
        "recovery_f1": f1,
    }


def _statistics(measured: Sequence[GridCell]) -> pd.DataFrame:
    ours = {each.key[0]: each.statistics for each in measured}
    cells = published("datasets").melt("dataset", var_name="statistic", value_name="published")
    cells = cells[cells.dataset.isin(ours)].copy()
    cells.insert(2, "value", [ours[cell.dataset][cell.statistic] for cell in cells.itertuples()])
    return cells.assign(agrees=(cells.value.round(1) - cells.published).abs() < _ROUNDING)

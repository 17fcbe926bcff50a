"""The comparison for reading: a column for each dataset, and the published value in brackets."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from ..formats.page import Page

_LEGEND = "Published values are in brackets. ✗ marks a cell that does not agree."


def summary_page(tables: Mapping[str, pd.DataFrame]) -> Page:
    def line(name: str, agrees: pd.Series) -> list[str]:
        return [name, str(int(agrees.sum())), str(agrees.count()), str(agrees.isna().sum())]

    rows = [line(name, table.agrees) for name, table in tables.items()]
    rows.append(line("all", pd.concat([table.agrees.astype("boolean") for table in tables.values()])))
    seeds = (
        tables["accuracy"]
        .groupby("dataset", sort=False)
        .runs.agg(lambda runs: " to ".join(map(str, sorted({runs.min(), runs.max()}))))
    )
    above = ["Seeds: " + ", ".join(f"{dataset} {count}" for dataset, count in seeds.items()) + "."]
    return Page(["table", "cells that agree", "counted", "not counted"], rows, above)


def table_pages(tables: Mapping[str, pd.DataFrame]) -> dict[str, Page]:
    def statistic(cell: Any) -> str:
        decimals = 1 if cell.statistic.endswith("percent") else 0
        return f"{cell.value:.{decimals}f} ({cell.published:.{decimals}f}){_mark(cell)}"

    return {
        "Dataset statistics": _page(tables["datasets"], {"": statistic}, "Agreement is exact."),
        "Test accuracy at the best validation epoch": _page(
            tables["accuracy"],
            {"": lambda c: f"{c.value:.3f}{_spread(c.accuracy_std, 2)} ({c.published:.2f}){_mark(c)}"},
            "Agreement is within 0.03, or 0.07 on Cornell, Texas and Wisconsin. ± is the spread over seeds. "
            "SC gathers along incoming edges here (direction in), as in the authors' code.",
        ),
        "Attention to non-neighbors over neighbors": _page(
            tables["nonneighbor_ratio"],
            {"": lambda c: f"{c.value:.3f} ({c.published:.2f}){_mark(c)}"},
            "Agreement is at most 0.05 for SL and DLB, and 0.5 to 1.5 for DL.",
        ),
        "Structure recovery, F1 in percent": _page(
            tables["recovery_f1"],
            {
                "runs averaged first": lambda c: f"{c.value:.1f} ({c.published:.1f}){_mark(c)}",
                "run by run": lambda c: f"{c.f1_by_run:.1f}{_spread(c.f1_by_run_std, 1)}",
                "prior alone": lambda c: f"{c.f1_prior:.1f}",
            },
            "Agreement is within 10 points for DLB, and under 5 for DL. † is not counted, as it does not "
            "average ten runs. All three rows use the paper's threshold grid, which "
            "keeps all of uniform attention or none, so DL's prior scores 0.",
        ),
    }


def _page(table: pd.DataFrame, lines: Mapping[str, Callable[[Any], str]], rule: str) -> Page:
    rows: dict[str, dict[str, str]] = {}
    cells = list(table.itertuples())
    for cell in cells:
        name = (
            cell.statistic if "statistic" in table else f"{cell.variant.upper()} {cell.layers}L{cell.heads}H"
        )
        for line, write in lines.items():
            rows.setdefault(f"{name}, {line}" if line else name, {})[cell.dataset] = write(cell)
    datasets = list(dict.fromkeys(table.dataset))
    grid = [[name, *(row.get(dataset, "") for dataset in datasets)] for name, row in rows.items()]
    return Page(["", *datasets], grid, [f"{_LEGEND} {rule}"])


def _mark(cell: Any) -> str:
    return " †" if pd.isna(cell.agrees) else "" if cell.agrees else " ✗"


def _spread(deviation: float, decimals: int) -> str:
    return "" if pd.isna(deviation) else f"±{deviation:.{decimals}f}"

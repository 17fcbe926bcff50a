"""One configuration of the paper's grid, measured by its protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from attngraph_store.support.errors import AttngraphError

from ..measures.homophily import homophily
from ..measures.labels import class_codes
from ..measures.locality import nonneighbor_ratio
from ..measures.recovery import structure_recovery
from ..present.figures.figures import Sheet
from ..runs.run import Run
from ..runs.study import RunHandle, average_runs

FIGURES = ("neighbors", "hops", "heads", "layers", "matrices")
_RECIPE = {"epoch": 99, "width": 128, "dropout": 0.5, "learning_rate": 0.001}


@dataclass(frozen=True)
class GridCell:
    """What was measured for one configuration of the paper's grid.

    `key` is (dataset, variant, layers, heads). F1 and homophily are percentages, as published.
    """

    key: tuple[str, str, int, int]
    values: dict[str, float | None]
    statistics: dict[str, float]
    sheet: Sheet


def measure_configuration(memory: float | str, handles: Sequence[RunHandle]) -> GridCell:
    runs = [handle.open(memory) for handle in handles]
    identity = runs[0].labels()
    _require_protocol(runs[0])
    values = {
        "runs": len(runs),
        **_mean_and_spread("accuracy", [r.labels()["test_accuracy_best_val"] for r in runs]),
    }
    if identity["variant"] in (
        "dlb",
        "dl",
    ):  # one at a time, so that their matrices are not in memory together
        graphs = (handle.open(memory).graph(aggregate="product") for handle in handles)
        values |= _mean_and_spread(
            "f1_by_run", [100 * structure_recovery(g, threshold="grid").f1 for g in graphs]
        )
    graph, sheet = average_runs(runs).graph(aggregate="product"), Sheet(FIGURES, "grid")
    if identity["variant"] != "sc":
        values["nonneighbor_ratio"] = nonneighbor_ratio(graph)
        sheet.add(graph)
    if identity["variant"] in ("dlb", "dl"):
        values["f1"] = 100 * structure_recovery(graph, threshold="grid").f1
        values["f1_prior"] = 100 * structure_recovery(graph.prior, threshold="grid").f1
    statistics = {
        **{f"{name}_homophily_percent": 100 * value for name, value in vars(homophily(graph)).items()},
        "nodes": graph.size,
        "edges": graph.adjacency(as_given=True).nnz,
        "classes": len(class_codes(graph)[0]),
    }
    key = identity["dataset"], identity["variant"], identity["layers"], identity["heads"]
    return GridCell(key, values, statistics, sheet)


def _mean_and_spread(name: str, values: Sequence[float]) -> dict[str, float | None]:
    return {name: fmean(values), f"{name}_std": stdev(values) if len(values) > 1 else None}


def _require_protocol(run: Run) -> None:
    found = run.labels()
    wanted = {**_RECIPE, "direction": "in" if found["variant"] == "sc" else "out"}
    differences = [
        f"{name} {found.get(name)}, not {value}" for name, value in wanted.items() if found.get(name) != value
    ]
    if differences:
        raise AttngraphError(f"it does not follow the paper's protocol: {'; '.join(differences)}")

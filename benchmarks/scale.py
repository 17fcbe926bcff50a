"""How capture and analysis grow with the number of nodes."""

import json

from attngraph_store.support.resources import format_size

from .measuring import attngraph, captured, measure, show
from .synthetic import SINKS


def capture(folder):
    """The largest real graphs. Memory is at its peak from the second epoch, so a few will do."""
    rows = []
    for dataset, nodes in (("squirrel", 5201), ("minesweeper", 10_000)):
        for variant in ("dl", "dlb"):
            path, cost = captured(folder / dataset, dataset, variant, "--epochs", 10, "--overwrite")
            size, dense = path.stat().st_size, 16 * nodes**2
            share = f"1/{dense / size:.0f} of {format_size(dense)}"
            rows.append([f"{dataset} {variant.upper()}", nodes, cost, format_size(size), share])
    show("Capture, 2L2H, 10 epochs", ["run", "nodes", "capture", "factored file", "against dense"], rows)


def growth(folder):
    """Exact reports within the default memory bound."""
    rows = []
    for nodes in (2000, 5000, 10_000, 20_000):
        rows.append([nodes, format_size(16 * nodes**2)])
        for variant in ("dl", "dlb"):
            options = ("--nodes", nodes, "--epochs", 5, "--encoding", "factored", "--overwrite")
            path, cost = captured(folder / f"planted{nodes}", "planted", variant, *options)
            rows[-1] += [cost, _report(path, estimates=False)]
    headings = ["nodes", "if dense", "DL capture", "DL report", "DLB capture", "DLB report"]
    show("Growth on the planted graph, 2L2H, 5 epochs", headings, rows)


def sampled(folder):
    """Reports on 100,000 nodes. Training at this size is out of reach, so the factors are drawn at random."""
    rows = []
    for variant in ("dl", "dlb"):
        path = folder / f"synthetic-{variant}.h5"
        measure("benchmarks.synthetic", path, 100_000, variant)  # here, its memory would count for the report
        cost = _report(path, estimates=True)
        found = json.loads(cost.output)[0]["reference_node_names"]
        rows.append(
            [variant.upper(), format_size(path.stat().st_size), cost, found, ", ".join(map(str, SINKS))]
        )
    show("100,000 nodes, 2L2H", ["like", "file", "report", "reference nodes found", "planted"], rows)


def _report(path, *, estimates):
    cost = attngraph("report", path, "--format", "json")
    [record] = json.loads(cost.output)
    if bool(record["estimated"]) != estimates or (record["notes"] and not estimates):
        raise SystemExit(f"the report on {path} is not what is to be timed: {record['notes']}")
    return cost

"""The results of `verify`, for reading."""

import numpy as np
import pandas as pd

from attngraph_store.support.text import counted

from ..formats.numbers import number
from ..formats.page import Page
from .results import BASELINES, Results

_BASELINES = {
    "prior": "the rollout of the prior",
    "identity": "each node alone",
    "uniform": "uniform over the mask",
}
_RANKINGS = {
    "product": "attention, the product",
    "last_layer": "attention, the last layer",
    "influence": "true influence",
    "random": "chance",
    "motif": "the motif",
    "not_motif": "as many outside the motif",
}
_HEADS_NAMED = 3


def render_verification(results: Results, form: str) -> str:
    return "\n".join(page.render(form) for page in verification_pages(results))


def verification_pages(results: Results) -> list[Page]:
    pages = [_knockouts_page(results)]
    if len(results.deletion):
        pages.append(_deletion_page(results))
    pages.append(_influence_page(results))
    if len(results.channels):
        pages.append(_flow_page(results))
    return pages


def _knockouts_page(results: Results) -> Page:
    table, task = results.knockouts, results._task
    scored = f"{task.scored} " if task.scored else ""
    columns, scores, legend = [("knock-out", table.what.tolist())], [], []
    for name, title in (("accuracy", "accuracy"), ("score", task.metric or "score")):
        if not np.isnan(value := getattr(results, name)):
            columns += [(title, _cells(table[name])), ("change", _cells(table[f"{name}_change"], "+.3f"))]
            scores.append(f"{scored}{title} {value:.3f}")
    if scores:
        legend.append("change: from the unchanged model.")
    flips = table.flipped.notna().any()
    if flips:
        columns.append(("flipped", _cells(table.flipped)))
        legend.append(f"flipped: the share of all {_unit(results)}s whose prediction changes.")
    if table.moved.notna().any():
        columns.append(("moved", _cells(table.moved)))
        legend.append("moved: how far the outputs move, as a share of their length.")
    below = [" ".join(legend)]
    if table.p.notna().any():
        columns.append(("p", _cells(table.p, ".2f" if results._truth.samples == 1 else ".3f")))
        effect = "flip as many predictions" if flips else "move the outputs as far"
        below.append(f"p: the chance that as many random nodes {effect}.")
    else:
        below.append("There is no reference node to mask.")
    silenced, heads = int((table.knockout == "head").sum()), sum(results._heads)
    if silenced < heads:
        below.append(
            f"The {heads} heads were ranked by gradient, and the leading {silenced} silenced in turn."
        )
    above = (
        "The replayed model gives the recorded attention"
        if task.is_replayed
        else "The rebuilt model gives the saved predictions"
    )
    if scores:
        above += f", with {' and '.join(scores)}"
    return _page(columns, [f"{above}."], below)


def _deletion_page(results: Results) -> Page:
    table, has_classes = results.deletion, results.deletion.fall.notna().any()
    effect = "fall" if has_classes else "moved"
    columns = [
        ("removed by", table.ranking.map(_RANKINGS).tolist()),
        ("share of nodes", _cells(table.share, ".0%")),
        ("samples", table.samples.astype(str).tolist()),
        (effect, _cells(table[effect])),
        ("standard error", _cells(table[f"{effect}_error"])),
    ]
    below = []
    if has_classes:
        columns.append(("flipped", _cells(table.flipped)))
        below.append("fall: the probability that the predicted class loses.")
    if results._task.is_replayed:
        below.append("A node is removed by masking it as a key and setting its embedded input to zero.")
    return _page(columns, ["The nodes that each ranking puts first, removed from each sample:"], below)


def _influence_page(results: Results) -> Page:
    table = results.influence.dropna(subset="distance")
    table = table.sort_values("aggregate", key=lambda names: names.isin(BASELINES), kind="stable")
    names = [f"baseline: {_BASELINES[name]}" if name in _BASELINES else name for name in table["aggregate"]]
    columns = [
        ("aggregate", names),
        ("total variation", _cells(table.distance)),
        ("rank correlation", [number(value) for value in table.correlation]),
    ]
    truth, unit, count = results._truth, _unit(results), len(results.rows)
    total = truth.samples if results._task.of_samples else truth.weights.size
    which = f"all {unit}s" if count == total else f"{counted(count, f'sampled {unit}')} of {total}"
    meaning = (
        "the Jacobian of the last states"
        if results._task.kind == "states"
        else "the gradient of each prediction"
    )
    below = [advice(results)]
    if results._fit is not None:
        below.append("fitted is scored on rows that its fit did not see.")
    elif "fitted" in results._distances:
        below.append("No aggregate was fitted, as that needs at least two measured rows.")
    if len(results._chain) < len(results._heads):
        layers = ", ".join(map(str, results._chain))
        below.append(
            f"The model has several chains. fitted spans them all, and the others the layers {layers}."
        )
    return _page(columns, [f"Against true influence, {meaning}, for {which}:"], below)


def _flow_page(results: Results) -> Page:
    rows, has_messages = [], (results.channels.channel == "neighbors").any()
    for layer, table in results.channels.groupby("layer"):
        flow = table.set_index("channel").flow
        heads = flow[flow.index.str.startswith("head")].sort_values(ascending=False, kind="stable")
        shares = [flow["residual"], heads.sum(), flow["prior"]]
        if has_messages:
            shares.append(flow.filter(["neighbors", "two hops"]).sum())
            shares.append(flow.filter(like="keys'").sum())
        leading = ", ".join(f"{name} ({share:.2f})" for name, share in heads.iloc[:_HEADS_NAMED].items())
        rows.append([str(layer), *(f"{share:.2f}" for share in shares), leading])
    headings = ["layer", "residual", "heads", "prior", "leading heads"]
    if has_messages:
        headings[-1:-1] = ["own neighbors", "keys' neighbors"]
    return Page(
        headings, rows, ["How the fitted aggregate takes the influence of other nodes through each layer:"]
    )


def advice(results: Results) -> str:
    distance = results._distances.dropna()
    if distance.empty:
        return "No prediction has a gradient, so there is no influence to compare with."
    baseline, nearest = distance.filter(BASELINES).idxmin(), results.nearest
    verdict = f"Trust {nearest} for this model: it"
    if not results.trusted:
        verdict = f"Trust none for this model: the nearest, {nearest},"
    sentences = [
        f"{verdict} misplaces {distance[nearest]:.0%} of a {_unit(results)}'s influence.",
        f"Without learned attention, {_BASELINES[baseline]} misplaces {distance[baseline]:.0%}.",
    ]
    if "fitted" in distance and nearest != "fitted":
        sentences.append(f"Fitting is no better here, at {distance['fitted']:.0%}.")
    return " ".join(sentences)


def _unit(results: Results) -> str:
    if not results._task.of_samples:
        return "node"
    return "sample" if results._task.is_replayed else "graph"


def _page(columns: list[tuple[str, list[str]]], above: list[str], below: list[str]) -> Page:
    headings, cells = zip(*columns, strict=True)
    return Page(headings, list(zip(*cells, strict=True)), above, below)


def _cells(values: pd.Series, form: str = ".3f") -> list[str]:
    """No minus is shown before a value that rounds to zero."""
    sign, digits = ("+", form[1:]) if form.startswith("+") else ("", form)
    return ["" if pd.isna(value) else f"{value:{sign}z{digits}}" for value in values]

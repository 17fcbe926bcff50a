"""The results of `verify`, for reading."""

from __future__ import annotations

import numpy as np

from attngraph_store.support.text import counted

from ... import lazy_pandas as pd
from ...formats.numbers import number
from ...formats.page import Page
from .tables import BASELINES, CLEARLY_NEARER, MOST_MISPLACED, Results

BASELINE_NAMES = {
    "prior": "the rollout of the prior",
    "identity": "each node alone",
    "uniform": "uniform over the mask",
    "prior_fitted": "the same fit on the prior",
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
    if len(results.readout):
        pages.append(_readout_page(results))
    if results.nearest is not None or not len(results.readout):
        pages.append(_influence_page(results))
    if results.has_fitted_graph:
        pages.append(_flow_page(results))
    return pages


def scored_name(metric: str, part: str) -> str:
    """`part` is that of the split, or empty.

    >>> scored_name("accuracy", "test"), scored_name("accuracy", "")
    ('test accuracy', 'accuracy on all labels')
    """
    return f"{part} {metric}" if part else f"{metric} on all labels"


def _knockouts_page(results: Results) -> Page:
    table, task = results.knockouts, results._task
    columns, scores, legend = [("knock-out", table.what.tolist())], [], []
    for name, title in (("accuracy", "accuracy"), ("score", task.metric or "score")):
        if not np.isnan(value := getattr(results, name)):
            columns += [(title, _cells(table[name])), ("change", _cells(table[f"{name}_change"], "+.3f"))]
            is_own = name == "score" and task.is_replayed  # nothing is known of what it is taken over
            scores.append(f"{title if is_own else scored_name(title, task.scored)} {value:.3f}")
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
        floor = " The draws allow none under 0.05." if results._truth.samples == 1 else ""
        below.append(f"p: the chance that as many random nodes {effect}.{floor}")
    masked = table[table.knockout.str.endswith("references")]
    if masked.empty:
        below.append("There is no reference node to mask.")
    elif masked.p.isna().any():
        below.append("A p that these older results put too low is left out: verify the run again.")
    if "references" in masked.knockout.tolist() and results._masked_aggregate != "product":
        below.append(f"The reference nodes are those of the layers' {results._masked_aggregate}.")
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
    if table.p.notna().any():
        columns.append(("p", _cells(table.p)))
        below.append("p: the chance that as many random nodes have as large an effect, for each row alone.")
    if results._task.is_replayed:
        below.append("A node is removed by masking it as a key and setting its embedded input to zero.")
    return _page(columns, ["The nodes that each ranking puts first, removed from each sample:"], below)


def _score_columns(scores: pd.DataFrame) -> list[tuple[str, list[str]]]:
    table = scores.dropna(subset="distance")
    table = table.sort_values("aggregate", key=lambda names: names.isin(BASELINES), kind="stable")
    names = [
        f"baseline: {BASELINE_NAMES[name]}" if name in BASELINE_NAMES else name for name in table["aggregate"]
    ]
    return [
        ("aggregate", names),
        ("total variation", _cells(table.distance)),
        ("rank correlation", [number(value) for value in table.correlation]),
    ]


def _which(count: int, total: int, unit: str) -> str:
    return f"all {unit}s" if count == total else f"{counted(count, f'sampled {unit}')} of {total}"


def _readout_page(results: Results) -> Page:
    which = _which(len(results.rows), results._truth.samples, _unit(results))
    below = ["This is one row a prediction, and says nothing of one node's influence on another."]
    if results.nearest is None:
        below += [f"No aggregate can be trusted for that: {results.why_unmeasured}.", *_chains(results)]
    above = f"Against the true influence on the readout, its gradient, for {which}:"
    return _page(_score_columns(results.readout), [above], below)


def _influence_page(results: Results) -> Page:
    which = _which(results._evidence.rows, results._evidence.possible_rows, "node")
    meaning = "the gradient of each prediction"
    if results.is_of_samples or results._task.kind == "states":
        meaning = "the Jacobian of the last node states"
    below = [advice(results)]
    if results._fit is not None:
        below.append("Each fit is scored on rows that it did not see.")
    elif "fitted" in results.scores_by_aggregate:
        below.append("No aggregate was fitted, as that needs at least two measured rows.")
    above = f"Against true influence, {meaning}, for {which}:"
    return _page(_score_columns(results.influence), [above], [*below, *_chains(results)])


def _chains(results: Results) -> list[str]:
    if len(results._chain) == len(results._heads):
        return []
    layers = ", ".join(map(str, results._chain))
    return [f"The model has several chains. A fit spans them all, and the others the layers {layers}."]


def _flow_page(results: Results) -> Page:
    """Heads are told from the prior only if they add to it. Else the fit shares its weight out at random."""
    rows, has_messages = [], (results.channels.channel == "neighbors").any()
    for layer, table in results.channels.groupby("layer"):
        flow = table.set_index("channel").flow
        heads = flow[flow.index.str.startswith("head")].sort_values(ascending=False, kind="stable")
        shares = {"residual": flow["residual"], "heads or prior": heads.sum() + flow["prior"]}
        if results.attention_adds:
            shares = {"residual": flow["residual"], "heads": heads.sum(), "prior": flow["prior"]}
        if has_messages:
            shares["own neighbors"] = flow.filter(["neighbors", "two hops"]).sum()
            shares["keys' neighbors"] = flow.filter(like="keys'").sum()
        row = {"layer": str(layer)} | {name: f"{share:.2f}" for name, share in shares.items()}
        if results.attention_adds:
            leading = heads.iloc[:_HEADS_NAMED].items()
            row["leading heads"] = ", ".join(f"{name} ({share:.2f})" for name, share in leading)
        rows.append(row)
    above = "How the fitted aggregate takes the influence of other nodes through each layer:"
    return Page(list(rows[0]), [list(row.values()) for row in rows], [above])


def advice(results: Results) -> str:
    distance, nearest = results._distances, results.nearest
    if nearest is None:
        return f"There is no influence to compare with: {results.why_unmeasured}."
    misplaced = f"misplaces {distance[nearest]:.0%} of a node's influence."
    baseline = distance.filter(BASELINES).idxmin()
    if results.trusted:
        sentences = [f"Trust {nearest} for this model: it {misplaced}"]
    else:
        sentences = [f"Trust none for this model: the nearest, {nearest}, {misplaced}"]
        if distance[baseline] + CLEARLY_NEARER < distance[nearest]:
            sentences.append(
                f"A baseline is nearer: {BASELINE_NAMES[baseline]}, at {distance[baseline]:.0%}."
            )
        elif distance[nearest] <= MOST_MISPLACED:
            sentences.append(
                "Too few rows show that it stays under a quarter on the others: measure more rows."
            )
    if "fitted" in distance:
        if nearest != "fitted":
            sentences.append(f"Fitting is no better here, at {distance['fitted']:.0%}.")
        sentences.append(_credit(results))
    return " ".join(sentences)


def _credit(results: Results) -> str:
    """A fit is compared only with a fit, since much of what it gains comes from the probes."""
    if results.attention_adds is None:
        return "These older results do not say if learned attention adds to the fit: verify the run again."
    error = results._distances["prior_fitted"]
    same = f"With the prior in every head's place, the same fit misplaces {error:.0%}"
    if results.attention_adds:
        return f"{same}, so learned attention adds to it."
    if results._ignores_attention:
        return f"{same}. Learned attention adds nothing: with the prior for it, the outputs do not move."
    if results._gain < CLEARLY_NEARER:
        return f"{same}: learned attention adds nothing to it, or under 1% of the influence."
    return f"{same}, a difference that may be chance."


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

"""What `verify` found, in words, for one row of a report."""

from ..catalog import AGGREGATES, OPTIONS
from ..formats.numbers import percent
from ..measures.knockouts import KNOCKOUTS
from ..measuring.request import Request
from ..measuring.table import Line
from ..runs.results.pages import BASELINE_NAMES, scored_name

_EFFECTS = {
    "change": ("{} moves", "+z.3f"),
    "score": ("the score moves", "+z.3f"),
    "moved": ("the outputs move", ".1%"),
}


def knockout_sentence(record: Line) -> str:
    """By the first of `_EFFECTS` that the knock-outs have. Empty if there are none."""
    suffix = next((end for end in _EFFECTS if record.get(f"knockout_prior_{end}") is not None), None)
    if suffix is None:
        return ""
    subject, form = _EFFECTS[suffix]
    names = KNOCKOUTS
    if suffix == "score":
        # Nothing says whether a higher score is better, so it does not choose the head.
        names = KNOCKOUTS | {"worst_head": "the head silenced that changes the predictions most"}
    changes = [
        f"{value:{form}} with {what}"
        for knockout, what in names.items()
        if (value := record.get(f"knockout_{knockout}_{suffix}")) is not None
        and (_layers_add_references(record) or not knockout.startswith("layer_"))
    ]
    subject = subject.format(_accuracy_name(record))
    return f"Verified: {subject} by {', '.join(changes)}.{_knockout_scope(record)}"


def _layers_add_references(record: Line) -> bool:
    """Whether masking the reference nodes of any layer gave another result than masking the aggregate's."""
    return any(
        record.get(f"knockout_layer_references_{end}") != record.get(f"knockout_references_{end}")
        for end in ("change", "flips", "score", "moved")
    )


def _knockout_scope(record: Line) -> str:
    """Empty if the row's reference nodes are those that `verify` masked."""
    is_whole = len(record.row.layers) == record["layers"] and "head" not in record
    is_default = (record["aggregate"], record["combine_heads"]) == (record.get("knockout_aggregate"), "mean")
    options = ("odds_ratio", "min_excess", "without_references")
    if is_whole and is_default and all(record[name] == OPTIONS[name].default for name in options):
        return ""
    return " The masked nodes are those of a report without options, not of this one."


def _accuracy_name(record: Line) -> str:
    """That which the knock-outs move. It is a test accuracy only if the run has a test split."""
    part = record.get("knockout_split")
    return "accuracy" if part is None else scored_name("accuracy", "" if part == "all" else part)


def _is_scored(record: Line) -> bool:
    """Whether the row's graph is one that `verify` scored, and not a part or a variant of it."""
    layers = record.get("influence_layers")
    if AGGREGATES[record["aggregate"]].needs_verify:
        layers = ",".join(map(str, range(record["layers"])))
    return (
        record.get("aggregated_layers") == layers
        and "head" not in record
        and record["combine_heads"] == "mean"
        and record["residual"] in (None, Request.residual)
        and not record["without_references"]
    )


def influence_sentences(record: Line) -> list[str]:
    """How far the graph is from the influence of node on node, and which aggregate to take for that."""

    def error(name: str, table: str = "influence") -> float | None:
        return record.get(f"{table}_distance_{name}")

    own, trusted, sentences = record["aggregate"], record.get("trusted_aggregate"), []
    if _is_scored(record) and (share := error(own)) is not None:
        baselines = [
            f"{BASELINE_NAMES[name]}: {percent(other)}"
            for name in ("identity", "uniform")
            if (other := error(name)) is not None
        ]
        sentences.append(
            f"This graph misplaces {percent(share)} of a node's true influence ({'; '.join(baselines)})."
        )
    if _is_scored(record) and (share := error(own, "readout")) is not None:
        sentences.append(f"Its readout row misplaces {percent(share)} of the influence on the prediction.")
        if trusted is None:
            sentences.append("The influence of one node on another was not measured.")
    if trusted is None:
        return sentences
    sentences.append(f"Aggregate to trust for the whole model: {trusted}.")
    if trusted != own and (share := error(trusted)) is not None:
        sentences.append(f"It misplaces {percent(share)}: pass --aggregate {trusted}.")
    if "fitted" in (own, trusted) and (share := error("prior_fitted")) is not None:
        credit = "adds to it" if record.get("attention_adds") == "yes" else "adds nothing that was shown"
        sentences.append(
            f"With the prior in every head's place, the same fit misplaces {percent(share)}: "
            f"learned attention {credit}."
        )
    return sentences

"""What `verify` found, as the sentences that text and page both say of one row of a report."""

from ..catalog import AGGREGATES
from ..formats.numbers import percent
from ..formats.tables import TableRow
from ..tables.request import Request
from ..verified.pages import BASELINE_NAMES, scored_name


def accuracy_name(record: TableRow) -> str:
    """That which the knock-outs move. It is a test accuracy only if the run has a test split."""
    part = record.get("knockout_split")
    return "accuracy" if part is None else scored_name("accuracy", "" if part == "all" else part)


def is_scored(record: TableRow) -> bool:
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


def influence_sentences(record: TableRow) -> list[str]:
    """How far the graph is from the influence of node on node, and which aggregate to take for that."""

    def error(name: str, table: str = "influence") -> float | None:
        return record.get(f"{table}_distance_{name}")

    own, trusted, sentences = record["aggregate"], record.get("trusted_aggregate"), []
    if is_scored(record) and (share := error(own)) is not None:
        baselines = [
            f"{BASELINE_NAMES[name]}: {percent(other)}"
            for name in ("identity", "uniform")
            if (other := error(name)) is not None
        ]
        sentences.append(
            f"This graph misplaces {percent(share)} of a node's true influence ({'; '.join(baselines)})."
        )
    if is_scored(record) and (share := error(own, "readout")) is not None:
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

"""Words that say which runs a report is of, and how their graphs were made."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ..run import MODEL_OPTIONS
from .cells import cell
from .formats import Record, number

_AGGREGATES = {"product": "multiplied", "rollout": "multiplied", "mean": "averaged"}
# Columns that stand in a study's table only if they tell its rows apart.
_DISTINGUISHING = ("direction", "metric", "epoch", "seed", "stack", "sample")


def describe_run(record: Record) -> list[str]:
    model = " ".join(filter(None, [(record["variant"] or "").upper() or record["model"], _size(record)]))
    is_many = record["samples"] > 1 and "sample" not in record
    extent = f"{record['samples']} graphs" if is_many else f"{record['nodes']} nodes"
    facts = [
        model + f" on {record['dataset']}" * bool(record["dataset"]) + f" ({extent})",
        *(
            f"{name} {record[name]}"
            for name in ("k", "extractor", "gnn", "positions", "seed", "epoch", "sample")
            if record.get(name) is not None
        ),
        *([f"mean of {record['runs']} runs"] if record["runs"] > 1 else []),
    ]
    lines = [(f"{record['file']}: " if record["file"] else "") + ", ".join(facts)]
    if record["readout"] is not None and record["test_score"] is not None:
        lines.append(
            f"Test {record['metric']} {cell(record, 'test_score')}, with the best-validation weights."
        )
    elif record["test_accuracy"] is not None:
        best = cell(record, "test_accuracy_best_val")
        lines.append(
            f"Test accuracy {cell(record, 'test_accuracy')} as saved, {best} at the best validation epoch."
        )
    return [*lines, describe_method([record])]


def describe_method(records: Sequence[Record]) -> str:
    first = records[0]
    parts = [
        "single heads"
        if "head" in first
        else "heads " + {"mean": "averaged", "max": "at their maximum"}[first["combine_heads"]]
    ]
    if first["aggregate"] == "influence":
        parts = ["true influence, beside the rollout of the prior"]
    elif "layer" not in first:
        attending = [record for record in records if record["aggregated_layers"]]
        chosen = {record["aggregated_layers"] for record in attending}
        whole = all(record["aggregated_layers"].count(",") + 1 == record["layers"] for record in attending)
        which = "layers" if whole else f"layers {' or '.join(sorted(chosen))}"
        single = not whole and all("," not in layers for layers in chosen)
        parts.append(
            which.replace("layers", "layer") + " alone"
            if single
            else f"{which} {_AGGREGATES[first['aggregate']]}"
        )
    if first["aggregate"] == "rollout":
        parts.append(f"each mixed with the identity at weight {first['residual']:g}")
    if first["without_references"]:
        count = f" ({number(first['removed_nodes']).removesuffix('.000')})" * (len(records) == 1)
        parts.append(f"reference nodes removed{count}")
    if any(record["average_seeds"] for record in records):
        parts.insert(0, "attention averaged over seeds")
    if first["threshold"] == "grid" and "recovery_f1" in first:
        parts.append("recovery by the paper's threshold grid")
    if (first["odds_ratio"], first["min_excess"]) != (5, 0.01) and "reference_nodes" in first:
        parts.append(
            f"reference nodes from odds ratio {first['odds_ratio']:g} and excess {first['min_excess']:g}"
        )
    if "sample" not in first and any(record["samples"] > 1 for record in records):
        parts.append("each of a run's graphs measured alone and then averaged")
    if first["where"]:
        parts.append(f"only graphs with {first['where']}")
    return f"Graph: {', '.join(parts)}."


def layers_add_references(record: Record) -> bool:
    """Whether masking the reference nodes of any layer gave another result than masking the product's."""
    return any(
        record.get(f"knockout_layer_references_{end}") != record.get(f"knockout_references_{end}")
        for end in ("change", "flips")
    )


def knockout_scope(record: Record) -> str:
    """Empty if the row's reference nodes are those that `verify` masked."""
    options = ("aggregate", "combine_heads", "odds_ratio", "min_excess", "without_references")
    is_whole = (record.get("aggregated_layers") or "").count(",") + 1 == record[
        "layers"
    ] and "head" not in record
    if is_whole and tuple(record[name] for name in options) == ("product", "mean", 5, 0.01, False):
        return ""
    return " The masked nodes are those of a report without options, not of this one."


def row_labels(records: Sequence[Record]) -> dict[str, list[str]]:
    def column(name: str) -> list[str]:
        return ["-" if record.get(name) is None else str(record[name]) for record in records]

    labels = {name: column(name) for name in ("dataset", "variant", "model") if set(column(name)) != {"-"}}
    labels["size"] = [_size(record) for record in records]
    if any(options := _differing_options(records)):
        labels["options"] = options
    labels |= {name: column(name) for name in _DISTINGUISHING if len(set(column(name)) - {"-"}) > 1}
    labels |= {name: column(name) for name in ("layer", "head") if name in records[0]}
    if any(record["runs"] > 1 for record in records):
        labels.pop("seed", None)
        labels["runs"] = column("runs")
    unnamed = any(record["dataset"] is None and record["file"] for record in records)
    if (unnamed and len(set(column("file"))) > 1) or len(set(zip(*labels.values(), strict=True))) < len(
        records
    ):
        short = [Path(file).name for file in column("file")]
        labels = {"file": short if len(set(short)) == len(set(column("file"))) else column("file")} | labels
    return labels


def row_names(labels: dict[str, list[str]]) -> list[str]:
    """Each row's labels as a phrase, in which a number says what it counts."""
    columns = [
        [f"{name} {text}" if text.isdigit() else text for text in texts]
        for name, texts in labels.items()
        if name != "runs"
    ]
    return [" ".join(part for part in parts if part not in ("", "-")) for parts in zip(*columns, strict=True)]


def _size(record: Record) -> str:
    return f"{record['layers']}L" + f"{record['heads']}H" * bool(record["heads"])


def _differing_options(records: Sequence[Record]) -> list[str]:
    """For each row, the options in which its variant's rows on its dataset are not all alike."""
    seen: dict[tuple[str, ...], set[Any]] = {}
    for record, name in product(records, MODEL_OPTIONS):
        seen.setdefault((record["dataset"], record["variant"], name), {None}).add(record[name])
    return [
        " ".join(
            f"{name}={record[name]}"
            for name in MODEL_OPTIONS
            if record[name] is not None and len(seen[record["dataset"], record["variant"], name]) > 2
        )
        for record in records
    ]

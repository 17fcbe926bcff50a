"""What to measure on each run, in a form that can be sent to a worker."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.support.errors import UndefinedError, UsageError, require_choice
from attngraph_store.support.progress import track
from attngraph_store.support.resources import parse_size

from ..aggregation import HEAD_RULES, require_aggregate
from ..graph import AttentionGraph
from ..measures import FAMILIES, ON_REQUEST, ONCE_VERIFIED, columns_of
from ..measures.centrality import reference_nodes, require_reference_limits
from ..measures.column import Column
from ..measures.recovery import THRESHOLDS
from ..run import NO_LAYERS, Run
from ..study import RunHandle, open_together
from .row import Row, mean_row, measure_row, undefined_row

LEVELS = ("run", "layer", "head", "sample", "config")
_SCORES = ("test_accuracy", "test_accuracy_best_val", "test_score")
_GRAPH_OPTIONS = ("aggregate", "combine_heads", "residual")
_MEASURE_OPTIONS = ("threshold", "odds_ratio", "min_excess", "without_references", "permutations", "motif")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `metrics`, and whether any of its runs is `verified`."""

    by: str = "run"
    only: Any = None
    average_seeds: bool = False
    layer: Any = None
    aggregate: str = "product"
    combine_heads: str = "mean"
    residual: float = 0.5
    threshold: str = "topk"
    odds_ratio: float = 5.0
    min_excess: float = 0.01
    without_references: bool = False
    permutations: int = 99
    motif: str = "motif"
    where: Mapping[str, Any] | None = None
    exact: bool = False
    memory: int | str | None = None
    verified: bool = False

    def __post_init__(self) -> None:
        require_choice("level", self.by, LEVELS)
        require_choice("head rule", self.combine_heads, HEAD_RULES)
        require_choice("threshold", self.threshold, THRESHOLDS)
        require_aggregate(self.aggregate, self.residual)
        require_reference_limits(self.odds_ratio, self.min_excess)
        parse_size(self.memory or 0)
        if self.layer is not None:
            object.__setattr__(
                self, "layer", [*self.layer] if isinstance(self.layer, Iterable) else [self.layer]
            )
        if self.only is not None:
            named = self.only.split(",") if isinstance(self.only, str) else self.only
            object.__setattr__(self, "only", [name.strip().replace("-", "_") for name in named])
            for name in self.only or [""]:
                require_choice("family", name, FAMILIES)

    def on(self, handles: Iterable[RunHandle]) -> "Request":
        return replace(self, verified=any(handle.is_verified for handle in handles))

    @property
    def families(self) -> list[str]:
        if self.only is not None:
            return [name for name in FAMILIES if name in self.only]
        return [name for name in FAMILIES if name not in ON_REQUEST + ONCE_VERIFIED * (not self.verified)]

    @property
    def columns(self) -> list[Column]:
        return columns_of(self.families)

    @property
    def identifiers(self) -> set[str]:
        return {column.name + end for column in self.columns if column.identifies for end in ("", "_prior")}

    def rows(self, handles: Sequence[RunHandle]) -> list[Row]:
        run = open_together(handles, self.memory)
        identity, rows, samples = run._identity(), [], self.samples(run)
        scores, identity["samples"] = {name: identity.pop(name) for name in _SCORES}, len(samples)
        method = {"average_seeds": identity["runs"] > 1, **self._options(_GRAPH_OPTIONS + _MEASURE_OPTIONS)}
        method |= {
            "residual": self.residual if self.aggregate == "rollout" else None,
            "where": self.condition,
        }
        parts = list(self.parts(run))
        by_sample = [self._measure(run, parts, sample) for sample in track(samples, "measuring graphs")]
        for (labels, _), measured in zip(parts, zip(*by_sample, strict=True), strict=True):
            if self.by != "sample" and run.samples > 1:
                measured = (mean_row(measured, "graphs", self.identifiers, spread=False),)
            for sample, row in zip(samples, measured, strict=False):
                own = _sample_labels(run, sample) | row.labels if self.by == "sample" else {}
                row.labels = identity | labels | own | method
                row.values = scores | row.values
                rows.append(row)
        return rows

    @property
    def condition(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in (self.where or {}).items())

    def samples(self, run: Run) -> list[int]:
        chosen, table = np.ones(run.samples, bool), run._record.graph.sample_data
        for name, value in (self.where or {}).items():
            if name not in table:
                raise UsageError(f"its graphs have no attribute {name!r}, only: {', '.join(table) or 'none'}")
            is_text = table[name].dtype.kind in "OU"
            chosen &= table[name] == (str(value) if is_text else pd.to_numeric(value, errors="coerce"))
        if not chosen.any():
            raise UsageError(f"none of its graphs has {self.condition}")
        return np.flatnonzero(chosen).tolist()

    def parts(self, run: Run) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """For each row, the columns that tell it from the run's others, and its layers and head."""
        if not run.layers:
            names = {"layer": ["layer", "layer_name"], "head": ["layer", "layer_name", "head"]}
            yield dict.fromkeys(["stack", *names.get(self.by, ["aggregated_layers"])]), {}
            return
        for chain in map(run._layer_numbers, run.stacks.values() if self.layer is None else [self.layer]):
            first = run._record.layers[chain[0]]
            stack: dict[str, Any] = {"stack": first.stack}
            if first.sequence is not None:
                stack["nodes"] = np.count_nonzero(run._record.graph.node_data["sequence"] == first.sequence)
            if self.by not in ("layer", "head"):
                yield stack | {"aggregated_layers": ",".join(map(str, chain))}, {"layer": chain}
                continue
            for layer in chain:
                labels = stack | {"layer": layer, "layer_name": run._record.layers[layer].name}
                heads = [{"head": head} for head in range(run.heads[layer])] if self.by == "head" else [{}]
                yield from ((labels | head, {"layer": layer} | head) for head in heads)

    def graph(self, run: Run, **part: Any) -> AttentionGraph:
        graph = run.graph(**part, **self._options(_GRAPH_OPTIONS))
        if not self.without_references:
            return graph
        nodes = self.references(graph)
        return graph.without(nodes if len(nodes) < graph.size else ())  # if all are, none hides another

    def references(self, graph: AttentionGraph) -> np.ndarray:
        try:
            return reference_nodes(graph, odds_ratio=self.odds_ratio, min_excess=self.min_excess)
        except UndefinedError:
            return np.empty(0, int)

    def measure(self, graph: AttentionGraph) -> Row:
        """Naming a family that has no cheap column asks for its exact values, however large the graph."""
        asked = [name for name in self.only or () if all(column.passes for column in FAMILIES[name])]
        exact = columns_of(self.families if self.exact else asked)
        row = measure_row(graph, self.columns, self._options(_MEASURE_OPTIONS), exact)
        if self.without_references:
            row.values = {"removed_nodes": graph.provenance["removed_nodes"]} | row.values
        return row

    def _measure(self, run: Run, parts: Sequence[Any], sample: int) -> list[Row]:
        if not run.layers:
            return [undefined_row(self.columns, NO_LAYERS)]
        alone = run._sample(sample)
        return [self.measure(self.graph(alone, **part)) for _, part in parts]

    def _options(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


def _sample_labels(run: Run, sample: int) -> dict[str, Any]:
    table = run._record.graph.sample_data
    return {"sample": sample} | {f"sample_{name}": column.item(sample) for name, column in table.items()}

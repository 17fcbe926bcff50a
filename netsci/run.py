"""One model's attention, and the graphs that can be made from it."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from attngraph_store.hdf5.description import facts
from attngraph_store.hdf5.reader import StrPath, read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import RunFileError, UndefinedError, UsageError, require_index
from attngraph_store.support.progress import log

from .aggregation import aggregate_layers, blend, require_aggregate
from .graph import AttentionGraph, Origin
from .report.formats import Page
from .verification.results import Verification, load_results, on_rows
from .workspace import DEFAULT_MEMORY, Workspace

MODEL_OPTIONS = (
    *("k", "extractor", "gnn", "positions", "position_width", "readout", "width"),
    *("dropout", "learning_rate", "batch_size", "weight_decay", "warmup"),
)
NO_LAYERS = "this model has no attention"


def load(path: StrPath, *, memory: int | str = DEFAULT_MEMORY) -> "Run":
    """Open a run file. Attention stays on disk until it is needed, and `memory` bounds the work on it."""
    return Run(read_record(path), Path(path), memory)


class Run:
    """Attention for each layer and head. `load`, `from_arrays` and `average_runs` make one."""

    def __init__(self, record: Record, path: Path | None = None, memory: int | str = DEFAULT_MEMORY) -> None:
        if "verifies" in record.provenance:
            raise RunFileError(f"{path} holds the results of verify: give the run beside it")
        self.path = path
        self._record, self._memory = record, memory
        self._head_moments: np.ndarray | None = None  # these two are shared by all graphs of the run
        self._input_communities: dict[InputGraph, np.ndarray] = {}
        self._verification: Verification | None = None
        self._sequences: dict[str, Run] = {}

    def __repr__(self) -> str:
        name = self.path.name if self.path else self._record.provenance.get("dataset", "in memory")
        return f"<Run {name}: {self.size} nodes, {self.samples} graph(s), heads by layer {list(self.heads)}>"

    def _repr_html_(self) -> str:
        return Page(
            ["Run", self.path.name if self.path else "in memory"], [*facts(self._record).items()]
        ).html()

    if not TYPE_CHECKING:  # or every misspelt name would pass the type check

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"a Run has no {name!r}: measures, figures and exports need run.graph()")

    @property
    def size(self) -> int:
        """The number of nodes, over all samples."""
        return self._record.graph.size

    @property
    def samples(self) -> int:
        return self._record.graph.samples

    @property
    def layers(self) -> int:
        return len(self._record.layers)

    @property
    def heads(self) -> tuple[int, ...]:
        """The number of heads of each layer."""
        return tuple(len(layer.heads) for layer in self._record.layers)

    @property
    def stacks(self) -> dict[str, list[int]]:
        """The layers of each chain. Only layers of one chain can be aggregated."""
        stacks: dict[str, list[int]] = {}
        for number, layer in enumerate(self._record.layers):
            stacks.setdefault(layer.stack, []).append(number)
        return stacks

    @property
    def provenance(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._record.provenance))

    @property
    def sample_data(self) -> dict[str, np.ndarray]:
        """What is known of each graph, such as its `index` in the dataset, `target` and `prediction`."""
        return {name: column.copy() for name, column in self._record.graph.sample_data.items()}

    @property
    def verification(self) -> Verification:
        """What `verify` saved beside the run's file. Without that, it raises `UndefinedError`."""
        self._verification = self._verification or load_results(self._record.source)
        return self._verification

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        write_record(self._record, Path(path), overwrite=overwrite)

    def graph(
        self,
        *,
        layer: int | Iterable[int] | None = None,
        head: int | None = None,
        sample: int | None = None,
        aggregate: str = "product",
        combine_heads: str = "mean",
        residual: float = 0.5,
    ) -> AttentionGraph:
        """The Attention Graph of all layers, or of one layer, a range of layers, or one head.

        Heads are combined by their mean or max. Layers are then combined by `product` (later on the left),
        by `rollout` (the product of `residual * I + (1 - residual) * A`, rows normalised first) or by `mean`.
        The aggregate `influence` is the true influence that `verify` measured, with the rollout's prior.
        """
        if not self.layers:
            raise UndefinedError(NO_LAYERS)
        require_aggregate(aggregate, residual)
        numbers = self._layer_numbers(layer)
        if head is not None:
            if len(numbers) > 1:
                raise UsageError("a head belongs to one layer: choose the layer too")
            require_index("head", head, self.heads[numbers[0]])
        if sample is None and self.samples > 1:
            raise UsageError(f"this run holds {self.samples} graphs: choose one with --sample")
        run = self._sample(sample or 0)._sequence(self._record.layers[numbers[0]].sequence)
        nodes, workspace = run._record.graph, Workspace(self._memory, run.size)
        if nodes.edges is not None:
            nodes.hops.cache_bytes = workspace.memory // 16

        def combined(heads_by_layer: Iterable[Any]) -> Matrix:
            layers = [
                blend(heads if head is None else [heads[head]], combine_heads) for heads in heads_by_layer
            ]
            return aggregate_layers(layers, aggregate.replace("influence", "rollout"), residual, workspace)

        chosen = [run._record.layers[number] for number in numbers]
        prior = None
        if aggregate == "influence" or any(layer.prior.kind != "own" for layer in chosen):
            prior = combined(layer.prior.matrices(layer.heads, nodes) for layer in chosen)
        identity = self._identity()
        description = {
            **{name: identity[name] for name in ("file", "dataset", "variant", "seed", "epoch", "direction")},
            "sample": sample,
            "layer": ",".join(map(str, numbers)),
            "head": combine_heads if head is None else str(head),
            "aggregate": aggregate,
            "residual": residual if aggregate == "rollout" else None,
            "weights": "attention",
        }
        weights = combined(layer.heads for layer in chosen)
        if aggregate == "influence":
            if head is not None or len(numbers) < self.layers:
                raise UsageError("influence is of the whole model, not of a layer or head")
            try:
                weights, rows = (results := self.verification)._weights, results.rows
            except UndefinedError as reason:
                raise UndefinedError(f"{self.path or self}: {reason}") from None
            if prior is not None and len(rows) < self.size:
                log.warning("influence was measured for %d nodes, and the other rows are empty", len(rows))
                prior, description["sampled_rows"] = on_rows(prior.rows(rows), rows), len(rows)
        return AttentionGraph(weights, prior, nodes, workspace, Origin(run, numbers, head, description))

    def _sample(self, sample: int) -> "Run":
        record = self._record.sample(sample)
        return self if record is self._record else Run(record, self.path, self._memory)

    def _sequence(self, name: str | None) -> "Run":
        if name is not None and name not in self._sequences:
            self._sequences[name] = Run(self._record.sequence(name), self.path, self._memory)
        return self if name is None else self._sequences[name]

    def _layer_numbers(self, layer: int | Iterable[int] | None) -> tuple[int, ...]:
        chosen = range(self.layers) if layer is None else layer if isinstance(layer, Iterable) else [layer]
        if isinstance(layer, str):
            raise UsageError(f"give layers as a number or as in range(0, 2), not as the text {layer!r}")
        numbers = tuple(int(number) for number in chosen)
        for number in numbers:
            require_index("layer", number, self.layers)
        if not numbers or list(numbers) != sorted(set(numbers)):
            raise UsageError(f"layers must be one or more in rising order, not {list(numbers)}")
        if len({self._record.layers[number].stack for number in numbers}) > 1:
            chains = [
                f"{own[0]}{f'-{own[-1]}' * (len(own) > 1)} ({name})" for name, own in self.stacks.items()
            ]
            raise UsageError(f"these layers are not one chain: choose the layers {' or '.join(chains)}")
        return numbers

    def _identity(self) -> dict[str, Any]:
        """The columns that say which run a table's row is about."""
        provenance, graph = self._record.provenance, self._record.graph
        config, scores = provenance.get("config", {}), provenance.get("scores", {})
        metric = provenance.get("metric", "accuracy" if scores else None)
        return {
            "file": None if self.path is None else str(self.path),
            "dataset": provenance.get("dataset"),
            "variant": config.get("variant"),
            "model": provenance.get("model"),
            "layers": self.layers or config.get("layers"),
            "heads": max(self.heads, default=0),
            "direction": None if graph.edges is None else graph.direction,
            **{name: config.get(name) for name in MODEL_OPTIONS},
            "epoch": provenance.get("epoch"),
            "seed": config.get("seed"),
            "runs": len(provenance.get("averaged_seeds", [None])),
            "nodes": self.size,
            "samples": self.samples,
            **{name: scores.get(name) for name in ("test_accuracy", "test_accuracy_best_val")},
            "metric": metric,
            "test_score": scores.get(f"test_{metric}"),
        }

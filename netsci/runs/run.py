"""One model's attention, and the graphs that can be made from it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from scipy import sparse

from attngraph_store.hdf5.description import facts
from attngraph_store.hdf5.reader import StrPath, read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import DenseMatrix, Matrix, Sliceable
from attngraph_store.records.glossary import Glossary
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Layer, Record, SavedFile, heads_of_part
from attngraph_store.support.errors import (
    NotRecordedError,
    UndefinedError,
    UsageError,
    require_index,
    whole_number,
)
from attngraph_store.support.resources import parse_size

from ..catalog import AGGREGATES, AUTO, check_aggregate
from ..core.origin import Origin
from ..core.shortcuts import share_memory
from ..core.workspace import DEFAULT_MEMORY, Workspace
from ..formats.page import Page
from . import aggregates
from .aggregates.selection import Selection
from .chains import chain_of, require_aggregate, require_steps, stacks_of, why_no_steps
from .collapse import FEWEST_LAYERS, Collapse, find_collapse, samples_to_test
from .export.files import write_network
from .export.networks import as_igraph
from .export.unrolled import unrolled
from .graph import AttentionGraph
from .identity import checked_identity
from .labels import labels_of
from .results.beside import EFFECTS_FILE
from .results.explanation import Explanation
from .results.file import load_results
from .results.verification import Verification

if TYPE_CHECKING:
    import igraph

MEAN_EFFECTS = "effects/{}"  # the array in which an average of samples has a layer's effects
NO_LAYERS = "this model has no attention"


def load(
    path: StrPath,
    *,
    memory: float | str = DEFAULT_MEMORY,
    name: str | None = None,
    seed: int | None = None,
    epoch: int | None = None,
    meta: Mapping[str, Any] | None = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    motif_name: str | None = None,
) -> "Run":
    """Open a run file. Attention stays on disk until it is needed.

    Args:
        path: The .h5 file.
        memory: The bound on the memory for working on one graph, in bytes or as text like "500MB".
        name: With the next three, what the run is, as for `from_arrays`. The file is not changed.
        seed: The model's seed.
        epoch: Its epoch or step.
        meta: Its other settings, which are added to those that the file states.
        class_names: What reports call its numbered classes, as for `from_arrays`.
        motif_name: What they call its motif.

    Returns:
        The `Run`.
    """
    record, told = read_record(path), checked_identity(name, seed, epoch, meta)
    told |= Glossary.stated(class_names, motif_name).provenance
    if meta:
        told["settings"] = {**record.settings, **told["settings"]}
    return Run(replace(record, provenance={**record.provenance, **told}), Path(path), memory)


class Run:
    """Attention for each layer and head. `load`, `from_arrays` and `average_runs` make one."""

    def __init__(
        self, record: Record, path: Path | None = None, memory: float | str = DEFAULT_MEMORY
    ) -> None:
        self.path = path
        self._record, self.memory = record, parse_size(memory)
        self._verification: Verification | None = None
        self._explanation: Explanation | None = None
        self._sequences: dict[str, Run] = {}
        self._collapses: dict[tuple[object, ...], Collapse | None] = {}
        # One sample of a run is a Run too, which knows the whole and its own number in it.
        self._whole: Run | None = None
        self._sample_number: int | None = None

    def __repr__(self) -> str:
        name = self.path.name if self.path else self._record.provenance.get("dataset", "in memory")
        held = f"only {part}" if (part := self._record.part) else f"heads by layer {list(self.heads)}"
        return f"<Run {name}: {self.size} nodes, {self.samples} graph(s), {held}>"

    def _repr_html_(self) -> str:
        return Page(["Run", self.path.name if self.path else "in memory"], [*self.facts().items()]).html()

    if not TYPE_CHECKING:  # or every misspelt name would pass the type check

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"a Run has no {name!r}: measures and figures need run.graph()")

    @property
    def size(self) -> int:
        """The number of nodes, over all samples."""
        return self._record.graph.size

    @property
    def samples(self) -> int:
        """The number of graphs or sentences."""
        return self._record.graph.samples

    @property
    def layers(self) -> int:
        """The number of the model's attention layers."""
        return len(self._record.layers)

    @property
    def heads(self) -> tuple[int, ...]:
        """The number of heads that the model has in each layer."""
        return tuple(layer.model_heads for layer in self._record.layers)

    @property
    def recorded(self) -> dict[int, tuple[int, ...]]:
        """The layers that the run holds, each with the numbers of the heads that it holds."""
        return {number: layer.head_numbers for number, layer in self.recorded_layers.items()}

    @property
    def stacks(self) -> dict[str, list[int]]:
        """The recorded layers of each chain. Only layers of one chain can be aggregated."""
        return stacks_of(self._record)

    @property
    def provenance(self) -> dict[str, Any]:
        """What made the run, such as its `dataset`, `config` and `scores`."""
        return copy.deepcopy(dict(self._record.provenance))

    @property
    def sample_data(self) -> dict[str, np.ndarray]:
        """What is known of each graph, such as its `index` in the dataset, `target` and `prediction`."""
        return {name: column.copy() for name, column in self._record.graph.sample_data.items()}

    @property
    def verification(self) -> Verification:
        """What `verify` saved beside the run's file. Without that, it raises `UndefinedError`."""
        if self._whole is not None:
            return self._whole.verification
        self._verification = self._verification or load_results(self._record.source)
        return self._verification

    @property
    def explanation(self) -> Explanation:
        """What `explain` saved beside the run's file. Without that, it raises `UndefinedError`."""
        if self._whole is not None:
            return self._whole.explanation
        if self._explanation is None:
            self._explanation = EFFECTS_FILE.load(self._record.source, partial(Explanation, self._record))
        return self._explanation

    def effects(
        self, *, sample: int | None = None, layer: int | None = None, head: int | None = None
    ) -> sparse.csr_array:
        """The signed effects that `explain` saved. Entry (i, j) is that of the edge from query i to key j.

        Args:
            sample: Which graph, in a run of many.
            layer: One layer. By default, the effects of all are added up.
            head: One head of that layer. By default, those of its heads are added up.

        Returns:
            A sparse matrix over the sample's nodes, with the edges that were kept. Positive helps the score.
        """
        self._require_sample_choice(sample)
        sample = require_index("sample", sample or 0, self.samples) + (self._sample_number or 0)
        layers = range(self.layers) if layer is None else [require_index("layer", layer, self.layers)]
        matrices = [matrix for number in layers for matrix in self.whole.effect_matrices(number)]
        if head is not None:
            matrices = [matrices[self._head_of(layers, head)]]
        nodes = self.whole.input_graph.sample_nodes(sample)
        total = sparse.csr_array(sum(matrix.block(nodes)[:, nodes] for matrix in matrices))
        total.eliminate_zeros()
        return total

    def show(self, **options: Any) -> Any:
        """Explore the run in a notebook. It needs the 'notebook' extra.

        Args:
            options: Those of `netsci.show`, such as the `sample`, `layer`, `head` and `node` to open on.

        Returns:
            The widget.
        """
        import netsci  # the views are built on runs, so they cannot be imported here by name

        return netsci.show(self, **options)

    def save(self, path: StrPath, *, overwrite: bool = False) -> Path:
        """Write the run to a file, which appears whole or not at all.

        Args:
            path: The .h5 file.
            overwrite: Replace a file that exists.

        Returns:
            The file's path.
        """
        write_record(self._record, Path(path), overwrite=overwrite)
        return Path(path)

    def graph(
        self,
        *,
        layer: int | Iterable[int] | None = None,
        head: int | None = None,
        sample: int | None = None,
        aggregate: str = AUTO,
        combine_heads: str = "mean",
        residual: float = 0.5,
    ) -> AttentionGraph:
        """The Attention Graph of all layers, or of one layer, a range of layers, or one head.

        Args:
            layer: One layer, or several in rising order. By default, all that were recorded.
            head: One head of that layer. By default, the heads are combined.
            sample: Which graph, in a run of many.
            aggregate: How layers are combined. "product" multiplies them, later ones on the left. "rollout"
                multiplies `residual * I + (1 - residual) * A`, rows normalised first. "mean" averages them.
                "influence" is the true influence that `verify` measured, with the rollout's prior, and
                "fitted" the product that `verify` calibrated against it. "auto" is the product, unless that
                of three or more layers has collapsed, or a part of it was not recorded: then it is the mean,
                for all samples of the run. The graph's `provenance` says which it took. "effect" adds up the
                sizes of the effects that `explain` found. Its prior shares each query's total among the keys
                by the mask and bias.
            combine_heads: "mean" or "max", entry by entry.
            residual: The weight of the identity in rollout.

        Returns:
            An `AttentionGraph`, whose weights are computed when they are first used.
        """
        if not self.layers:
            raise UndefinedError(NO_LAYERS)
        check_aggregate(aggregate, combine_heads, residual)
        numbers = self.chain(layer, aggregate)
        if head is not None:
            head = self._head_of(numbers, head)
        self._require_sample_choice(sample)
        if sample is not None:
            sample = require_index("sample", sample, self.samples)
        if aggregate == AUTO:
            lacks_a_part = self.lacks_a_product(numbers, whole_chain=layer is None)
            aggregate = "mean" if lacks_a_part or self.whole.collapse(numbers, combine_heads) else "product"
        run = self.only_sample(sample or 0).only_sequence(self.sequence_of(numbers))
        selection = run._select(numbers, head, combine_heads, residual)
        built = aggregates.build(aggregate, selection)
        identity = self.labels()
        provenance = {
            **{name: identity[name] for name in ("file", "dataset", "variant", "seed", "epoch", "direction")},
            "sample": sample if self._sample_number is None else self._sample_number,
            "layer": ",".join(map(str, numbers)),
            "head": combine_heads if head is None else str(head),
            "aggregate": aggregate,
            "residual": residual if AGGREGATES[aggregate].uses_residual else None,
            "weights": "attention",
        }
        if self.part:
            provenance["recorded"] = self.part
        if (rows := selection.nodes.recorded_rows) is not None:
            provenance["recorded_rows"] = int(rows.sum())
        if built.known_rows is not None:
            provenance["sampled_rows"] = len(built.known_rows)
        if built.is_readout:
            provenance["readout_only"] = True
        is_causal = all(layer.prior.kind == "causal" for layer in selection.layers)
        origin = Origin(run, numbers, head, is_causal, is_cross=selection.layers[0].is_cross)
        return AttentionGraph._of(
            built.weights, built.prior, selection.nodes, selection.workspace, origin, provenance
        )

    def to_igraph(
        self,
        *,
        keep: str = "all",
        layer: int | Iterable[int] | None = None,
        sample: int | None = None,
        combine_heads: str = "mean",
        residual: float = 0.5,
        reverse: bool = False,
        prior: bool = False,
        aggregate: str = "rollout",
    ) -> "igraph.Graph":
        """The unrolled network: a vertex for each node at each depth, with the rollout's steps between them.

        Args:
            keep: Which of each layer's edges, as for `AttentionGraph.to_scipy`. Residual edges always stay.
            layer: One layer, or several of one chain in rising order. By default, all.
            sample: Which graph, in a run of many.
            combine_heads: "mean" or "max", entry by entry.
            residual: The weight of the residual edge. A node's attention shares the rest.
            reverse: Point the edges from key to query, the way that information flows.
            prior: Unroll what the mask and bias alone would give.
            aggregate: With "effect", the edges of an explained run in the form of `Circuit.to_igraph`. `keep`
                then goes by the sizes of each layer's effects.

        Returns:
            A directed `igraph.Graph`. Node i at depth d is the vertex `d * nodes + i`, with the attributes
            `layer` (d, which is 0 at the input) and `node` (i). Edges lead one depth down. One that is
            `residual` joins a node to itself, and its `weight` includes the node's attention to itself.
            A vertex's `name` is `node_name@layer`, and an edge has the run's `layer` that made it.
        """
        build, _ = unrolled(self, aggregate, keep, layer, sample, combine_heads, residual, reverse, prior)
        return as_igraph(build("igraph"))

    def export(
        self,
        path: StrPath,
        *,
        keep: str = "all",
        layer: int | Iterable[int] | None = None,
        sample: int | None = None,
        combine_heads: str = "mean",
        residual: float = 0.5,
        reverse: bool = False,
        prior: bool = False,
        aggregate: str = "rollout",
        overwrite: bool = False,
    ) -> float:
        """Write the unrolled network of `to_igraph` to a file.

        Args:
            path: A name that ends in .graphml, .gexf, .csv, .npy or .npz.
            keep: Which of each layer's edges.
            layer: One layer, or several of one chain in rising order. By default, all.
            sample: Which graph, in a run of many.
            combine_heads: "mean" or "max", entry by entry.
            residual: The weight of the residual edge.
            reverse: Point the edges from key to query.
            prior: Unroll what the mask and bias alone would give.
            aggregate: "rollout" or "effect".
            overwrite: Replace a file that exists.

        Returns:
            The share of a layer's attention that the kept edges hold, as a mean over the layers.
        """
        build, size = unrolled(self, aggregate, keep, layer, sample, combine_heads, residual, reverse, prior)
        return write_network(build, size, path, overwrite)

    # What the rest of netsci needs of a run. The user docs do not show these, so they may change.

    @property
    def input_graph(self) -> InputGraph:
        """The nodes of all samples, with their attributes and any edges."""
        return self._record.graph

    @property
    def stored_layers(self) -> Sequence[Layer]:
        """All of the model's. One that was not recorded has no heads."""
        return self._record.layers

    @property
    def recorded_layers(self) -> dict[int, Layer]:
        return self._record.recorded

    @property
    def part(self) -> str | None:
        """What was recorded, in words, unless that is everything."""
        return self.whole._record.part

    @property
    def arrays(self) -> Mapping[str, Sliceable]:
        """What else was saved, such as images or the model's inputs."""
        return self._record.arrays

    @property
    def saved_file(self) -> SavedFile | None:
        return self._record.source

    @property
    def seed(self) -> int | None:
        return self._record.seed

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._record.settings

    @property
    def warnings(self) -> list[str]:
        """What the recorder said about the run."""
        return self._record.warnings

    @property
    def whole(self) -> "Run":
        """The run with all samples and sequences, of which this may be a part."""
        return self._whole or self

    def require_whole(self, what: str) -> None:
        """`what` is a command or function that needs every layer, head and row."""
        if self.part:
            raise NotRecordedError(
                f"{what} needs all of the model's attention, and this run holds only {self.part}: "
                "record the model whole"
            )

    def why_no_steps(self, layers: Sequence[int], *, whole_chain: bool = False) -> str | None:
        """What these layers lack to be multiplied, or None."""
        return why_no_steps(self.whole._record, layers, whole_chain=whole_chain)

    def lacks_a_product(self, layers: Sequence[int], *, whole_chain: bool) -> bool:
        """If so, the default aggregate is the mean. One chosen layer is its own product."""
        return (whole_chain or len(layers) > 1) and bool(self.why_no_steps(layers, whole_chain=whole_chain))

    def require_steps(self, layers: Sequence[int], what: str = "a product") -> None:
        require_steps(self.whole._record, layers, what)

    def require_aggregate(self, layers: Sequence[int], aggregate: str, *, whole_chain: bool) -> None:
        require_aggregate(self.whole._record, layers, aggregate, whole_chain=whole_chain)

    def facts(self) -> dict[str, str]:
        """What `attngraph info` says."""
        return facts(self._record)

    def reopened(self, memory: float | str | None = None) -> "Run":
        """The same run with nothing computed, and perhaps another bound on memory."""
        return Run(self._record, self.path, memory or self.memory)

    def layer_graphs(
        self,
        layer: int | Iterable[int] | None,
        sample: int | None,
        combine_heads: str = "mean",
        residual: float = 0.5,
        *,
        prior: bool = False,
    ) -> list[AttentionGraph]:
        """Each layer of one chain by itself. They share one bound on memory."""
        self.require_steps(layer := self.chain(layer, AUTO), "this analysis")
        whole = self.graph(
            layer=layer, sample=sample, aggregate="rollout", combine_heads=combine_heads, residual=residual
        )
        alone = cast(Run, whole.origin.run)
        graphs = [alone.graph(layer=number, combine_heads=combine_heads) for number in whole.origin.layers]
        share_memory(graphs)
        return [graph.prior for graph in graphs] if prior else graphs

    def effect_graphs(self, layer: int | Iterable[int] | None, sample: int | None) -> list[AttentionGraph]:
        """The sizes of each layer's effects."""
        return [self.graph(layer=n, sample=sample, aggregate="effect") for n in self.chain(layer, "effect")]

    def effect_matrices(self, layer: int) -> Sequence[Matrix]:
        """The signed effects of each head, over this run's own nodes. Without any: `UndefinedError`."""
        if self._whole is None:
            if (means := self.arrays.get(MEAN_EFFECTS.format(layer))) is not None:
                whole = means[...]
                return [DenseMatrix(whole, head) for head in range(self.heads[layer])]
            return self.explanation.matrices(layer)
        heads = self._whole.effect_matrices(layer)
        return heads_of_part(heads, self._whole.input_graph, self._sample_number or 0, self.input_graph)

    def in_running_order(self, layers: Iterable[int]) -> tuple[int, ...]:
        """Chains are numbered one after another, though their layers may take turns, as a decoder's do."""
        order: Sequence[int] = ()
        if len(self.stacks) > 1:
            order = self.provenance.get("layer_order") or self.explanation.layer_order
        return tuple(sorted(layers, key=order.index if order else None))

    def collapse(
        self,
        layers: tuple[int, ...],
        combine_heads: str = "mean",
        samples: Sequence[int] | None = None,
        *,
        aggregate: str = AUTO,
        residual: float = 0.5,
    ) -> Collapse | None:
        """Set if the aggregate of this chain hides what its layers show, going by `samples` or else by all.

        "auto" tests the product of as many layers as it would replace by their mean.
        """
        if len(layers) < (FEWEST_LAYERS if aggregate == AUTO else 2) or self.why_no_steps(layers):
            return None
        aggregate = "product" if aggregate == AUTO else aggregate
        key = layers, combine_heads, None if samples is None else tuple(samples), aggregate, residual
        if key not in self._collapses:
            few = samples_to_test(samples or range(self.samples), self._record.graph)
            options: dict[str, Any] = {"combine_heads": combine_heads, "residual": residual}
            self._collapses[key] = find_collapse(
                aggregate, layers, lambda: (partial(self.only_sample(each).graph, **options) for each in few)
            )
        return self._collapses[key]

    def _require_sample_choice(self, sample: int | None) -> None:
        if sample is None and self.samples > 1:
            raise UsageError(f"this run holds {self.samples} samples: choose one with `sample=`")

    def _head_of(self, layers: Sequence[int], head: int) -> int:
        if len(layers) > 1:
            raise UsageError("a head belongs to one layer: choose the layer too")
        layer = self._record.layers[layers[0]]
        return layer.head_numbers[layer.place_of(head)]

    def _select(
        self, numbers: tuple[int, ...], head: int | None, combine_heads: str, residual: float
    ) -> Selection:
        """The run holds one graph."""
        nodes, workspace = self._record.graph, Workspace(self.memory, self.size)
        if nodes.edges is not None:
            nodes.hops.cache_bytes = workspace.memory // 16
        return Selection(
            layers=[self._record.layers[number] for number in numbers],
            numbers=numbers,
            is_whole_model=len(numbers) == self.layers,
            head=None if head is None else self._record.layers[numbers[0]].place_of(head),
            combine_heads=combine_heads,
            residual=residual,
            sample=self._sample_number or 0,
            nodes=nodes,
            workspace=workspace,
            verification=self.required_verification,
            effects=self.effect_matrices,
        )

    def keep_results(self, results: Verification | None, beside: SavedFile) -> None:
        """From now on the run stands for that file, which may be a link, so that reopening it finds them.

        What is not given is read from beside it when it is next asked for.
        """
        self._record, self._verification = replace(self._record, source=beside), results
        self._explanation = None

    def required_verification(self) -> Verification:
        try:
            return self.verification
        except UndefinedError as reason:
            raise UndefinedError(f"{self.path or self}: {reason}") from None

    def samples_with(self, samples: np.ndarray, aggregate: str) -> list[int]:
        """Those of these samples that have the aggregate. Influence is measured in some samples only."""
        if aggregate != "influence" or self.samples == 1:
            return samples.tolist()
        measured = np.intersect1d(samples, self.input_graph.sample_of(self.required_verification().rows))
        if not len(measured):
            raise UndefinedError("verify measured no influence in these samples: raise its `rows=`")
        return measured.tolist()

    def samples_with_rows(self, samples: list[int], layer: int) -> list[int]:
        """Those of these samples in which a row of the layer was recorded."""
        nodes, sequence = self.input_graph, self.stored_layers[layer].sequence
        if nodes.recorded_rows is None:
            return samples
        asks = nodes.recorded_rows & (sequence is None or nodes.node_data["sequence"] == sequence)
        if not len(found := np.intersect1d(samples, nodes.sample_of(np.flatnonzero(asks)))):
            raise NotRecordedError("no row of these samples was recorded")
        return found.tolist()

    def only_sample(self, sample: int) -> "Run":
        """One sample as a run of its own."""
        record = self._record.sample(sample)
        return self if record is self._record else self._part(record, sample)

    def only_sequence(self, name: str | None) -> "Run":
        """The nodes of one sequence, such as the decoder's, or all for None. The run holds one sample."""
        if name is None:
            return self
        if name not in self._sequences:
            self._sequences[name] = self._part(self._record.sequence(name), self._sample_number)
        return self._sequences[name]

    def _part(self, record: Record, sample: int | None) -> "Run":
        part = Run(record, self.path, self.memory)
        part._whole, part._sample_number = self.whole, sample
        return part

    def sequence_of(self, numbers: tuple[int, ...]) -> str | None:
        """The sequence that all these layers run over, or None for all nodes."""
        sequence, *others = {self._record.layers[number].sequence for number in numbers}
        return None if others else sequence

    def chain(self, layer: int | Iterable[int] | None, aggregate: str = "product") -> tuple[int, ...]:
        """The chosen layers' numbers, once it is seen that the aggregate can take them together."""
        return chain_of(self.whole._record, None if layer is None else listed_layers(layer), aggregate)

    def labels(self) -> dict[str, Any]:
        return labels_of(self._record, self.path)


RunSource: TypeAlias = Run | StrPath


def as_run(run: RunSource) -> Run:
    """For a function that takes one run, or its file."""
    if not isinstance(run, Run | str | PathLike):
        raise UsageError(f"give a run or the path of its file, not a {type(run).__name__}")
    return run if isinstance(run, Run) else load(run)


def listed_layers(layer: int | Iterable[int]) -> list[int]:
    """One layer or several, as a list."""
    if isinstance(layer, str):
        raise UsageError(f"give layers as a number or as in range(0, 2), not as the text {layer!r}")
    is_many = isinstance(layer, Iterable) and getattr(layer, "ndim", 1) > 0
    numbers: Any = layer if is_many else [layer]
    return [whole_number("the layer", number) for number in numbers]

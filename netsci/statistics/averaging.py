"""The samples of a run, aligned and averaged into one graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import DenseMatrix, Matrix
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.progress import track
from attngraph_store.support.resources import require_memory

from ..core.blocks import reciprocal
from ..measuring.where import conditions_of, in_words, matching
from ..runs.alignment import POSITION, Alignment, align
from ..runs.results.channels import priors_of
from ..runs.run import MEAN_EFFECTS, Run, RunSource, as_run


def average_samples(run: RunSource, by: str = POSITION, *, where: Mapping[str, Any] | None = None) -> Run:
    """One graph for all samples of a run, head by head, with a node for each position or each role.

    An entry is the attention that a query in one place pays to all keys in another. It is the mean over a
    sample's queries there, and then over the samples that have any. So a row keeps its sum. The prior is
    averaged in the same way. If the run is explained, the effects between two places are added up with their
    signs, and averaged over all samples.

    Args:
        run: The run, or its file.
        by: "position", "end" for the position from the end, or a node attribute such as "role". Nodes whose
            value is empty or missing share the place "(other)".
        where: Only the samples with these attributes, as in `{"target": 0}`.

    Returns:
        A `Run` of one sample. It keeps the node attributes on which all nodes of each place agree.
        A position is named by its token if all samples agree, and else as in `#3`. There is an input graph
        only if all samples have the same. Its heads are dense in memory.

    >>> from netsci import from_arrays
    >>> layer = [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [1, 0, 0]]
    >>> run = from_arrays([layer], node_data={"role": ["a", "b", "b"]})
    >>> average_samples(run, "role").graph().to_numpy().tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    run, conditions = as_run(run), conditions_of(where)
    samples = matching(conditions, run)
    alignment = align(run.input_graph, by, samples)
    size = alignment.size
    require_memory(
        24 * sum(map(len, run.recorded.values())) * size**2,
        f"an average over {size} places",
        "align by an attribute with fewer values",
    )
    nodes = run.input_graph
    asks = np.ones(nodes.size, bool) if nodes.recorded_rows is None else nodes.recorded_rows

    def queries_by_place(sample: int) -> np.ndarray:
        return np.bincount(alignment.of_sample(sample), asks[nodes.sample_nodes(sample)], size)

    holders = sum(queries_by_place(sample) > 0 for sample in samples)
    means = [_MeanLayer(layer, alignment) for layer in run.stored_layers]
    for sample in track(samples.tolist(), "averaging samples"):
        one, places = run.only_sample(sample), alignment.of_sample(sample)
        shares = reciprocal(queries_by_place(sample) * holders)[places]
        for mean, layer in zip(means, one.stored_layers, strict=True):
            if layer.heads:
                _add(mean.heads, layer.heads, places, shares)
            if len(mean.priors):
                _add(mean.priors, priors_of(layer, one.input_graph)[: len(mean.priors)], places, shares)
    made: dict[str, Any] = {"aligned_by": by, "averaged_samples": len(samples)}
    if effects := _mean_effects(run, alignment):
        made["layer_order"] = list(run.in_running_order(range(run.layers)))
    if conditions:
        made["averaged_where"] = in_words(conditions)
    record = Record(alignment.nodes, [mean.layer() for mean in means], run.provenance | made, effects)
    return Run(record, memory=run.memory)


def _mean_effects(run: Run, alignment: Alignment) -> dict[str, np.ndarray]:
    try:
        layers = [run.effect_matrices(layer) for layer in range(run.layers)]
    except UndefinedError:
        return {}
    arrays, shares = {}, (alignment.places >= 0) / len(alignment.samples)
    for layer, heads in enumerate(layers):
        arrays[MEAN_EFFECTS.format(layer)] = sums = np.zeros((len(heads), alignment.size, alignment.size))
        _add(sums, heads, alignment.places.clip(0), shares)
    return arrays


class _MeanLayer:
    """The sums of one layer. There are no `priors` where the mean has the layer's own kind of prior."""

    def __init__(self, layer: Layer, alignment: Alignment) -> None:
        self._layer, kind = layer, layer.prior.kind
        is_square = (alignment.graph.sample_sizes[alignment.samples] == alignment.size).all()
        is_same = alignment.by == POSITION and (kind == "causal" or (kind == "uniform" and is_square))
        priors = 0 if is_same or kind == "own" or not layer.heads else max(1, len(layer.prior.heads))
        self.heads, self.priors = (
            np.zeros((n, alignment.size, alignment.size)) for n in (len(layer.heads), priors)
        )

    def layer(self) -> Layer:
        heads, priors = (
            [DenseMatrix(sums, head) for head in range(len(sums))] for sums in (self.heads, self.priors)
        )
        own = self._layer.prior
        return replace(
            self._layer, heads=heads, prior=Prior("stored", None, priors, own.assumed) if priors else own
        )


def _add(sums: np.ndarray, matrices: Sequence[Matrix], places: np.ndarray, shares: np.ndarray) -> None:
    """Each matrix's entries, times their query's share, go to the cell of their two places."""
    size = sums.shape[1]
    for total, matrix in zip(sums.reshape(len(sums), -1), matrices, strict=True):
        for rows, block in matrix.blocks():
            if isinstance(block, np.ndarray):
                cells, values = size * places[rows, None] + places, block * shares[rows, None]
            else:
                entries = block.tocoo()
                queries = rows.start + entries.row
                cells, values = size * places[queries] + places[entries.col], entries.data * shares[queries]
            np.add.at(total, cells.ravel(), values.ravel())

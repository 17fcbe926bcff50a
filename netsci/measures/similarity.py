"""How alike heads, layers and runs are: Pearson's correlation over all entries of their matrices."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, densify
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track

from ..catalog import AGGREGATES
from ..core.bundle import Bundle
from ..core.caching import cached_per_run
from ..core.graph import Graph
from ..core.graph_argument import require_graph
from ..core.origin import Origin
from ..core.shortcuts import bundle_of, form, stripe_of
from ..core.stripes import Stripe, in_steps, spanning
from ..core.undefined import require
from .by_row import require_recorded_rows
from .column import Column
from .cross import is_key, is_query

_CONSTANT = 1e-12  # a variance this small beside the squared mean is float32 rounding
_MOST_ROWS = 512  # of dense graphs at once; each time, all their keys are read again
_CACHED_ENTRIES = 2**15
_LEAST_SQUARES = 1e-24  # in a smaller sum, terms that count may have underflowed
_FEW = 6  # matrices, whose products BLAS finds faster pair by pair


def similarity(graphs: Sequence[Graph]) -> np.ndarray:
    """Pearson's correlation, over all entries, between graphs on the same nodes.

    Args:
        graphs: Any heads, layers or runs, each as a graph.

    Returns:
        A matrix with a row and a column for each. It is NaN for a graph of constant weights.

    >>> from netsci import from_arrays
    >>> run = from_arrays([[[[1, 0], [0, 1]], [[0, 1], [1, 0]]]])
    >>> similarity([run.graph(head=0), run.graph(head=1)]).round(6).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    if not isinstance(graphs, Collection) or isinstance(graphs, str):
        raise UsageError("similarity takes a list of attention graphs, such as run.graph(layer=0)")
    for graph in graphs:
        require_graph(graph, "similarity")
    if len({graph.size for graph in graphs}) != 1:
        raise UsageError("similarity needs one or more graphs with the same number of nodes")
    for graph in graphs:
        require_recorded_rows(graph)
        form(graph)  # a product's rows would each time take a pass over its factors
    [moments], _ = _moments([graphs])
    return _correlations(moments)


def _moments(groups: Sequence[Sequence[Graph]]) -> tuple[list[np.ndarray], np.ndarray]:
    """Those of each group's graphs, and those of the groups' means, from one pass over the rows of all.

    Moments have the means of the entries in their first line, and their covariances below.
    """
    size, storages = groups[0][0].size, [graph.storage for group in groups for graph in group]
    if all(storage.is_sparse for storage in storages):
        step = 2 * storages[0].block_entries // (sum(storage.entries for storage in storages) // size + 1)
    else:
        bytes_a_row = 8 * size * (max(map(len, groups)) + len(groups) + 2)
        step = min(_MOST_ROWS, size // 4 if size > _MOST_ROWS else size, storages[0].room // 3 // bytes_a_row)
    within, between = [_Sums(len(group), size) for group in groups], _Sums(len(groups), size)
    for rows in track(in_steps(slice(0, size), max(1, step)), "correlating"):
        means = [
            sums.add([stripe_of(graph, rows) for graph in group])
            for group, sums in zip(groups, within, strict=True)
        ]
        between.add(means)
    return [sums.moments() for sums in within], between.moments()


class _Sums:
    """Of the entries of some matrices, and of their products."""

    def __init__(self, count: int, size: int) -> None:
        self._size, self._entries = size, 0  # those of each matrix that were added; the others are 0
        self._shift: np.ndarray | None = None
        self._sums, self._products = np.zeros(count), np.zeros((count, count))

    def add(self, stripes: Sequence[Stripe]) -> Stripe:
        """The same rows of each matrix. It returns their mean."""
        rows, keys = stripes[0].rows, spanning([stripe.keys for stripe in stripes])
        blocks = [stripe.over(keys) for stripe in stripes]
        if not any(isinstance(block, np.ndarray) for block in blocks):
            lines = _aligned([sparse.coo_array(block) for block in blocks])
            self._sums += lines.sum(axis=1)
            self._products += densify(lines @ lines.T)
            return Stripe(rows, keys, sum(block.astype(np.float64) for block in blocks) / len(blocks))
        return Stripe(rows, keys, self._add_dense([densify(block) for block in blocks]))

    def _add_dense(self, blocks: Sequence[Block]) -> np.ndarray:
        """The products of each small part are taken in the blocks' precision, and added up in double."""
        kind = np.result_type(np.float32, *blocks)
        if self._shift is None:  # a shift near the mean keeps the variance of nearly uniform attention exact
            means = [block[0].sum(dtype=np.float64) / self._size for block in blocks]
            self._shift = np.array(means, kind).astype(np.float64)
        mean, flat = np.empty(blocks[0].size, kind), [block.ravel() for block in blocks]
        shift = self._shift[:, None].astype(kind)
        for part in in_steps(slice(0, len(mean)), max(4096, _CACHED_ENTRIES // len(blocks))):
            lines = np.array([line[part] for line in flat], kind)
            mean[part] = np.full(len(lines), 1 / len(lines), kind) @ lines
            lines -= shift
            sums, products = _sums_and_products(lines)
            self._sums += sums
            self._products += products
        self._entries += len(mean)
        return mean.reshape(blocks[0].shape)

    def moments(self) -> np.ndarray:
        shift = np.zeros(len(self._sums)) if self._shift is None else self._shift
        zeros = self._size**2 - self._entries
        means = (self._sums - zeros * shift) / self._size**2
        products = (self._products + zeros * np.outer(shift, shift)) / self._size**2
        return np.vstack([means + shift, products - np.outer(means, means)])


def _sums_and_products(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights so large or small that their squares leave float32's range are taken in double."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = lines @ lines.T if len(lines) > _FEW else np.vecdot(lines[:, None], lines)
    squares = products.diagonal()
    if lines.dtype == np.float32 and not _LEAST_SQUARES < squares.min() <= squares.max() < np.inf:
        return _sums_and_products(lines.astype(np.float64))
    return lines @ np.ones(lines.shape[1], lines.dtype), products


def _aligned(blocks: Sequence[sparse.coo_array]) -> sparse.csr_array:
    """One line a block, with one column for each pair that any of them holds."""
    pairs = np.concatenate([block.row.astype(np.int64) * block.shape[1] + block.col for block in blocks])
    distinct, columns = np.unique(pairs, return_inverse=True)
    values = np.concatenate([block.data for block in blocks], dtype=np.float64)
    return sparse.csr_array(
        (values, columns, np.cumsum([0] + [b.nnz for b in blocks])), (len(blocks), len(distinct))
    )


def _correlations(moments: np.ndarray) -> np.ndarray:
    means, covariances = moments[..., 0, :], moments[..., 1:, :]
    variances = np.linalg.diagonal(covariances)
    spreads = np.sqrt(np.where(variances > _CONSTANT * means**2, variances, np.nan))
    return np.clip(covariances / (spreads[..., None] * spreads[..., None, :]), -1, 1)


@cached_per_run
def _moments_of_run(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Those of all heads, with covariances only within a layer, and those of the layers."""
    run = graph.origin.run
    groups = [[run.graph(layer=layer, head=head) for head in heads] for layer, heads in run.recorded.items()]
    if any(group[0].origin.run is not run for group in groups):
        raise UndefinedError("its layers run over different sequences: choose the layers of one")
    by_layer, of_layers = _moments(groups)
    covariances = sparse.block_diag([moments[1:] for moments in by_layer]).toarray()
    return np.vstack([np.concatenate([moments[0] for moments in by_layer]), covariances]), of_layers


def _moments_of_cross_heads(graph: Graph) -> np.ndarray:
    """Over the pairs of a query and a key. The other entries are zero in every head, which is no likeness."""
    run, (layer,) = graph.origin.run, graph.origin.layers
    [moments], _ = _moments([[run.graph(layer=layer, head=head) for head in run.recorded[layer]]])
    scale = graph.size**2 / max(1, int(is_query(graph).sum() * is_key(graph).sum()))
    means, products = scale * moments[0], scale * (moments[1:] + np.outer(moments[0], moments[0]))
    return np.vstack([means, products - np.outer(means, means)])


def _moments_of_each_sample(bundle: Bundle) -> np.ndarray:
    lines = np.concatenate(bundle.heads, dtype=np.float64).reshape(-1, bundle.inputs.samples, bundle.size**2)
    means = lines.mean(axis=-1, keepdims=True)
    lines -= means
    by_sample = lines.swapaxes(0, 1)
    return np.concatenate([means.transpose(1, 2, 0), by_sample @ by_sample.mT / bundle.size**2], axis=1)


def _moments_of_each_samples_layers(bundle: Bundle) -> np.ndarray:
    moments, counts = (
        bundle.of_samples(_moments_of_each_sample),
        np.array([len(heads) for heads in bundle.heads]),
    )
    head_mean = np.repeat(np.diag(1 / counts), counts, axis=0)
    return np.concatenate([moments[:, :1], head_mean.T @ moments[:, 1:]], axis=1) @ head_mean


def _first_head(origin: Origin, layer: int) -> int:
    """Its place among all recorded heads of the run."""
    return sum(len(heads) for number, heads in origin.run.recorded.items() if number < layer)


def _pairs_of_heads(origin: Origin) -> list[tuple[int, int]]:
    """The graph's heads, each with the others of its layer, by their places among all recorded heads."""
    pairs, recorded = [], origin.run.recorded
    for layer in origin.layers:
        first, places = _first_head(origin, layer), range(len(recorded[layer]))
        own = places if origin.head is None else [recorded[layer].index(origin.head)]
        pairs += [(first + one, first + other) for one in own for other in places if one != other]
    return pairs


def _pairs_of_layers(origin: Origin) -> list[tuple[int, int]]:
    """The graph's layers with each other, or its one layer with the others of its chain, by their places."""
    chain = next(layers for layers in origin.run.stacks.values() if origin.layers[0] in layers)
    others, place = origin.layers if len(origin.layers) > 1 else chain, list(origin.run.recorded).index
    return [(place(one), place(other)) for one in origin.layers for other in others if one != other]


def _what_lacks(origin: Origin, unit: str) -> str:
    """Empty if all that is to be correlated was recorded."""
    run = origin.run
    if any(len(run.recorded[layer]) < run.heads[layer] for layer in origin.layers):
        return "it needs every head of a layer, and only some were recorded"
    if unit == "layer" and len(origin.layers) == 1:
        chain = next(layers for layers in run.stacks.values() if origin.layers[0] in layers)
        if reason := run.why_no_steps(chain, whole_chain=True):
            return f"it needs the other layers of the chain, and {reason}"
    return ""


def _mean_correlation(
    graph: Graph, unit: str, pairs_of: Callable[[Origin], list[tuple[int, int]]]
) -> np.ndarray:
    """`unit` is "head" or "layer". A pair in which one has constant weights is left out."""
    bundle = bundle_of(graph)
    parts, part_of = (bundle.parts, bundle.part_of) if bundle else ([graph.origin], 0)
    lacks = np.array([_what_lacks(part, unit) for part in parts])
    for reason in sorted(set(lacks.tolist()) - {""}):
        require(lacks[part_of] != reason, reason)
    pairs = [pairs_of(part) for part in parts]
    require(np.array([bool(own) for own in pairs])[part_of], f"there is only one {unit}")
    if graph.origin.nodes is not None or not AGGREGATES[graph.provenance["aggregate"]].is_attention:
        raise UndefinedError("it describes the run's heads, and this graph is not made of them alone")
    if graph.origin.is_cross:
        moments, sample_of = _moments_of_cross_heads(graph)[None], np.array(0)
        pairs = [(np.array(pairs[0]) - _first_head(graph.origin, graph.origin.layers[0])).tolist()]
    elif bundle:
        of_samples = _moments_of_each_sample if unit == "head" else _moments_of_each_samples_layers
        moments, sample_of = bundle.of_samples(of_samples), bundle.sample_of
    else:
        of_heads, of_layers = _moments_of_run(graph)
        moments, sample_of = (of_heads if unit == "head" else of_layers)[None], np.array(0)
    correlations = _correlations(moments)
    totals, counts = np.zeros((2, len(parts), len(moments)))
    for place, own in enumerate(pairs):
        chosen = correlations[:, *np.array(own, int).reshape(-1, 2).T]
        known = ~np.isnan(chosen)
        totals[place], counts[place] = chosen.sum(axis=-1, where=known), known.sum(axis=-1)
    require(counts[part_of, sample_of] > 0, "the weights are constant")
    return totals[part_of, sample_of] / counts[part_of, sample_of]


COLUMNS = [
    Column(
        "head_similarity",
        "correlation between the heads of a layer",
        lambda graph: _mean_correlation(graph, "head", _pairs_of_heads),
        limits=(-1, 1),
        baseline=False,
        passes=2,
        bundles=True,
        stands_alone=True,
    ),
    Column(
        "layer_similarity",
        "correlation between layers",
        lambda graph: _mean_correlation(graph, "layer", _pairs_of_layers),
        limits=(-1, 1),
        baseline=False,
        passes=2,
        bundles=True,
        stands_alone=True,
    ),
]

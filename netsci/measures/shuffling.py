"""The null model: attention that keeps its mask, its bias and each row's weights, and loses all else."""

from typing import TypeVar

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Induced, Matrix, Rows, densify, row_numbers
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.resources import format_size

from ..catalog import AGGREGATES
from ..core.blocks import entries_at, row_of_each_entry
from ..core.caching import cached_per_graph
from ..core.combining import Normalised, WithResidual, blend, multiply
from ..core.computed import InMemory
from ..core.even import Even
from ..core.graph import Graph
from ..core.shortcuts import even_rows
from ..core.workspace import Workspace
from .cross import require_same_nodes
from .favour import LEVEL, has_favoured_key
from .sinks import is_reference

AnyGraph = TypeVar("AnyGraph", bound=Graph)


def null_draw(graph: AnyGraph, seed: int | np.random.Generator, *, keep_references: bool = False) -> AnyGraph:
    """The graph as it might be if no query cared which key gets which of its weights.

    Each query keeps its self-loop, and deals its other weights at random among the keys that its prior treats
    alike. This is done in each layer, and the layers are then aggregated again, since a product of noise has
    structure of its own. Effects add up, so their sizes are dealt as they stand.

    Args:
        graph: An attention graph.
        seed: Of the draw, or a generator to draw from.
        keep_references: Leave in place what each layer pays to its reference nodes. Otherwise a sink's
            weights are strewn over the other keys, where they make structure that the graph never had.
    """
    require_same_nodes(graph)
    rng, origin, provenance = np.random.default_rng(seed), graph.origin, graph.provenance
    aggregate = provenance["aggregate"]
    is_as_given = provenance["weights"] != "attention"
    if (AGGREGATES[aggregate].needs_verify or AGGREGATES[aggregate].needs_explain) and not is_as_given:
        raise UndefinedError(f"the null redraws layers of attention, which the aggregate {aggregate} is not")
    storage = graph.storage
    needed = (24 if storage.is_sparse else 16) * storage.entries * len(origin.layers)
    if needed > storage.room:
        raise UndefinedError(f"shuffling this matrix needs `memory=` of about {format_size(4 * needed)}")

    def shuffled(layer: Graph, is_fixed: np.ndarray) -> Block:
        if keep_references and layer.size > 1 and layer.margins.row_sums.any():
            is_fixed = is_fixed | is_reference(layer)
        return _shuffled_rows(layer, is_fixed, rng)

    if is_as_given or (len(origin.layers) == 1 and aggregate != "rollout"):
        return graph.with_weights(shuffled(graph, np.zeros(graph.size, bool)))
    layers: list[Matrix] = []
    for layer in _layers_of(graph):
        is_removed = np.ones(layer.size, bool)
        is_removed[slice(None) if origin.nodes is None else origin.nodes] = False
        layers.append(InMemory(shuffled(layer, is_removed)))
    if aggregate == "rollout":
        layers = [WithResidual(layer, provenance["residual"]) for layer in layers]
    workspace = Workspace(storage.room, layers[0].size)
    whole = multiply(layers, workspace) if AGGREGATES[aggregate].multiplies else blend(layers)
    if origin.nodes is not None:
        whole = Normalised(Induced(whole, origin.nodes))
    return graph.with_weights(whole.block(slice(0, graph.size)))


@cached_per_graph
def _layers_of(graph: Graph) -> list[Graph]:
    """Each layer that the graph aggregates, alone and with all its nodes."""
    origin = graph.origin
    rule = graph.provenance["head"] if origin.head is None else "mean"
    return [origin.run.graph(layer=number, head=origin.head, combine_heads=rule) for number in origin.layers]


def has_real_references(graph: Graph) -> bool:
    """Whether some layer has a key that draws more than luck would give it."""
    layers = (
        _layers_of(graph)
        if graph.provenance["weights"] == "attention" and len(graph.origin.layers) > 1
        else [graph]
    )
    return any(has_favoured_key([layer], LEVEL / len(layers)) for layer in layers)


def _shuffled_rows(graph: Graph, is_fixed: np.ndarray, rng: np.random.Generator) -> Block:
    """The diagonal stays, as do the keys that are fixed."""
    storage, prior = graph.storage, graph.prior
    if storage.is_sparse and (even := even_rows(prior)):
        return _scattered(graph.rows(slice(None)), even, is_fixed, rng)
    if storage.is_sparse and prior.storage.is_sparse:
        return _shuffled_entries(graph.rows(slice(None)), prior.rows(slice(None)), is_fixed, rng)
    blocks = (
        _shuffled_block(block, densify(prior.rows(rows)), rows, is_fixed, rng)
        for rows, block in graph.blocks(dense=True)
    )
    return sparse.vstack(list(map(sparse.csr_array, blocks))) if storage.is_sparse else np.vstack([*blocks])


def _shuffled_block(
    weights: np.ndarray, prior: np.ndarray, rows: Rows, is_fixed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    keys = np.arange(weights.shape[1])
    stays = is_fixed | (keys == row_numbers(rows, len(keys))[:, None])
    # Keys of one kind trade weights. One that stays is a kind of its own.
    kinds = np.where(stays, -1 - keys, prior).astype(np.float32)
    scramble = rng.permuted(np.broadcast_to(keys, kinds.shape), axis=1)
    by_kind = np.argsort(np.take_along_axis(kinds, scramble, 1), kind="stable")
    dealt = np.take_along_axis(weights, np.take_along_axis(scramble, by_kind, 1), 1)
    shuffled = np.empty_like(weights)
    np.put_along_axis(shuffled, np.argsort(kinds, kind="stable"), dealt, 1)
    return shuffled


def _shuffled_entries(
    weights: sparse.csr_array, prior: sparse.csr_array, is_fixed: np.ndarray, rng: np.random.Generator
) -> sparse.csr_array:
    """The same under a sparse mask, at the cost of its entries."""
    pairs = weights + prior
    queries, keys = row_of_each_entry(pairs), pairs.indices
    stays = is_fixed[keys] | (keys == queries)
    kinds = np.where(stays, -1 - keys, entries_at(prior, queries, keys)).astype(np.float32)
    dealt = np.lexsort((rng.random(len(keys)), kinds, queries))
    pairs.data[np.lexsort((kinds, queries))] = entries_at(weights, queries, keys)[dealt]
    pairs.eliminate_zeros()
    return pairs


def _scattered(
    weights: sparse.csr_array, prior: Even, is_fixed: np.ndarray, rng: np.random.Generator
) -> sparse.csr_array:
    """The same for a few weights among very many keys, at the cost of the weights."""
    weights, free = weights.copy(), np.flatnonzero(~is_fixed)
    for query, seen in enumerate(free.searchsorted(prior.spans)):
        keys = weights.indices[weights.indptr[query] : weights.indptr[query + 1]]
        moves = ~is_fixed[keys] & (keys != query) & (keys < prior.spans[query])
        own_place = seen if is_fixed[query] else free.searchsorted(query)
        places = rng.choice(seen - (own_place < seen), np.count_nonzero(moves), replace=False)
        keys[moves] = free[places + (places >= own_place)]
    return sparse.csr_array((weights.data, weights.indices, weights.indptr), weights.shape)

"""Partitions of high multilayer modularity.

leidenalg partitions the layers, which are thinned at random if they are large. Nodes are then moved on the
whole matrices, as for one graph.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.support.errors import UndefinedError

from ..core.blocks import without_diagonal
from ..core.graph import Graph
from ..core.shortcuts import require_bytes_a_node
from ..core.workspace import BYTES_A_NODE
from ..measures.solvers.partition import strengths, thinned, worth_of_joining

_MOST_DIRECT_EDGES = 2**17  # over all layers
_MOST_REFINED = 64  # communities
_MOST_SWEEPS, _LEAST_GAIN = 30, 1e-4
_FAINTEST = 1e-10  # leidenalg ignores gains below a fixed size


def find_layer_partition(
    layers: Sequence[Graph], coupling: float, resolution: float, seed: int
) -> np.ndarray:
    """The community of each node in each layer, as (layers, nodes)."""
    require_bytes_a_node(layers[0], 2 * len(layers) * BYTES_A_NODE, "finding communities through the layers")
    attending = {}  # by depth. In the other layers only the coupling counts.
    for depth, layer in enumerate(layers):
        with suppress(UndefinedError):
            strengths(layer)
            attending[depth] = layer
    if not attending:
        raise UndefinedError("no node attends to another in any layer")
    if max(strengths(layer)[0].max() for layer in attending.values()) < _FAINTEST:
        raise UndefinedError(f"no node pays others as much as {_FAINTEST:g}, which the search cannot resolve")
    shape, rng = (len(layers), layers[0].size), np.random.default_rng(seed)
    if sum(layer.storage.entries for layer in layers) <= _MOST_DIRECT_EDGES:
        edges = {depth: _all_edges(layer) for depth, layer in attending.items()}
    else:
        edges = {depth: thinned(layer, rng) for depth, layer in attending.items()}
    return _refined(attending, _leiden(edges, shape, coupling, resolution, seed), coupling, resolution, rng)


def _all_edges(layer: Graph) -> sparse.csr_array:
    edges = sparse.vstack([sparse.csr_array(without_diagonal(block, rows)) for rows, block in layer.blocks()])
    edges.eliminate_zeros()
    return edges


def _leiden(
    edges: dict[int, sparse.csr_array], shape: tuple[int, int], coupling: float, resolution: float, seed: int
) -> np.ndarray:
    """leidenalg sums the qualities of several graphs, each of which has every node at every depth."""
    import igraph
    import leidenalg

    depths, size = shape

    def network(sources: np.ndarray, targets: np.ndarray) -> igraph.Graph:
        return igraph.Graph(
            depths * size, zip(sources.tolist(), targets.tolist(), strict=True), directed=True
        )

    parts = []
    for depth, matrix in edges.items():
        pairs, first = matrix.tocoo(), depth * size
        # Rounded, so that noise in the last digits does not break ties.
        weights = pairs.data.astype(np.float32).tolist()
        parts.append(
            leidenalg.RBConfigurationVertexPartition(
                network(pairs.row + first, pairs.col + first),
                weights=weights,
                resolution_parameter=resolution,
            )
        )
    alone, below = range(depths * size), np.arange((depths - 1) * size)
    apart = _matched(np.reshape(_optimised(parts, [1] * len(parts), alone, seed), shape))
    if not len(below) or not coupling:
        return apart
    weights = [*[1] * len(parts), coupling]
    parts.append(leidenalg.CPMVertexPartition(network(below, below + size), resolution_parameter=0))
    # From single nodes, a strong coupling ties each to itself before any community forms, which hides groups
    # that only some layers have. So a second search starts from each layer's own communities.
    found = []
    for start in (alone, apart.ravel().tolist()):
        membership = _optimised(parts, weights, start, seed)
        found.append((np.dot(weights, [part.quality() for part in parts]), membership))
    return np.reshape(max(found)[1], shape)


def _matched(membership: np.ndarray) -> np.ndarray:
    """Each community takes the number of one in the layer before, largest overlaps first."""
    matched = membership.copy()
    for depth in range(1, len(matched)):
        numbers: dict[int, int] = {}
        taken = set()
        groups = membership[depth].tolist()
        for (earlier, own), _ in Counter(zip(matched[depth - 1].tolist(), groups, strict=True)).most_common():
            if own not in numbers and earlier not in taken:
                numbers[own] = earlier
                taken.add(earlier)
        matched[depth] = [numbers.get(own, own) for own in groups]
    return matched


def _optimised(parts: Sequence[Any], weights: Sequence[float], start: Sequence[int], seed: int) -> list[int]:
    import leidenalg

    for part in parts:
        part.set_membership(start)
    optimiser = leidenalg.Optimiser()
    optimiser.set_rng_seed(seed)
    optimiser.optimise_partition_multiplex(parts, weights, n_iterations=2)
    return parts[0].membership


def _refined(
    layers: dict[int, Graph],
    membership: np.ndarray,
    coupling: float,
    resolution: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give nodes their best course through the largest communities, while that gains."""
    largest = np.argsort(-np.bincount(membership.ravel()), kind="stable")[:_MOST_REFINED]
    can_move = np.isin(membership, largest).all(axis=0)
    least_gain = _LEAST_GAIN * sum(strengths(layer)[0].sum() for layer in layers.values())
    best, best_score, moving_share = membership, -np.inf, 1.0
    for _ in range(_MOST_SWEEPS):
        members = membership[..., None] == largest
        worth = np.zeros(members.shape)
        for depth, layer in layers.items():
            worth[depth] = worth_of_joining(layer, members[depth], resolution)
        own, staying = (worth * members).sum(axis=(0, 2)), (membership[1:] == membership[:-1]).sum(axis=0)
        score = own.sum() / 2 + coupling * staying.sum()  # each pair of nodes is in `own` twice
        if score > best_score:
            courses, their_worth = _best_courses(worth, coupling)
            best, best_score = membership, score
            gains = np.where(can_move, their_worth - own - coupling * staying, 0)
        else:  # nodes that move at once can undo each other's gain
            moving_share /= 2
        if gains.sum() * moving_share < least_gain:
            break
        membership = np.where(
            (gains > 1e-9) & (rng.random(len(gains)) < moving_share), largest[courses], best
        )
    return best


def _best_courses(worth: np.ndarray, coupling: float) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's search, for every node at once: its best community in each layer, and what that is worth."""
    totals, came_from = worth[0], []
    for of_layer in worth[1:]:
        staying, switching = totals + coupling, totals.max(axis=1, keepdims=True)
        came_from.append(
            np.where(staying >= switching, np.arange(totals.shape[1]), totals.argmax(axis=1, keepdims=True))
        )
        totals = of_layer + np.maximum(staying, switching)
    course = [totals.argmax(axis=1)]
    for choices in reversed(came_from):
        course.append(choices[np.arange(len(choices)), course[-1]])
    return np.array(course[::-1]), totals.max(axis=1)

"""Which sample each node belongs to.

An input's axes along which no layer attends are its batch. A flat input has its `batch` vector. Nodes that
attend to each other are of one sample too, which is how added tokens and a decoder's nodes find theirs.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...sites import Lines
from ...tracing.spaces import Space, Spaces, root_of
from ..passes import SpooledPairs


class NodeIndex:
    """Looks ids up in a sorted array of them."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids

    def places(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that is not there."""
        places = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return np.where(self.ids[places] == ids, places, -1)


def samples_of(
    spaces: Spaces,
    index: NodeIndex,
    layers: Sequence[Lines | SpooledPairs],
    batches: Mapping[str | None, np.ndarray],
    placeholders: np.ndarray,
) -> np.ndarray:
    """A number for each node's sample, which rises in the order of the input.

    `placeholders` are (2, count) places in the index: an image's nodes are of the sample of its tokens.
    """
    origins = spaces.origins(index.ids)
    lines = [
        index.places(ids) for each in layers if isinstance(each, Lines) for ids in (each.queries, each.keys)
    ]
    lines += [
        index.places(each.lines)
        for each in layers
        if isinstance(each, SpooledPairs) and each.lines is not None
    ]
    keys, is_stated = origins.copy(), np.zeros(len(origins), bool)
    for root in spaces.among(origins):
        inside = root_of(origins) == root.first
        if root.kind != "token":
            batch = batches.get(root.node_type, batches.get(None))
            groups, is_stated[inside] = _groups(root, origins, inside, lines, batch)
            keys[inside] = root.first + groups
    distinct, groups = np.unique(keys, return_inverse=True)
    stated_roots = np.where(is_stated, root_of(origins), -1)
    links = [groups[placeholders]]
    for each in layers:
        ends = _linked(index, each)
        is_apart = (stated_roots[ends[0]] == stated_roots[ends[1]]) & is_stated[ends[0]]
        links.append(groups[ends[:, ~is_apart]])
    pairs = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][groups])


def _groups(
    root: Space, origins: np.ndarray, inside: np.ndarray, lines: list[np.ndarray], batch: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """A number for each node of one input, and whether the numbers come from `batch`."""
    coordinates = np.full((len(root.shape), len(origins) + 1), -1)  # the last column is for padding
    coordinates[:, :-1][:, inside] = root.coordinates(origins[inside])
    is_attended_along, is_in_lines = np.zeros(len(root.shape), bool), False
    for places in lines:
        found = coordinates[:, places]
        is_in_lines |= bool((found >= 0).any())
        is_attended_along |= ((found >= 0) & (found < found.max(2, keepdims=True))).any((1, 2))
    own = coordinates[:, :-1][:, inside]
    is_flat = not np.ptp(own[1:], axis=1).any()
    if is_flat and batch is not None and len(batch) == root.shape[0] and (np.diff(batch) >= 0).all():
        return batch[own[0]] - batch[0], True
    if not is_in_lines:
        return np.zeros(own.shape[1], int), False
    if not (is_flat and is_attended_along[0]):
        own[is_attended_along] = 0
    return np.asarray(np.ravel_multi_index(tuple(own), root.shape)), False


def _linked(index: NodeIndex, nodes: Lines | SpooledPairs) -> np.ndarray:
    """(2, links) of places in the index."""
    queries, keys = index.places(nodes.queries), index.places(nodes.keys)
    if isinstance(nodes, SpooledPairs):
        rows, columns = nodes.edges.read()
        ends = np.stack([queries[rows], keys[columns]])
    else:
        both = np.concatenate([queries, keys], axis=1)
        firsts = np.where(both < 0, len(index.ids), both).min(axis=1, keepdims=True)
        ends = np.stack([np.broadcast_to(firsts, both.shape).ravel(), both.ravel()])
    return ends[:, (ends >= 0).all(axis=0)]

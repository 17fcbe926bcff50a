"""Syntax trees as the model sees them in ogbg-code2, wherever they come from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .stored_set import Chunk

_DEEPEST = 20


@dataclass(frozen=True)
class Tree:
    """A syntax tree. `edges` is (count, 2), parent first. `tokens` are its nodes with an attribute."""

    types: np.ndarray
    attributes: np.ndarray
    depths: np.ndarray
    edges: np.ndarray
    tokens: np.ndarray


def chunk_of(trees: Sequence[Tree]) -> Chunk:
    """Each tree gains an edge from each token to the next, and the inverse of every edge.

    An edge's two features say whether it joins tokens and whether it is an inverse.
    """
    features, edges, kinds, parents = [], [], [], []
    for tree in trees:
        features.append(np.column_stack([tree.types, tree.attributes, np.minimum(tree.depths, _DEEPEST)]))
        onward = np.column_stack([tree.tokens[:-1], tree.tokens[1:]])
        groups = [tree.edges, tree.edges[:, ::-1], onward, onward[:, ::-1]]
        edges.append(np.concatenate(groups))
        kinds.append(np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [len(group) for group in groups], axis=0))
        parents.append(np.full((len(tree.types), 1), -1))
        parents[-1][tree.edges[:, 1], 0] = tree.edges[:, 0]
    arrays = {"features": features, "edges": edges, "edge_features": kinds, "parent": parents}
    return Chunk(
        np.array([len(part) for part in features]),
        np.array([len(part) for part in edges]),
        {name: np.concatenate(parts) for name, parts in arrays.items()},
    )

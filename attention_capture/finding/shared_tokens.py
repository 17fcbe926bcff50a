"""A token that asks in several lines of one layer, as TimeSformer's [CLS] does in every frame.

It is one node. If the model averages what it gets, its row is the mean of its rows.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..sites import Lines, Pairs
from ..tracing.flows import Operation
from ..tracing.places import finest, varies
from ..tracing.rules import reduced_axes
from ..tracing.spaces import is_node, plain
from .found import Found


def averages_them(operation: Operation, lines: Lines) -> bool:
    """Whether this mean runs over the copies of the shared tokens, and over nothing else."""
    ids, axes = finest(operation.flows[0].places), reduced_axes(operation)
    nodes, copies = np.unique(lines.queries[is_node(lines.queries)], return_counts=True)
    shape = operation.operands[0].shape
    if ids is None or varies(ids, axes) or len(shape) - 1 in axes:
        return False
    count = math.prod(shape[axis] for axis in axes)
    return np.array_equal(np.unique(plain(ids)), nodes[copies > 1]) and set(copies[copies > 1]) == {count}


def as_pairs(found: Found) -> Found:
    """The same attention on edges, where rows that belong to one node can be summed."""
    ids = found.nodes.queries
    is_real = is_node(ids)
    by_place = ids.T[is_real.T]  # so tokens that lead their lines lead the nodes too
    nodes, firsts, inverse, copies = np.unique(by_place, True, True, True)
    order = np.argsort(firsts)
    places = np.zeros(ids.shape, np.int64)
    places.T[is_real.T] = np.argsort(order)[inverse]
    line, query, key = np.nonzero(is_real[:, :, None] & is_real[:, None])
    pairs = Pairs(nodes[order], nodes[order], places[line, query], places[line, key])

    def by_edge(matrices: Tensor) -> Tensor:
        whole = matrices.expand(len(ids), -1, ids.shape[1], ids.shape[1]).permute(0, 2, 3, 1)
        shares = torch.as_tensor(1 / copies[order][pairs.rows, None].astype(np.float32), device=whole.device)
        return whole[line, query, key] * shares

    weights, prior = found.weights, found.prior
    return replace(
        found,
        nodes=pairs,
        weights=lambda: by_edge(weights()),
        prior=lambda: by_edge(prior()),
        plain_prior=None,
    )

"""Lines that a mask cuts into blocks which never meet, as it does with packed documents."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..passes import AttentionCall
from .layout import Layout
from .sight import allowed, dense_calls


def split_documents(layout: Layout, skipped: np.ndarray) -> None:
    """Make a sample of each block, where an input says that they are documents. Note the others in `divided`.

    The lines of the `skipped` nodes are left alone.
    """
    inputs, calls = layout.passes[0].inputs, [call for _, call in dense_calls(layout.passes)]
    states_its_samples = inputs.batches or inputs.edge_index is not None
    if states_its_samples or len(layout.passes) > 1 or not all(layer.is_dense for layer in layout.layers):
        return
    attention = calls[0].attention
    lines = layout.numbers(attention.nodes.queries)
    if isinstance(attention.prior, str) or (blocks := _blocks(layout, calls, lines)) is None:
        return
    is_one_sequence = layout.sequences.max() == 0
    starts = np.append(True, np.diff(layout.samples) > 0)
    for number, line in enumerate(lines):
        columns = np.flatnonzero(line >= 0)
        nodes = line[columns]
        firsts = np.flatnonzero(np.diff(blocks[nodes])) + 1
        if not len(firsts) or skipped[nodes].any():
            continue
        parts = np.split(columns, firsts)
        are_runs = is_one_sequence and len(parts) == len(np.unique(blocks[nodes]))
        is_stated = are_runs and _is_stated(inputs.marks, lines.shape, number, columns, firsts)
        are_long = min(map(len, parts)) > 1  # padding may count as documents of one token
        if is_stated and are_long:
            starts[nodes[firsts]] = True
            continue
        is_self = attention.nodes.keys is attention.nodes.queries
        pairs = allowed(attention, number)
        are_plain = is_self and all(_is_of_a_text(pairs[np.ix_(part, part)]) for part in parts)
        layout.divided[int(layout.ids[nodes[0]])] = is_stated or (
            are_runs and are_plain and len(parts) < len(nodes)
        )
    layout.samples = starts.cumsum() - 1


def _is_of_a_text(pairs: np.ndarray) -> bool:
    """Whether a square mask is full, or causal with or without a window."""
    return bool(pairs.all() or (pairs.diagonal(-1).all() and not np.triu(pairs, 1).any()))


def _blocks(layout: Layout, calls: list[AttentionCall], lines: np.ndarray) -> np.ndarray | None:
    """A number for each node's block over all layers. None as soon as each of the lines is one block."""
    size = len(layout.ids)
    blocks = np.arange(size)
    for call in calls:
        queries, keys = map(layout.numbers, (call.attention.nodes.queries, call.attention.nodes.keys))
        links = [np.empty((2, 0), int)]
        for line, (asking, asked) in enumerate(zip(queries, keys, strict=True)):
            pairs = allowed(call.attention, line)[asking >= 0][:, asked >= 0]
            asking, asked = asking[asking >= 0], asked[asked >= 0]
            if len(asking) and pairs.all(0).any():  # one key joins them all
                joined = np.append(asking, asked[pairs.any(0)])
                links.append(np.stack([joined[:-1], joined[1:]]))
            else:
                rows, columns = np.nonzero(pairs)
                links.append(np.stack([asking[rows], asked[columns]]))
        ends = blocks[np.concatenate(links, axis=1)]
        graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
        blocks = connected_components(graph, directed=False)[1][blocks]
        if all(len(np.unique(blocks[line[line >= 0]])) < 2 for line in lines):
            return None
    return blocks


def _is_stated(
    marks: Mapping[str, np.ndarray],
    shape: tuple[int, ...],
    line: int,
    columns: np.ndarray,
    firsts: np.ndarray,
) -> bool:
    """Whether an input has documents begin just there: by positions, by their numbers, or by their bounds."""
    for mark in marks.values():
        if mark.dtype == bool:
            continue
        if shape[0] == 1 and np.array_equal(mark, [0, *firsts, len(columns)]):
            return True
        if np.atleast_2d(mark).shape in (shape, (1, shape[1])):
            rows = np.broadcast_to(mark, shape)
            steps = np.diff(rows[line, columns])
            # Numbers that fall, or start at another one in each line, may stand for padding.
            are_numbers = steps.min() >= 0 and rows[line, columns[0]] >= max(rows[:, 0].max(), 0)
            if np.array_equal(np.flatnonzero(steps != 1) + 1, firsts) and steps[firsts - 1].max() <= 0:
                return True
            if are_numbers and np.array_equal(np.flatnonzero(steps) + 1, firsts):
                return True
    return False

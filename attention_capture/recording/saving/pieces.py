"""A layer's weights and prior, cut to the nodes of each sample and numbered as in the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from attngraph_store.matrices.joined import Piece, edge_pattern
from attngraph_store.support.errors import UsageError

from ...finding.found import Lines
from ...spool import Spool
from ..passes import Attention, Factors, SpooledPairs
from .layers import Part, RecordedLayer
from .layout import Layout

_ACROSS = "the model attends from one graph of its batch to another, so they cannot be split"


@dataclass(frozen=True, eq=False)
class Block:
    """One sample's share of one line. `queries` and `keys` are places in the line, in the run's order.

    `rows` and `columns` are their numbers in the run, and `strangers` the keys of other samples. A block
    `is_whole` if it joins all nodes of its sequence, and `is_line` if it is the line as it stands.
    """

    line: int
    queries: np.ndarray
    keys: np.ndarray
    strangers: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    is_whole: bool
    is_line: bool
    key_columns: np.ndarray  # for each key, its place in `columns`

    def crop(self, matrix: np.ndarray) -> np.ndarray:
        if self.is_line:
            return matrix
        rows = matrix[self.queries]
        if rows[:, self.strangers].any():
            raise UsageError(_ACROSS)
        if len(self.columns) == len(self.keys):
            return rows[:, self.keys]
        summed = np.zeros((len(rows), len(self.columns)), matrix.dtype)  # some node is a key twice
        np.add.at(summed.T, self.key_columns, rows[:, self.keys].T)
        return summed


class Cutter:
    """For one layout, whose first node has the number `start` in the run."""

    def __init__(self, layout: Layout, start: int, spool: Spool) -> None:
        self._layout, self._start, self._spool = layout, start, spool
        self._blocks: dict[int, list[Block]] = {}

    def blocks(self, lines: Lines) -> list[Block]:
        if id(lines) not in self._blocks:
            queries, keys = self._layout.numbers(lines.queries), self._layout.numbers(lines.keys)
            self._blocks[id(lines)] = [
                block
                for line in range(len(queries))
                for block in self._of_line(line, queries[line], keys[line])
            ]
        return self._blocks[id(lines)]

    def _of_line(self, line: int, queries: np.ndarray, keys: np.ndarray) -> list[Block]:
        layout, blocks = self._layout, []
        asking, asked = (np.where(numbers < 0, -1, layout.samples[numbers]) for numbers in (queries, keys))
        for sample in np.unique(asking[asking >= 0]):
            own_queries, own_keys = np.flatnonzero(asking == sample), np.flatnonzero(asked == sample)
            own_queries = own_queries[np.argsort(queries[own_queries])]
            own_keys = own_keys[np.argsort(keys[own_keys])]
            rows, (columns, key_columns) = (
                queries[own_queries],
                np.unique(keys[own_keys], return_inverse=True),
            )
            nodes = slice(*layout.samples.searchsorted([sample, sample + 1]))
            count = np.count_nonzero(layout.sequences[nodes] == layout.sequences[rows[0]])
            blocks.append(
                Block(
                    line,
                    own_queries,
                    own_keys,
                    strangers=np.flatnonzero((asked >= 0) & (asked != sample)),
                    rows=self._start + rows,
                    columns=self._start + columns,
                    is_whole=len(rows) == count and np.array_equal(rows, columns),
                    is_line=np.array_equal(queries, rows) and np.array_equal(keys, columns),
                    key_columns=key_columns,
                )
            )
        return blocks

    def pieces(self, layer: RecordedLayer) -> tuple[list[Piece], list[Piece]]:
        """Those of the weights and those of the prior, in the order of their rows."""
        weights, priors = [], []
        for part in layer.parts:
            if isinstance(part.nodes, SpooledPairs):
                pair = self._on_edges(part, part.nodes)
                weights.append(pair[0])
                priors.append(pair[1])
                continue
            for block in self.blocks(part.nodes):
                weights.append(_piece(block, partial(_read, weights_of, part, block)))
                priors.append(_piece(block, partial(_read, prior_of, part, block)))
        return _in_row_order(weights), _in_row_order(priors)

    def _on_edges(self, part: Part, nodes: SpooledPairs) -> tuple[Piece, Piece]:
        layout, (rows, columns) = self._layout, nodes.edges.read()
        asking = layout.numbers(nodes.queries)
        queries, keys = asking[rows], layout.numbers(nodes.keys)[columns]
        kept = (queries >= 0) & (keys >= 0)
        queries, keys = queries[kept], keys[kept]
        if (layout.samples[queries] != layout.samples[keys]).any():
            raise UsageError(_ACROSS)
        weights = np.concatenate([_edge_weights(call.attention) for call in part.calls]).T[kept]
        counts, *arrays = edge_pattern(queries, keys, weights, len(layout.ids))
        arrays[0] = arrays[0] + self._start
        spooled_columns, values, prior = map(self._spool.put, arrays)
        own = np.sort(asking[asking >= 0])
        piece = partial(Piece, self._start + own, counts[own], spooled_columns.read)
        return piece(values.read), piece(prior.read)


def _edge_weights(attention: Attention) -> np.ndarray:
    assert not isinstance(attention.weights, Factors)
    return attention.weights.read()


def weights_of(attention: Attention, line: int, head: int) -> np.ndarray:
    if not isinstance(attention.weights, Factors):
        return attention.weights.read(line, head)
    queries, keys = (
        torch.from_numpy(each.read(line, head))
        for each in (attention.weights.queries, attention.weights.keys)
    )
    logits = queries @ keys.T
    if attention.prior == "causal":
        logits.masked_fill_(torch.ones_like(logits, dtype=torch.bool).triu(1), -torch.inf)
    return logits.softmax(-1).numpy()


def prior_of(attention: Attention, line: int, head: int) -> np.ndarray:
    if isinstance(attention.prior, str):
        return plain_prior(attention.prior, attention.nodes.keys.shape[1])
    return attention.prior.read(line, head)


def plain_prior(kind: str, size: int) -> np.ndarray:
    allowed = np.tri(size, dtype=np.float32) if kind == "causal" else np.ones((size, size), np.float32)
    return allowed / allowed.sum(axis=1, keepdims=True)


def _read(
    reader: Callable[[Attention, int, int], np.ndarray], part: Part, block: Block, head: int
) -> np.ndarray:
    call, own_head = (part.calls[head], 0) if len(part.calls) > 1 else (part.calls[0], head)
    return block.crop(reader(call.attention, block.line, own_head)).ravel()


def _piece(block: Block, values: Callable[[int], np.ndarray]) -> Piece:
    counts = np.full(len(block.rows), len(block.columns))
    columns = partial(np.tile, block.columns, len(block.rows))
    return Piece(block.rows, counts, columns, values, block.is_whole)


def _in_row_order(pieces: list[Piece]) -> list[Piece]:
    """Pieces whose rows interleave, as those of windows do, become one."""
    groups: list[list[Piece]] = []
    last_row = -1
    for piece in sorted((each for each in pieces if len(each.rows)), key=lambda each: each.rows[0]):
        if piece.rows[0] > last_row:
            groups.append([])
        groups[-1].append(piece)
        last_row = max(last_row, piece.rows[-1])
    return [group[0] if len(group) == 1 else _interleaved(group) for group in groups]


def _interleaved(pieces: Sequence[Piece]) -> Piece:
    rows = np.concatenate([piece.rows for piece in pieces])
    counts = np.concatenate([piece.row_counts for piece in pieces])
    order = np.argsort(rows)

    def in_order(arrays: list[np.ndarray]) -> np.ndarray:
        old_starts, new_starts = (counts.cumsum() - counts)[order], counts[order].cumsum() - counts[order]
        entries = np.concatenate(arrays)
        return entries[np.arange(len(entries)) + np.repeat(old_starts - new_starts, counts[order])]

    return Piece(
        rows[order],
        counts[order],
        lambda: in_order([piece.columns() for piece in pieces]),
        lambda head: in_order([piece.values(head) for piece in pieces]),
    )

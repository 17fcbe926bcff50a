"""A layer's weights and prior, cut to the nodes of each sample and numbered as in the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from attngraph_store.matrices.joined import SparseRows, edge_pattern
from attngraph_store.records.priors import PLAIN_PRIORS
from attngraph_store.support.errors import UsageError

from ...sites import Lines
from ...spool import Spool
from ..passes import Attention, Factors, SpooledPairs
from .layers import LayerPart
from .layout import Layout

_ACROSS = "the model attends from one graph of its batch to another, so they cannot be split"


@dataclass(frozen=True, eq=False)
class Share:
    """One sample's share of one line. `queries` and `keys` are places in the line, in the run's order.

    `rows` and `columns` are their numbers in the run, and `strangers` the keys of other samples. A share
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

    def weights(self, attention: Attention, head: int) -> np.ndarray:
        if not isinstance(attention.weights, Factors):
            return self._on_columns(self._on_rows(attention.weights.read(self.line, head)))
        queries = self._on_rows(attention.weights.queries.read(self.line, head))
        logits = torch.from_numpy(queries) @ torch.from_numpy(attention.weights.keys.read(self.line, head)).T
        is_masked = torch.from_numpy(self._prior_rows(attention, head) == 0)
        weights = logits.masked_fill_(is_masked, -torch.inf).softmax(-1).masked_fill_(is_masked, 0)
        return self._on_columns(weights.numpy())

    def prior(self, attention: Attention, head: int) -> np.ndarray:
        return self._on_columns(self._prior_rows(attention, head))

    def _prior_rows(self, attention: Attention, head: int) -> np.ndarray:
        if isinstance(attention.prior, str):
            return _plain_prior(attention.prior, self.queries, attention.nodes.keys.shape[1])
        return self._on_rows(attention.prior.read(self.line, head))

    def _on_rows(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self.is_line else matrix[self.queries]

    def _on_columns(self, rows: np.ndarray) -> np.ndarray:
        if self.is_line:
            return rows
        if rows[:, self.strangers].any():
            raise UsageError(_ACROSS)
        if len(self.columns) == len(self.keys):
            return rows[:, self.keys]
        summed = np.zeros((len(rows), len(self.columns)), rows.dtype)  # some node is a key twice
        np.add.at(summed.T, self.key_columns, rows[:, self.keys].T)
        return summed

    def plain_kinds(self, attention: Attention) -> set[str]:
        """Of "uniform" and "causal", those that are the prior of every head. One node alone has both."""
        if not self.is_whole or not has_one_prior(attention):
            return set()
        if isinstance(attention.prior, str) and self.is_line and len(self.rows) > 1:
            return {attention.prior}
        prior, places = self.prior(attention, 0), np.arange(len(self.rows))
        plain = {kind: _plain_prior(kind, places, len(places)) for kind in PLAIN_PRIORS}
        return {kind for kind, expected in plain.items() if (abs(prior - expected) <= 1e-5 * expected).all()}

    def as_sparse(self, square: Callable[[int], np.ndarray]) -> SparseRows:
        """`square` gives a head's weights or prior."""
        counts = np.full(len(self.rows), len(self.columns))
        columns = partial(np.tile, self.columns, len(self.rows))
        return SparseRows(self.rows, counts, columns, lambda head: square(head).ravel())


def has_one_prior(attention: Attention) -> bool:
    return isinstance(attention.prior, str) or attention.prior.shape[1] == 1


def _plain_prior(kind: str, queries: np.ndarray, keys: int) -> np.ndarray:
    last_seen = queries[:, None] if kind == "causal" else np.full((len(queries), 1), keys - 1)
    return (np.arange(keys) <= last_seen) / (last_seen + 1).astype(np.float32)


class Cutter:
    """Cuts the calls of one layout into samples. Its first node has the number `start` in the run."""

    def __init__(self, layout: Layout, start: int, spool: Spool) -> None:
        self._layout, self._start, self._spool = layout, start, spool
        self._shares: dict[int, list[Share]] = {}

    def shares(self, lines: Lines) -> list[Share]:
        if id(lines) not in self._shares:
            queries, keys = self._layout.numbers(lines.queries), self._layout.numbers(lines.keys)
            self._shares[id(lines)] = [
                share
                for line in range(len(queries))
                for share in self._of_line(line, queries[line], keys[line])
            ]
        return self._shares[id(lines)]

    def _of_line(self, line: int, queries: np.ndarray, keys: np.ndarray) -> list[Share]:
        layout, shares = self._layout, []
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
            shares.append(
                Share(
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
        return shares

    def on_edges(self, part: LayerPart, nodes: SpooledPairs) -> tuple[SparseRows, SparseRows]:
        """The weights and the prior."""
        layout, (rows, columns) = self._layout, nodes.edges.read()
        asking = layout.numbers(nodes.queries)
        queries, keys = asking[rows], layout.numbers(nodes.keys)[columns]
        kept = (queries >= 0) & (keys >= 0)
        queries, keys = queries[kept], keys[kept]
        if (layout.samples[queries] != layout.samples[keys]).any():
            raise UsageError(_ACROSS)
        weights = np.concatenate([call.attention.weights_on_edges() for call in part.calls]).T[kept]
        counts, *arrays = edge_pattern(queries, keys, weights, len(layout.ids))
        if not all(isinstance(call.attention.prior, str) for call in part.calls):
            stated = np.concatenate([call.attention.prior_on_edges() for call in part.calls]).T[kept]
            arrays[2] = edge_pattern(queries, keys, stated, len(layout.ids))[2]
        arrays[0] = arrays[0] + self._start
        spooled_columns, values, prior = map(self._spool.put, arrays)
        own = np.sort(asking[asking >= 0])
        piece = partial(SparseRows, self._start + own, counts[own], spooled_columns.read)
        return piece(values.read), piece(prior.read)


def in_row_order(pieces: list[SparseRows]) -> list[SparseRows]:
    """Pieces whose rows interleave, as those of windows do, become one."""
    groups: list[list[SparseRows]] = []
    last_row = -1
    for piece in sorted((each for each in pieces if len(each.rows)), key=lambda each: each.rows[0]):
        if piece.rows[0] > last_row:
            groups.append([])
        groups[-1].append(piece)
        last_row = max(last_row, piece.rows[-1])
    return [group[0] if len(group) == 1 else _interleaved(group) for group in groups]


def _interleaved(pieces: Sequence[SparseRows]) -> SparseRows:
    rows = np.concatenate([piece.rows for piece in pieces])
    counts = np.concatenate([piece.row_counts for piece in pieces])
    order = np.argsort(rows)

    def in_order(arrays: list[np.ndarray]) -> np.ndarray:
        old_starts, new_starts = (counts.cumsum() - counts)[order], counts[order].cumsum() - counts[order]
        entries = np.concatenate(arrays)
        return entries[np.arange(len(entries)) + np.repeat(old_starts - new_starts, counts[order])]

    return SparseRows(
        rows[order],
        counts[order],
        lambda: in_order([piece.columns() for piece in pieces]),
        lambda head: in_order([piece.values(head) for piece in pieces]),
    )

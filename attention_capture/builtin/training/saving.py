"""The attention and inputs of a set's graphs, parked on disk batch by batch until the run file is written."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from attngraph_store.hdf5.array_writer import InPieces
from attngraph_store.matrices.joined import Joined, SparseRows, join_pieces
from attngraph_store.matrices.matrix import Matrix
from attngraph_store.matrices.samples import BySample, packed_squares
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior, widest_prior

from ...spool import Spool, Spooled
from ..batches import Batch
from ..models.scopes import Described


class SavedGraphs:
    """The graphs saved so far. A few numbers for each node stay in memory, and none for an edge or pair."""

    def __init__(self, folder: Path | None) -> None:
        self._spool, self._size = Spool(folder), 0
        self._sizes: list[np.ndarray] = []
        self._node_data: dict[str, list[np.ndarray]] = defaultdict(list)
        self._arrays: dict[str, list[Spooled]] = defaultdict(list)
        self._weights: dict[int, list[Spooled]] = defaultdict(list)
        self._patterns: list[tuple[np.ndarray, np.ndarray, Spooled]] = []  # rows, their lengths, and columns
        self._priors: dict[int, list[Prior]] = defaultdict(list)
        self._heads = 0

    def add(self, batch: Batch, node_data: dict[str, np.ndarray], trace: Sequence[Described]) -> None:
        assert batch.graph.edges is not None
        self._sizes.append(batch.graph.sample_sizes)
        for name, column in node_data.items():
            self._node_data[name].append(column)
        arrays = {"edges": (batch.graph.edges.T + self._size).astype(np.int32)}
        for name, values in (("node_features", batch.features), ("positional_encoding", batch.positions)):
            if values is not None:
                arrays[name] = np.where(batch.nodes[:, None] < 0, 0, values.numpy(force=True))
        if batch.edge_features is not None:
            arrays["edge_features"] = batch.edge_features.numpy(force=True)
        for name, array in arrays.items():
            self._arrays[name].append(self._spool.put(array))
        if trace:
            self._add_attention(trace)
        self._size += batch.graph.size

    def _add_attention(self, trace: Sequence[Any]) -> None:
        first = trace[0][0][0]  # all layers and heads have its pattern
        if not isinstance(first, BySample):
            columns = self._spool.put(first.indices.astype(np.int32) + self._size)
            self._patterns.append((self._size + np.arange(first.size), first.row_counts(), columns))
        for layer, (heads, prior) in enumerate(trace):
            if isinstance(first, BySample):
                squares = (
                    head.read(s).rows(slice(None)) for s in range(len(first.encodings)) for head in heads
                )
                self._weights[layer].append(self._spool.put(np.concatenate(list(squares), axis=None)))
            else:
                self._weights[layer].append(self._spool.put(heads[0].values))
            self._priors[layer].append(prior)
            self._heads = len(heads)

    def graph(self, direction: str) -> InputGraph:
        """Its edges are left empty: they are among the `arrays`."""
        node_data = {name: np.concatenate(parts) for name, parts in self._node_data.items()}
        return InputGraph(self._size, np.empty((2, 0), int), direction, node_data, offsets=self._bounds())

    def arrays(self) -> dict[str, InPieces]:
        """The model's inputs, and "edges" as (count, 2)."""
        return {name: _in_pieces(parts) for name, parts in self._arrays.items()}

    def attention(self) -> list[Described]:
        priors = map(widest_prior, self._priors.values())
        return list(zip(map(self._joined, self._weights.values()), priors, strict=True))

    def _joined(self, batches: Sequence[Spooled]) -> list[Matrix]:
        if not self._patterns:
            values = Joined([batch.shape[0] for batch in batches], lambda number, _: batches[number].read())
            return packed_squares(values, self._bounds(), self._heads)
        pieces = [
            SparseRows(rows, counts, columns.read, batch.read)
            for (rows, counts, columns), batch in zip(self._patterns, batches, strict=True)
        ]
        return join_pieces(pieces, self._size, self._heads)

    def _bounds(self) -> np.ndarray:
        return np.append(0, np.cumsum(np.concatenate(self._sizes)))


def _in_pieces(parts: Sequence[Spooled]) -> InPieces:
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return InPieces(shape, parts[0].dtype, lambda: (part.read() for part in parts))

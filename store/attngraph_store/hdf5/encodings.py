"""The heads of a layer to and from their datasets, with each sample in its own encoding."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..matrices.factored import FactoredMatrix, HopBias
from ..matrices.matrix import (
    BLOCK_ENTRIES,
    DenseMatrix,
    Matrix,
    Sliceable,
    SparseMatrix,
    densify,
    on_one_pattern,
)
from ..matrices.samples import BySample, Packed, by_sample, sparse_part
from ..records.input_graph import InputGraph
from ..records.priors import PLAIN_PRIORS
from ..support.progress import track
from .array_writer import ArrayWriter
from .manifest import ENCODINGS, FINITE, Bounds
from .run_file import RunFile

_DENSE, _FACTORED = ("dense",), ("factored", "factored_causal")


def encodings_of(heads: Sequence[Matrix], graph: InputGraph) -> Sequence[str]:
    """That of each sample."""
    first = heads[0]
    if isinstance(first, BySample):
        return first.encodings
    if isinstance(first, FactoredMatrix) and all(isinstance(head, FactoredMatrix) for head in heads):
        return ["factored_causal" if first.is_causal else "factored"]
    return ["sparse" if all(head.is_sparse for head in heads) else "dense"] * graph.samples


def stored_bytes(heads: Sequence[Matrix], graph: InputGraph) -> int:
    """Of the dense and sparse samples, beside which factors are small."""
    dense = (_sizes(encodings_of(heads, graph), _DENSE, graph) ** 2).sum()
    return 4 * len(heads) * int(dense + sum(head.row_counts().sum() for head in sparse_part(heads)[:1]))


def _sizes(encodings: Sequence[str], wanted: Sequence[str], graph: InputGraph) -> np.ndarray:
    """Each sample's number of nodes, or 0 unless it has one of the wanted encodings."""
    return graph.sample_sizes.astype(np.int64) * np.isin(encodings, wanted)


def write_heads(
    heads: Sequence[Matrix], graph: InputGraph, group: str, arrays: ArrayWriter, bounds: Bounds
) -> dict[str, Any]:
    """It returns what the manifest says of them."""
    encodings, count = encodings_of(heads, graph), len(heads)

    def matrices(sizes: np.ndarray) -> Iterator[Any]:
        for sample in track(np.flatnonzero(sizes).tolist(), "saving samples"):
            yield from (head.read(sample) if isinstance(head, BySample) else head for head in heads)

    def pack(name: str, rows: np.ndarray, columns: Any, pieces: Iterator[np.ndarray], bounds: Bounds) -> None:
        total = int((rows * columns).sum())
        shape = (count * total,) if graph.samples > 1 else (count, graph.size, total // graph.size)
        arrays.stream(f"{group}/{name}", shape, np.float32, pieces, bounds)

    if "sparse" in encodings:
        _write_sparse(sparse_part(heads), group, arrays, bounds)
    if (sizes := _sizes(encodings, _DENSE, graph)).any():
        pack("weights", sizes, sizes, (rows for head in matrices(sizes) for rows in _rows(head)), bounds)
    if (sizes := _sizes(encodings, _FACTORED, graph)).any():
        first = next(matrices(sizes))
        pack("queries", sizes, first.keys.shape[1], (head.queries for head in matrices(sizes)), FINITE)
        pack("keys", sizes, first.keys.shape[1], (head.keys for head in matrices(sizes)), FINITE)
        if first.bias is not None:
            arrays.write(f"{group}/hop_bias", first.bias.table.astype(np.float32))
    if len(set(encodings)) == 1:
        return {"heads": count, "encoding": encodings[0]}
    arrays.write(f"{group}/encodings", np.array([ENCODINGS.index(name) for name in encodings], np.uint8))
    return {"heads": count, "encoding": "mixed"}


def _rows(head: Matrix) -> Iterator[np.ndarray]:
    if head.size**2 <= BLOCK_ENTRIES:  # most samples are, and splitting them would take longer than reading
        return iter([head.rows(slice(None))])
    return (densify(block) for _, block in head.blocks())


def _write_sparse(heads: Sequence[Matrix], group: str, arrays: ArrayWriter, bounds: Bounds) -> None:
    indptr, columns, values = on_one_pattern(heads, slice(0, heads[0].size))
    entries = int(indptr[-1])
    spans = [slice(start, start + BLOCK_ENTRIES) for start in range(0, entries, BLOCK_ENTRIES)]
    arrays.write(f"{group}/indptr", indptr.astype(np.int64))
    arrays.stream(f"{group}/indices", (entries,), np.int32, (columns[span] for span in spans))
    pieces = (read(span) for read in values for span in spans)
    arrays.stream(f"{group}/values", (len(heads), entries), np.float32, pieces, bounds)


def read_heads(
    file: RunFile, entry: dict[str, Any], group: str, graph: InputGraph, bounds: Bounds
) -> list[Matrix]:
    count, encodings = entry["heads"], [entry["encoding"]] * graph.samples
    if entry["encoding"] == "mixed":
        codes = file.array(f"{group}/encodings", (graph.samples,), "u", (0, len(ENCODINGS) - 1))[...]
        encodings = [ENCODINGS[code] for code in codes.tolist()]
    elif entry["encoding"] not in ENCODINGS:
        raise file.damaged(f"{group} has the unknown encoding {entry['encoding']!r}")
    rest = _read_sparse(file, group, count, graph.size, bounds) if "sparse" in encodings else []
    if set(encodings) == {"sparse"}:
        return rest
    stored = _StoredSamples(file, group, count, graph, encodings, bounds)
    if graph.samples == 1:
        return [stored.matrix(head, 0) for head in range(count)]
    packed = stored.weights if isinstance(stored.weights, Packed) else None
    return by_sample(graph.sample_bounds, count, stored.matrix, encodings, rest, packed)


def read_hop_bias(file: RunFile, group: str) -> np.ndarray:
    return file.array(f"{group}/hop_bias", (None,), "f", FINITE)[...]


def _read_sparse(file: RunFile, group: str, count: int, size: int, bounds: Bounds) -> list[Matrix]:
    indptr = file.array(f"{group}/indptr", (size + 1,), "i")[...]
    if indptr[0] != 0 or (np.diff(indptr) < 0).any():
        raise file.damaged(f"{group}/indptr does not rise from 0")
    indices = file.array(f"{group}/indices", (indptr[-1],), "i", (0, size - 1))
    values = file.array(f"{group}/values", (count, indptr[-1]), "f", bounds)
    return [SparseMatrix(indptr, indices, values, head) for head in range(count)]


class _StoredSamples:
    """The samples of a layer that are not sparse, as they lie in a file."""

    def __init__(
        self, file: RunFile, group: str, count: int, graph: InputGraph, encodings: list[str], bounds: Bounds
    ) -> None:
        def unpack(name: str, rows: np.ndarray, columns: Any, bounds: Bounds) -> Packed | list[Sliceable]:
            path, total = f"{group}/{name}", int((rows * columns).sum())
            if graph.samples == 1:
                return [file.array(path, (count, graph.size, total // graph.size), "f", bounds)]
            values = file.array(path, (count * total,), "f", bounds)
            return Packed(values, count, rows, np.broadcast_to(columns, len(rows)))

        self._encodings, self._sizes, self._bias = encodings, graph.sample_sizes, None
        self.weights: Packed | list[Sliceable] = []
        if (sizes := _sizes(encodings, _DENSE, graph)).any():
            self.weights = unpack("weights", sizes, sizes, bounds)
        if (sizes := _sizes(encodings, _FACTORED, graph)).any():
            width = max(1, math.prod(file.array(f"{group}/queries").shape) // (count * int(sizes.sum())))
            self._queries, self._keys = (unpack(name, sizes, width, FINITE) for name in ("queries", "keys"))
        if f"{group}/hop_bias" in file and encodings == ["factored"]:
            if graph.edges is None:
                raise file.damaged(f"{group} has a hop bias and no input graph")
            self._bias = HopBias(read_hop_bias(file, group), graph.hops)

    def matrix(self, head: int, sample: int) -> Matrix:
        encoding = self._encodings[sample]
        if encoding == "dense":
            return DenseMatrix(self.weights[sample], head)
        if encoding in PLAIN_PRIORS:
            return PLAIN_PRIORS[encoding](int(self._sizes[sample]))
        is_causal = encoding == "factored_causal"
        return FactoredMatrix(self._queries[sample], self._keys[sample], head, self._bias, is_causal)

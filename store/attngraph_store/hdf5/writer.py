"""Save a record in the layout of docs/format.md."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np
from scipy import sparse

from ..matrices.factored import FactoredMatrix
from ..matrices.matrix import BLOCK_ENTRIES, Matrix, SparseMatrix, densify
from ..records.input_graph import InputGraph
from ..records.schema import FORMAT_NAME, Layer, Record
from ..support.atomic import atomic_file
from ..support.errors import TooLargeError, UsageError
from ..support.resources import require_disk
from .array_writer import ArrayWriter, FirstErrorFile, InPieces, encode_json
from .manifest import past_limits
from .seal import SEAL_BYTES, write_seal


def write_record(
    record: Record,
    path: Path,
    *,
    overwrite: bool = False,
    keep_factored: bool = True,
    edges: InPieces | None = None,
) -> None:
    """Each layer is saved in the encoding that it has, or dense in place of factored if so asked.

    `edges`, as (count, 2) int32, take the place of the graph's own where they are too many for memory.
    """
    if excess := past_limits(record.graph.size, sum(len(layer.heads) for layer in record.layers)):
        raise TooLargeError(f"{path.name} would have {excess}: save fewer samples in one run")
    encodings = [encoding_of(layer.heads) for layer in record.layers]
    if not keep_factored:
        encodings = [encoding.replace("factored", "dense") for encoding in encodings]
    stored = [layer.heads for layer, kind in zip(record.layers, encodings, strict=True) if kind != "factored"]
    entries = sum(len(heads) * int(heads[0].row_counts().sum()) for heads in stored)
    require_disk(4 * entries, path.parent, f"saving {path.name}", "free some space")
    with atomic_file(path, overwrite=overwrite) as raw:
        file = FirstErrorFile(raw)
        try:
            # This libver checksums HDF5's own structures; with no cache, a failed write shows at once.
            with h5py.File(
                file, "w", libver=("v110", "v110"), rdcc_nbytes=0, userblock_size=SEAL_BYTES
            ) as hdf5:
                _write_contents(record, encodings, hdf5, ArrayWriter(hdf5, file), edges)
        finally:
            file.raise_held_error()
        write_seal(raw)


def encoding_of(heads: Sequence[Matrix]) -> str:
    if all(isinstance(head, FactoredMatrix) for head in heads):
        return "factored"
    return "sparse" if all(head.is_sparse for head in heads) else "dense"


def _write_contents(
    record: Record, encodings: list[str], hdf5: h5py.File, arrays: ArrayWriter, edges: InPieces | None
) -> None:
    for name, array in record.arrays.items():
        arrays.write(f"arrays/{name}", array if isinstance(array, InPieces) else array[...])
    graph = _write_graph(record.graph, arrays, edges)
    layers = [
        _write_layer(layer, encodings[i], f"layers/{i}", arrays) for i, layer in enumerate(record.layers)
    ]
    contents = {"provenance": record.provenance, "graph": graph, "layers": layers}
    manifest = encode_json({**contents, "arrays": arrays.entries})
    arrays.write("manifest", manifest)
    hdf5.attrs["format"] = np.bytes_(FORMAT_NAME)
    # A run that needs nothing new stays readable by the first release.
    hdf5.attrs["version"] = np.int64(2 if any("cross" in each or "causal" in each for each in layers) else 1)
    hdf5.attrs["manifest_crc32"] = np.uint32(zlib.crc32(manifest.data))


def _write_graph(graph: InputGraph, arrays: ArrayWriter, edges: InPieces | None) -> dict[str, Any]:
    def write_table(group: str, table: Mapping[str, np.ndarray]) -> dict[str, str]:
        paths = {name: f"graph/{group}/" + quote(name, safe="").replace(".", "%2E") for name in table}
        for name, path in paths.items():
            arrays.write(path, table[name])
        return paths

    if graph.edges is not None:
        arrays.write("graph/edges", edges or graph.edges.T.astype(np.int32))
    if graph.offsets is not None:
        arrays.write("graph/offsets", graph.offsets.astype(np.int64))
    return {
        "nodes": int(graph.size),
        "direction": graph.direction,
        "node_data": write_table("node_data", graph.node_data),
        "edge_data": write_table("edge_data", graph.edge_data),
        "sample_data": write_table("sample_data", graph.sample_data),
    }


def _write_layer(layer: Layer, encoding: str, group: str, arrays: ArrayWriter) -> dict[str, Any]:
    prior: dict[str, Any] = {"kind": layer.prior.kind, "assumed": layer.prior.assumed}
    if layer.prior.hop_bias is not None:
        arrays.write(f"{group}/prior/hop_bias", layer.prior.hop_bias.astype(np.float32))
    if layer.prior.heads:
        prior["encoding"] = encoding_of(layer.prior.heads)
        _write_heads(layer.prior.heads, prior["encoding"], f"{group}/prior", arrays)
    _write_heads(layer.heads, encoding, group, arrays)
    entry = {
        "name": layer.name,
        "stack": layer.stack,
        "sequence": layer.sequence,
        "heads": len(layer.heads),
        "encoding": encoding,
        "prior": prior,
    }
    if layer.is_cross:
        entry["cross"] = True
    first = layer.heads[0]
    if encoding == "factored" and isinstance(first, FactoredMatrix) and first.is_causal:
        entry["causal"] = True
    return entry


def _write_heads(heads: Sequence[Any], encoding: str, group: str, arrays: ArrayWriter) -> None:
    count, size = len(heads), heads[0].size
    if encoding == "dense":
        blocks = (_checked((densify(block) for _, block in head.blocks()), group) for head in heads)
        arrays.stream(f"{group}/weights", (count, size, size), np.float32, blocks, axis=1)
    elif encoding == "sparse":
        heads = _on_one_pattern(heads)
        arrays.write(f"{group}/indptr", heads[0].indptr.astype(np.int64))
        entries = int(heads[0].indptr[-1])
        columns = (
            heads[0].indices[start : start + BLOCK_ENTRIES] for start in range(0, entries, BLOCK_ENTRIES)
        )
        arrays.stream(f"{group}/indices", (entries,), np.int32, [columns], axis=0)
        values = (_checked((block.data for _, block in head.blocks()), group) for head in heads)
        arrays.stream(f"{group}/values", (count, entries), np.float32, values, axis=1)
    else:
        for part in ("queries", "keys"):
            shape = (count, *getattr(heads[0], part).shape)
            arrays.stream(f"{group}/{part}", shape, np.float32, ([getattr(h, part)] for h in heads), axis=1)
        if heads[0].bias is not None:
            arrays.write(f"{group}/hop_bias", heads[0].bias.table.astype(np.float32))


def _checked(pieces: Iterable[np.ndarray], group: str) -> Iterable[np.ndarray]:
    for piece in pieces:
        if piece.size and not (piece.min() >= 0 and np.isfinite(piece.max())):
            raise UsageError(f"{group} holds negative or non-finite weights, so it is not attention")
        yield piece


def _on_one_pattern(heads: Sequence[Matrix]) -> Sequence[Any]:
    """The same heads on the union of their patterns."""
    first = heads[0]
    if isinstance(first, SparseMatrix) and all(
        isinstance(head, SparseMatrix) and head.indices is first.indices for head in heads
    ):
        return heads
    matrices = [head.block(slice(None)) for head in heads]
    union = sparse.csr_array(sum(abs(matrix) for matrix in matrices))
    union.sort_indices()
    values = np.stack([matrix[union.tocoo().coords] if union.nnz else union.data for matrix in matrices])
    return [SparseMatrix(union.indptr, union.indices, values, head) for head in range(len(heads))]

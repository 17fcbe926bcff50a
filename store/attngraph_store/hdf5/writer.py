"""Save runs and results in the layout of docs/reference/format.md."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from ..matrices.samples import by_sample
from ..records.input_graph import InputGraph
from ..records.results import ResultRecord
from ..records.schema import Layer, Record
from ..support.atomic import atomic_file
from ..support.errors import TooLargeError
from ..support.resources import require_disk
from .array_writer import ArrayWriter, FirstErrorFile, InPieces, encode_json
from .encodings import stored_bytes, write_heads
from .manifest import FINITE, FORMAT_NAME, FORMAT_VERSION, WEIGHTS, past_limits
from .seal import SEAL_BYTES, write_seal


def write_record(
    record: Record,
    path: Path,
    *,
    overwrite: bool = False,
    keep_factored: bool = True,
    edges: InPieces | None = None,
) -> None:
    """Each sample of each layer is saved in the encoding that it has, or dense in place of factored if asked.

    `edges`, as (count, 2) int32, take the place of the graph's own where they are too many for memory.
    """
    if excess := past_limits(record.graph.size, sum(len(layer.heads) for layer in record.layers)):
        raise TooLargeError(f"{path.name} would have {excess}: save fewer samples in one run")
    layers = [layer if keep_factored else _unfactored(layer) for layer in record.layers]
    needed = sum(stored_bytes(layer.heads, record.graph) for layer in layers if layer.heads)
    require_disk(needed, path.parent, f"saving {path.name}", "free some space")
    with _new_file(path, overwrite, record.arrays) as (manifest, arrays):
        manifest["provenance"] = record.provenance
        manifest["graph"] = _write_graph(record.graph, arrays, edges)
        manifest["layers"] = [
            _write_layer(layer, record.graph, f"layers/{number}", arrays)
            for number, layer in enumerate(layers)
        ]


def write_results(results: ResultRecord, path: Path, *, overwrite: bool = False) -> None:
    with _new_file(path, overwrite, results.arrays) as (manifest, arrays):
        manifest["results"] = {"kind": results.kind, "run": results.run, "findings": results.findings}
        manifest["graph"], manifest["edge_values"] = _write_graph(results.graph, arrays, None), []
        for number, values in enumerate(results.edge_values):
            group, bounds = f"edge_values/{number}", FINITE if values.is_signed else WEIGHTS
            entry = {"name": values.name, "layer": values.layer, "signed": values.is_signed, "group": group}
            manifest["edge_values"].append(
                entry | write_heads(values.heads, results.graph, group, arrays, bounds)
            )


@contextmanager
def _new_file(
    path: Path, overwrite: bool, extras: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], ArrayWriter]]:
    """A manifest to fill in, and what writes arrays. The file gets its name when the block has ended well."""
    with atomic_file(path, overwrite=overwrite) as raw:
        file = FirstErrorFile(raw)
        try:
            # This libver checksums HDF5's own structures; with no cache, a failed write shows at once.
            with h5py.File(
                file, "w", libver=("v110", "v110"), rdcc_nbytes=0, userblock_size=SEAL_BYTES
            ) as hdf5:
                manifest, arrays = dict[str, Any](), ArrayWriter(hdf5, file)
                for name, array in extras.items():
                    arrays.write(f"arrays/{name}", array if isinstance(array, InPieces) else array[...])
                yield manifest, arrays
                text = encode_json({**manifest, "arrays": arrays.entries})
                arrays.write("manifest", text)
                hdf5.attrs["format"] = np.bytes_(FORMAT_NAME)
                hdf5.attrs["version"] = np.int64(FORMAT_VERSION)
                hdf5.attrs["manifest_crc32"] = np.uint32(zlib.crc32(text.data))
        finally:
            file.raise_held_error()
        write_seal(raw)


def _unfactored(layer: Layer) -> Layer:
    if not layer.heads or layer.heads[0].is_sparse:
        return layer
    bounds = np.array([0, layer.heads[0].size])
    return replace(layer, heads=by_sample(bounds, len(layer.heads), lambda head, _: layer.heads[head]))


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


def _write_layer(layer: Layer, graph: InputGraph, group: str, arrays: ArrayWriter) -> dict[str, Any]:
    prior: dict[str, Any] = {"kind": layer.prior.kind, "assumed": layer.prior.assumed}
    if layer.prior.hop_bias is not None:
        arrays.write(f"{group}/prior/hop_bias", layer.prior.hop_bias.astype(np.float32))
    if stored := layer.prior.heads:
        stored = stored[:1] if all(head is stored[0] for head in stored) else stored
        prior |= write_heads(stored, graph, f"{group}/prior", arrays, WEIGHTS)
    return {
        "name": layer.name,
        "stack": layer.stack,
        "sequence": layer.sequence,
        "cross": layer.is_cross,
        **(write_heads(layer.heads, graph, group, arrays, WEIGHTS) if layer.heads else {"heads": 0}),
        **({"missing_heads": list(layer.missing_heads)} if layer.missing_heads else {}),
        "prior": prior,
    }

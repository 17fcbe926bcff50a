"""An attention graph as a file for other tools."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any
from xml.etree.ElementTree import SubElement

import numpy as np
from scipy import sparse

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.records.input_graph import free_name, side_by_side
from attngraph_store.support.atomic import atomic_file, require_place
from attngraph_store.support.errors import require_choice
from attngraph_store.support.resources import require_disk, require_memory
from attngraph_store.support.text import printable

from ... import lazy_pandas as pd
from ...formats.tables import to_csv
from .keep import FEWER_EDGES
from .networks import Columns, Network, as_igraph, as_networkx


def write_network(build: Callable[[str], Network], size: int, path: StrPath, overwrite: bool) -> float:
    """`build` makes the network of `size` vertices for a form of `EDGE_BYTES`, once the path is checked."""
    path = Path(path)
    require_choice("file type", path.suffix.lower(), _WRITERS)
    write, target, disk_bytes = _WRITERS[path.suffix.lower()]
    require_place(path, overwrite=overwrite)
    if write is _write_npy:
        require_memory(8 * size**2, path.name, "export to .npz, which is sparse")
        require_disk(8 * size**2, path.parent, path.name, "export to .npz, which is sparse")
    kept = build(target)
    require_disk(disk_bytes * kept.bulk * kept.weights.nnz, path.parent, path.name, FEWER_EDGES)
    with atomic_file(path, overwrite=overwrite) as file:
        write(kept, file)
    return kept.mass


def _xml_safe(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value


def _with_xml_safe_nodes(kept: Network) -> Network:
    columns: Columns = {}
    for name, values in kept.node_columns().items():
        if values.dtype.kind not in "biuf":
            values = np.array([printable(str(value)) for value in values], object)
        columns[free_name(printable(name), columns)] = values
    return replace(kept, node_columns=lambda: columns)


def _write_graphml(kept: Network, file: IO[bytes]) -> None:
    import igraph

    network = as_igraph(_with_xml_safe_nodes(kept))
    for name in network.attributes():
        network[name] = _xml_safe(network[name])
    cause: object = "it was cut short"
    try:
        network.write_graphml(file)
    except igraph.InternalError as error:
        cause = error
    # igraph gives no cause for a failed write, and does not notice if it is the last one that fails.
    descriptor = file.fileno()
    os.lseek(descriptor, max(0, os.fstat(descriptor).st_size - 32), os.SEEK_SET)
    if not os.read(descriptor, 32).rstrip().endswith(b"</graphml>"):
        os.write(descriptor, bytes(2**16))  # raises with the cause, if the disk is full
        raise OSError(f"igraph could not write it: {cause}")


def _write_gexf(kept: Network, file: IO[bytes]) -> None:
    from networkx.readwrite.gexf import GEXFWriter

    columns = _with_xml_safe_nodes(kept).node_columns()
    if "label" in columns:  # in GEXF the label is the text drawn on a node
        classes = columns.pop("label")
        columns = side_by_side(columns, {"class_label": classes})
    # networkx takes names such as id, start and viz for GEXF's structure, so it is given numbers for names.
    numbered = {str(number): values for number, values in enumerate(columns.values())}
    network = as_networkx(replace(kept, node_columns=lambda: numbered | {"label": columns["name"]}))
    writer, titles = GEXFWriter(network, prettyprint=True), list(columns)
    for attribute in writer.xml.findall("graph/attributes[@class='node']/attribute"):
        attribute.set("title", titles[int(attribute.get("title"))])
    # GEXF has no attributes for the graph as a whole.
    SubElement(writer.xml.find("meta"), "description").text = json.dumps(kept.description)
    writer.write(file)


def _write_csv(kept: Network, file: IO[bytes]) -> None:
    edges, columns = kept.edges()
    ends = {"source": edges[:, 0], "target": edges[:, 1]}
    if kept.names is not None:
        ends |= {f"{end}_name": kept.names.astype(object)[nodes] for end, nodes in ends.items()}
    file.write(to_csv(pd.DataFrame(ends | columns)).encode())


def _write_npy(kept: Network, file: IO[bytes]) -> None:
    # Given the file itself, NumPy would write past Python and report no cause for a failure.
    np.save(SimpleNamespace(write=file.write), kept.weights.toarray())


def _write_npz(kept: Network, file: IO[bytes]) -> None:
    sparse.save_npz(file, kept.weights)


# suffix: (writer, the form that it builds in memory, bytes on disk for each edge)
_WRITERS: dict[str, tuple[Callable[[Network, IO[bytes]], None], str, int]] = {
    ".graphml": (_write_graphml, "igraph", 220),
    ".gexf": (_write_gexf, "gexf", 270),
    ".csv": (_write_csv, "csv", 60),
    ".npy": (_write_npy, "sparse", 0),
    ".npz": (_write_npz, "sparse", 12),
}

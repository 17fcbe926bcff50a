"""An attention graph as a file for other tools."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import SubElement

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.support.atomic import atomic_file, refuse_existing
from attngraph_store.support.errors import AttngraphError, require_choice
from attngraph_store.support.resources import require_disk, require_memory
from attngraph_store.support.text import printable

from ..formats.tables import to_csv
from .keep import FEWER_EDGES
from .networks import Network, as_igraph, as_networkx


def write_network(build: Callable[[str], Network], size: int, path: StrPath, overwrite: bool) -> float:
    """`build` makes the network of `size` vertices for a form of `EDGE_BYTES`, once the path is checked."""
    path = Path(path)
    require_choice("file type", path.suffix.lower(), _WRITERS)
    write, target, disk_bytes = _WRITERS[path.suffix.lower()]
    if not overwrite:
        refuse_existing(path)
    if write is _write_npy:
        require_memory(8 * size**2, path.name, "export to .npz, which is sparse")
        require_disk(8 * size**2, path.parent, path.name, "export to .npz, which is sparse")
    kept = build(target)
    require_disk(disk_bytes * kept.weights.nnz, path.parent, path.name, FEWER_EDGES)
    with atomic_file(path, overwrite=overwrite) as file:
        write(kept, file)
    return kept.mass


def _xml_safe(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value


def _write_graphml(kept: Network, file: IO[bytes]) -> None:
    import igraph

    network = as_igraph(kept)
    for name in network.attributes():
        network[name] = _xml_safe(network[name])
    for name in network.vs.attributes():
        values = network.vs[name]
        del network.vs[name]
        network.vs[printable(name)] = [_xml_safe(value) for value in values]
    try:
        network.write_graphml(file)
    except igraph.InternalError as error:
        raise AttngraphError(f"cannot write GraphML: {error}") from error


def _write_gexf(kept: Network, file: IO[bytes]) -> None:
    from networkx.readwrite.gexf import GEXFWriter

    network = as_networkx(kept)
    for _, attributes in network.nodes(data=True):
        safe = {printable(name): _xml_safe(value) for name, value in attributes.items()}
        if "label" in safe:  # in GEXF the label is the text drawn on a node
            safe["class_label"] = safe["label"]
        attributes.clear()
        attributes.update(safe, label=safe["name"])
    writer = GEXFWriter(network, prettyprint=True)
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
    np.save(file, kept.weights.toarray())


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

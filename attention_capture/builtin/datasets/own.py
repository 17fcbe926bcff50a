"""A user's own graph as a dataset: from tables, GraphML, an .npz or PyG's `Data`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import networkx
import numpy as np
import pandas as pd
import torch
from scipy import sparse

from attngraph_store.records.input_graph import is_labelled, label_column
from attngraph_store.support.arrays import as_array
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import log
from attngraph_store.support.text import listed
from attngraph_store.user_tables.cells import Cells, read_cells
from attngraph_store.user_tables.choices import TableChoices
from attngraph_store.user_tables.edges import EdgeTable, distinct_edges, read_edges
from attngraph_store.user_tables.labels import describe_labels, labels_of
from attngraph_store.user_tables.nodes import NodeTable

from .dataset import PARTS, Dataset
from .features import LARGEST, features_and_attributes, warn_of_large

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def load_own(path: Path, choices: TableChoices) -> Dataset:
    name = re.sub(r"[^\w.-]+", "_", path.resolve().name if path.is_dir() else path.stem).lstrip(".")
    if path.is_dir():
        nodes = NodeTable.of(read_cells(_table_in(path, "nodes")), choices)
        return _from_tables(
            name, nodes, read_edges(_table_in(path, "edges"), choices, set(nodes.ids).__contains__)
        )
    if not path.exists():
        raise AttngraphError(f"there is no file or folder {path}")
    if path.suffix.lower() == ".graphml":
        if choices.edge_columns is not None:
            raise UsageError("`edge_columns=` does not apply: GraphML names the ends of its edges")
        node_cells, edge_cells = _graphml_tables(path)
        nodes, edges = NodeTable.of(node_cells, choices), EdgeTable(edge_cells, ("source", "target"))
        return _from_tables(name, nodes, edges, nodes_by_key=node_cells.words("id"))
    if path.suffix.lower() != ".npz":
        raise UsageError(
            f"{path} is no dataset: give a folder with nodes.csv and edges.csv, .graphml or .npz"
        )
    choices.refuse_all_but(["unlabelled"], f"{path} holds arrays, not tables")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return _from_arrays(name, dict(arrays), str(path), choices.unlabelled)
    except AttngraphError:
        raise
    except OSError as error:
        raise AttngraphError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, TypeError, EOFError, BadZipFile) as error:
        raise AttngraphError(f"{path} is not an .npz of plain arrays, or is damaged") from error


def _table_in(folder: Path, stem: str) -> Path:
    paths = [folder / f"{stem}{suffix}" for suffix in _TABLE_SUFFIXES]
    return next((path for path in paths if path.exists()), paths[0])


def from_pyg(data: Any, name: str = "graph") -> Dataset:
    """Your own graph, from PyG.

    Args:
        data: A `Data` with `x`, `y` and `edge_index`, and perhaps `train_mask`, `val_mask` and `test_mask`.
            A list called `node_names` or `name` names the nodes.
        name: What run files call it.

    Returns:
        The `Dataset`.
    """
    arrays = {
        key: as_array(value)
        for key, value in data.to_dict().items()
        if isinstance(value, torch.Tensor | np.ndarray | list)
    }
    return _from_arrays(name, arrays, "the Data object")


def _graphml_tables(path: Path) -> tuple[Cells, Cells]:
    try:
        graph = networkx.read_graphml(path, force_multigraph=True)
    except (networkx.NetworkXError, ParseError, ValueError, KeyError) as error:
        raise AttngraphError(f"{path} cannot be read as GraphML: {error}") from error
    nodes = {node: graph.graph["node_default"] | attributes for node, attributes in graph.nodes(data=True)}
    # igraph makes up the ids, and keeps the user's in an attribute.
    named = list(nodes) == [f"n{n}" for n in range(len(nodes))] and all("name" in a for a in nodes.values())
    ids = {node: str(attributes.pop("name")) if named else node for node, attributes in nodes.items()}
    edges = graph.to_directed().edges(data=True)

    def table(rows: list[dict[str, Any]], word: str, *columns: str) -> Cells:
        text = [{key: "" if value != value else str(value) for key, value in row.items()} for row in rows]
        frame = pd.DataFrame(
            text, index=range(1, len(rows) + 1), columns=None if rows else columns, dtype=object
        )
        return Cells(str(path), frame.fillna(""), word)

    return (
        table([attributes | {"id": ids[node]} for node, attributes in nodes.items()], "node", "id"),
        table(
            [
                {k: a[k] for k in a.keys() - {"id"}} | {"source": ids[u], "target": ids[v]}
                for u, v, a in edges
            ],
            "edge",
            "source",
            "target",
        ),
    )


def _from_tables(
    name: str, nodes: NodeTable, edges: EdgeTable, nodes_by_key: np.ndarray | None = None
) -> Dataset:
    """`nodes_by_key` is what the edges call the nodes, if that may be other than their ids."""
    cells = nodes.cells
    if nodes.label is None:
        raise AttngraphError(
            f"{cells.source} has no column that is clearly the label, such as 'label': name one of "
            f"{cells.header} with `label_column=`"
        )
    columns = nodes.columns()
    nodes.require_distinct()
    keys = nodes.ids if nodes_by_key is None else nodes_by_key
    pairs, edge_data = edges.among(keys, cells.source, nodes.choices.decimal)
    nodes.refuse_totals(pairs)
    labels, splits = columns.pop("label"), columns.pop("split")[None] if "split" in columns else None
    log.info("%s: the label is the column %r, with %s", name, nodes.label, describe_labels(labels))
    mask_names = [cells.find(f"{part}mask") for part in PARTS]
    if splits is None and any(mask_names):
        masks = [None if mask is None else nodes.attribute(mask) for mask in mask_names]
        splits = _splits(masks, len(labels), by_column=False, source=cells.source)
    others = [other for other in nodes.others if other not in mask_names]
    features, attributes = features_and_attributes(nodes, others, labels)
    log.info("%s: features are %s", name, listed([*features]) or "none, so each node gets its own embedding")
    if unused := [*attributes, *edge_data]:
        log.info("%s: kept as attributes, but not used in training: %s", name, listed(unused))
    matrix = np.column_stack(list(features.values())) if features else None
    return _dataset(name, matrix, labels, pairs, splits, columns | nodes.renamed(attributes), edge_data)


def _from_arrays(
    name: str, arrays: Mapping[str, np.ndarray], source: str, unlabelled: Sequence[str] | None = None
) -> Dataset:
    def first(*keys: str) -> np.ndarray | None:
        return next((arrays[key] for key in keys if key in arrays), None)

    labels, pairs = first("node_labels", "y", "labels"), first("edge_index", "edges")
    if labels is None or pairs is None:
        raise AttngraphError(
            f"{source} needs y or node_labels, and edge_index or edges, and has: "
            f"{', '.join(arrays) or 'nothing'}"
        )
    labels, by_row = labels[:, 0] if labels.shape[1:] == (1,) else labels, "edge_index" not in arrays
    pairs = pairs.T if by_row else pairs
    if labels.ndim != 1 or pairs.shape[:-1] != (2,) or pairs.dtype.kind not in "iu":
        raise AttngraphError(
            f"{source} needs one label a node, and whole numbers in edge_index (2, count) or edges (count, 2)"
        )
    if by_row and _is_undirected(name, pairs):
        log.info("%s: no edge is listed both ways, so `edges` is read as undirected; edge_index is not", name)
        pairs = np.concatenate([pairs, pairs[::-1]], axis=1)
    masks, splits = [first(f"{part}_masks", f"{part}_mask") for part in PARTS], None
    if any(mask is not None for mask in masks):
        splits = _splits(masks, len(labels), by_column="train_mask" in arrays, source=source)
    names = first("node_names", "name")
    node_data = {} if names is None else {"name": names.astype(str).astype(object)}
    features = first("node_features", "x", "features")
    labels = _labels_of_array(labels, unlabelled, source)
    log.info("%s: %s", name, describe_labels(labels))
    return _dataset(name, features, labels, distinct_edges(pairs, {})[0], splits, node_data, {})


def _is_undirected(name: str, pairs: np.ndarray) -> bool:
    """Platonov et al. list each undirected edge once, and name their other files *_directed."""
    return not re.search("(?<!un)(?<!un[_-])directed", name.lower()) and not _has_both_ways(pairs)


def _has_both_ways(pairs: np.ndarray) -> bool:
    return np.unique(np.sort(pairs, axis=0), axis=1).shape != np.unique(pairs, axis=1).shape


def _labels_of_array(labels: np.ndarray, unlabelled: Sequence[str] | None, source: str) -> np.ndarray:
    """In arrays any negative number means no label, as torch's -100 does, unless they are -1 and +1."""
    labels = label_column(labels)
    values = set() if labels.dtype == object else set(labels[labels == labels].tolist())
    if unlabelled is None and values != {-1, 1}:
        if values == {-1, 0, 1}:
            log.warning(
                "%s: the label -1 is read as no label; if it is a class, number the classes from 0", source
            )
        return labels
    words = ["" if label != label else str(label) for label in labels.tolist()]
    return labels_of(np.array(words, object), unlabelled, source)


def _splits(masks: list[Any], size: int, *, by_column: bool, source: str) -> np.ndarray:
    train, val, test = masks
    if val is None and train is not None:
        masks = [train, np.zeros(train.shape, bool), test]
    rows: list[Any] = [
        None if mask is None else np.atleast_2d(mask.T if by_column else mask) for mask in masks
    ]
    if any(row is None or row.shape[1] != size or not np.isin(row, (0, 1)).all() for row in rows):
        raise AttngraphError(
            f"{source} needs true/false masks of {size} nodes for train, test and perhaps val, or none"
        )
    chosen = np.stack(np.broadcast_arrays(*rows)).astype(bool)
    if (chosen.sum(axis=0) > 1).any():
        raise AttngraphError(f"{source} puts a node in more than one of train, val and test")
    return np.select(list(chosen), PARTS, "").astype(object)


def _dataset(
    name: str,
    features: np.ndarray | None,
    labels: np.ndarray,
    edges: np.ndarray,
    splits: np.ndarray | None,
    node_data: dict[str, np.ndarray],
    edge_data: dict[str, np.ndarray],
) -> Dataset:
    labelled, codes = is_labelled(labels), np.full(len(labels), -1)
    classes, codes[labelled] = np.unique(labels[labelled], return_inverse=True)
    if not 2 <= len(classes) <= max(2, labelled.sum() / 2):
        found = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
        raise AttngraphError(
            f"{name} has {found} on {labelled.sum()} labelled nodes: training needs two or more classes that "
            "nodes share. In a table, `label_column=` names their column"
        )
    if features is not None and (features.shape[:-1] != labels.shape or not (abs(features) < LARGEST).all()):
        raise AttngraphError(f"{name} needs a row of finite features for each of its {len(labels)} nodes")
    if splits is not None:
        sizes = ", ".join(f"{np.count_nonzero(splits[0][labelled] == part)} {part}" for part in PARTS)
        log.info("%s: the split has %s", name, sizes)
    loops = np.count_nonzero(edges[0] == edges[1])
    if edges.shape[1] > loops and not _has_both_ways(edges):
        log.info('%s: no edge is listed both ways, so it is undirected only with `direction="both"`', name)
    if features is not None:
        warn_of_large(name, features)
    matrix = sparse.eye_array(len(labels)) if features is None else features
    classes = classes.astype(np.int64) if classes.dtype.kind in "bu" else classes
    return Dataset(
        name,
        matrix,
        codes,
        edges,
        class_names=classes,
        splits=splits,
        node_data=node_data,
        edge_data=edge_data,
    )

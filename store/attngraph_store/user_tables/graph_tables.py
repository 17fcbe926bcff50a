"""A user's graph, from a table of nodes and a table of edges."""

import re

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from ..support.progress import log
from .cells import MISSING, Cells

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys((*MISSING, "none"), ""),
}
_ROW_NUMBERS = ("", "unnamed:0")  # what R and pandas call their index
_IDS = ("id", "nodeid", "node", "name", "token", *_ROW_NUMBERS)
_ENDS = (("source", "target"), ("src", "dst"), ("from", "to"), ("node1", "node2"), ("sourceid", "targetid"))


def node_columns(nodes: Cells) -> dict[str, np.ndarray]:
    """`name` holds the ids as typed. `label` and `split` are there if the table has them, then the rest."""
    ids = nodes.need(*_IDS)
    label, split = nodes.find("label", "class", "y"), nodes.find("split")
    if not len(nodes.text):
        raise AttngraphError(f"{nodes.source} lists no node")
    columns = {"name": nodes.words(ids)}
    nodes.refuse(columns["name"] == "", ids, "is empty")
    if label is not None:
        columns["label"] = _labels(nodes, label)
    if split is not None:
        parts = pd.Series(nodes.words(split)).str.lower().map(_PARTS)
        nodes.refuse(parts.isna().to_numpy(), split, "is not train, val, test or empty")
        columns["split"] = parts.to_numpy(object)
    for name in nodes.text:
        if name not in (ids, label, split, nodes.find(*_ROW_NUMBERS)):
            is_name = name == nodes.find("name")
            columns["display_name" if is_name else name] = nodes.words(name) if is_name else nodes.typed(name)
    return columns


def require_distinct(nodes: Cells, ids: np.ndarray) -> None:
    nodes.refuse(_composed(ids).duplicated(), nodes.need(*_IDS), "comes twice")


def refuse_totals(nodes: Cells, ids: np.ndarray, pairs: np.ndarray) -> None:
    """A spreadsheet's last row of sums would pass for an isolated node."""
    last = len(ids) - 1
    if re.fullmatch(r"(grand )?totals?:?|sum:?", ids[last].lower()) and last not in pairs:
        cause = "looks like a row of totals: remove it, or move it up if it is a node"
        nodes.refuse(np.arange(len(ids)) == last, nodes.need(*_IDS), cause)


def _composed(ids: np.ndarray) -> pd.Index:
    """Programs differ in whether an accent is part of its letter or follows it, and both look the same."""
    return pd.Index(ids, dtype=object).str.normalize("NFC")


def _labels(nodes: Cells, name: str) -> np.ndarray:
    """Whole numbers with -1 for unlabelled, or else text as typed."""
    words = pd.Series(nodes.words(name), dtype=object)
    missing = words.str.lower().isin(MISSING) | words.str.fullmatch(r"-1([.,]0+)?")
    if words[~missing].str.fullmatch(r"(0|[1-9][0-9]{0,14})([.,]0+)?").all():
        return words.mask(missing, "-1").str.replace(r"[.,].*", "", regex=True).to_numpy().astype(np.int64)
    for word in words[missing & (words != "")].unique():
        log.warning("%s: the label %r is taken as a class; leave a label empty for none", nodes.source, word)
    return words.to_numpy(object)


def edge_columns(edges: Cells, ids: np.ndarray, listed_in: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """(2, count) places in `ids`, and the edges' other columns. `listed_in` tells where the ids come from."""
    named = next((pair for pair in _ENDS if all(edges.find(end) for end in pair)), _ENDS[0])
    ends = [edges.need(end) for end in named]
    pairs = np.array([_composed(ids).get_indexer(_composed(edges.words(end))) for end in ends])
    first_wrong = np.cumsum((pairs < 0).any(axis=0)) == 1
    for end, places in zip(ends, pairs, strict=True):
        edges.refuse(first_wrong & (places < 0), end, f"is not a node of {listed_in}")
    others = {
        name: edges.typed(name) for name in edges.text if name not in (*ends, edges.find(*_ROW_NUMBERS))
    }
    if (kind := edges.find("type")) is not None:  # Gephi's
        both_ways = np.flatnonzero([word.lower() == "undirected" for word in edges.words(kind)])
        pairs = np.concatenate([pairs, pairs[::-1, both_ways]], axis=1)
        others = {name: np.concatenate([column, column[both_ways]]) for name, column in others.items()}
    return distinct_edges(pairs, others)


def distinct_edges(
    pairs: np.ndarray, attributes: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sorted, and each edge once with the attributes of its first mention."""
    pairs, first = np.unique(pairs.astype(np.int64), axis=1, return_index=True)
    return pairs, {name: column[first] for name, column in attributes.items()}

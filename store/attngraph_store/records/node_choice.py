"""The nodes that a user means, whether they are given by index, by mask or by name."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from ..support.errors import UsageError, require_index
from ..support.progress import log

NodeChoice: TypeAlias = int | str | Iterable[int] | Iterable[bool] | Iterable[str] | np.ndarray


def chosen_nodes(nodes: NodeChoice, names: np.ndarray, *, keep_order: bool = False) -> np.ndarray:
    """The indices of the nodes that are meant: rising and each once, or as given if `keep_order` is set.

    `names` has the name of every node. A name that several nodes share, as tokens do, means all of them.

    >>> names = np.array(["the", "cat", "the"])
    >>> [chosen_nodes(nodes, names).tolist() for nodes in ([2, 1], [False, False, True], "the")]
    [[1, 2], [2], [0, 2]]
    """
    items = _as_list(nodes)
    if items and all(isinstance(item, bool) for item in items):
        _require_node_order(nodes, len(names))
        indices = _from_mask(items, len(names))
    elif items and all(isinstance(item, str) for item in items):
        indices = _from_names(items, names)
    else:
        indices = _from_numbers(items, len(names))
    return indices if keep_order else np.unique(indices)


def _as_list(nodes: Any) -> list[Any]:
    if hasattr(nodes, "tolist"):  # NumPy, pandas and torch
        nodes = nodes.tolist()
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        return [nodes]
    return [item.tolist() if hasattr(item, "tolist") else item for item in nodes]


def _require_node_order(mask: Any, size: int) -> None:
    """A column of a sorted table could be meant by position or by its index, and the two differ."""
    if not hasattr(mask, "sort_index"):
        return
    labels = mask.index.tolist()
    if set(labels) == set(range(size)) and labels != sorted(labels):
        raise UsageError(
            "this mask is a column whose index is not in node order: pass mask.sort_index(), "
            "or mask.to_numpy() if its rows are in node order"
        )


def _from_mask(marks: list[bool], size: int) -> np.ndarray:
    if len(marks) != size:
        raise UsageError(f"a mask needs true or false for each of the {size} nodes, and has {len(marks)}")
    return np.flatnonzero(marks)


def _from_names(wanted: list[str], names: np.ndarray) -> np.ndarray:
    places: dict[str, list[int]] = {}
    for index, name in enumerate(names.tolist()):
        places.setdefault(name, []).append(index)
    for name in wanted:
        if name not in places:
            examples = ", ".join(map(repr, list(places)[:3]))
            raise UsageError(f"no node is named {name!r}: their names are like {examples}")
    return np.array([index for name in wanted for index in places[name]])


def _from_numbers(numbers: list[Any], size: int) -> np.ndarray:
    for number in numbers:
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise UsageError(
                "give nodes as indices, as a true/false mask or as names, in one flat list of one kind; "
                f"{number!r:.40} does not fit"
            )
    indices = np.array([require_index("node", number, size) for number in numbers], int)
    if len(indices) == size > 2 and indices.max() <= 1:
        log.warning("these zeros and ones are read as indices: for a mask, give true and false")
    return indices

"""Which columns of a user's table of nodes are features."""

from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from attngraph_store.records.input_graph import is_labelled
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log
from attngraph_store.user_tables.labels import LABELS
from attngraph_store.user_tables.nodes import NodeTable
from attngraph_store.user_tables.values import numbers, vectors

LARGEST = float(np.finfo(np.float32).max)
_USUAL_SIZE = 5  # of a column's root mean square; a standardised one has 1
_IF_NO_FEATURE = "if it is no feature, name those that are with `feature_columns=`"

Columns = dict[str, np.ndarray]


def features_and_attributes(
    nodes: NodeTable, names: list[str], labels: np.ndarray
) -> tuple[Columns, Columns]:
    """The columns `names`, sorted into those that are trained on and those that are only carried along."""
    stated = _stated_features(nodes, names)
    features, attributes = {}, {}
    for name in names:
        if stated is None:
            values = vectors(nodes.cells, name)
            values = nodes.attribute(name, _IF_NO_FEATURE) if values is None else values
            is_feature = values.dtype != object and not _is_second_label(nodes, name, values, labels)
        else:
            is_feature = name in stated
            values = _as_feature(nodes, name) if is_feature else nodes.attribute(name)
        if not is_feature:
            attributes[name] = values
            continue
        unfit = np.asarray(~(abs(values) < LARGEST).reshape(len(values), -1).all(axis=1))
        cause = "is missing or too large, and a feature needs a number"
        nodes.cells.refuse(unfit, name, f"{cause}; {_IF_NO_FEATURE}" if stated is None else cause)
        if _encodes(values, labels):
            log.warning(
                "%s: the feature %r gives the label away; %s", nodes.cells.source, name, _IF_NO_FEATURE
            )
        features[name] = values
    return features, attributes


def warn_of_large(name: str, features: np.ndarray) -> None:
    """Raw counts give logits so large that attention follows them, and not what is learned."""
    squares = np.einsum("ij,ij->j", features, features, dtype=float, casting="unsafe")  # it makes no copy
    size = np.sqrt(squares.max(initial=0) / len(features))
    if size > _USUAL_SIZE:
        log.warning(
            "%s: a feature has values of about %.3g. Features are used as they are, and large ones "
            "saturate attention: standardise them first",
            name,
            size,
        )


def _stated_features(nodes: NodeTable, names: list[str]) -> set[str] | None:
    if nodes.choices.feature_columns is None:
        return None
    stated = set()
    for pattern in nodes.choices.feature_columns:
        found = [name for name in names if "*" in pattern and fnmatchcase(name, pattern)]
        stated.update(found or [nodes.cells.chosen(pattern)])
    if taken := stated - set(names):
        raise UsageError(f"{min(taken)!r} is the id, the label or the split, so it cannot be a feature")
    return stated


def _as_feature(nodes: NodeTable, name: str) -> np.ndarray:
    values = vectors(nodes.cells, name)
    values = nodes.attribute(name, "it is named as a feature") if values is None else values
    return numbers(nodes.cells, name, nodes.choices.decimal) if values.dtype == object else values


def _is_second_label(nodes: NodeTable, name: str, values: np.ndarray, labels: np.ndarray) -> bool:
    """A column that is named like a label, beside the one that was taken, would leak it into the features."""
    cells = nodes.cells
    if name not in [cells.find(word) for word in LABELS]:
        return False
    is_y, has_x = name == cells.find("y"), cells.find("x") is not None
    is_whole = bool((values[values == values] % 1 == 0).all())
    if _encodes(values, labels) or (is_whole and (name == cells.find("label") or (is_y and not has_x))):
        log.warning(
            "%s: %r looks like a second label, so it is no feature; "
            "`label_column=` and `feature_columns=` settle it",
            cells.source,
            name,
        )
        return values.ndim == 1
    if not (is_y and has_x):  # else it is a coordinate
        log.warning(
            "%s: %r is named like a label, and is used as a feature; %s", cells.source, name, _IF_NO_FEATURE
        )
    return False


def _encodes(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class has one value, which no other has."""
    if values.ndim > 1:
        return False
    known = is_labelled(labels)
    codes, distinct = pd.factorize(values[known], use_na_sentinel=False)
    return len(distinct) > 1 and np.array_equal(codes, pd.factorize(labels[known])[0])

"""Which column holds the classes, and which of its values mean that a node has none."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..records.input_graph import is_labelled
from ..support.progress import log
from ..support.text import listed
from .cells import Cells
from .values import MISSING, error_cells, whole_number_in

LABELS = ("label", "class", "y")
_LIKE_LABELS = ("category", "target", "group", "community", "cluster", "type", "kind", "labels", "classes")


def find_label(nodes: Cells, stated: str | None) -> str | None:
    """Beside an `x`, a `y` may be a coordinate. It is not taken if anything else suggests that."""
    if stated is not None:
        return nodes.chosen(stated)
    label = nodes.find(*LABELS)
    if label is None or label != nodes.find("y") or nodes.find("x") is None:
        return label
    has_fractions = pd.Series(nodes.words(label), dtype=object).str.fullmatch(r".*[.,]\d*[1-9].*").any()
    is_coordinate = has_fractions or nodes.find(*_LIKE_LABELS) is not None
    verdict = "it is not taken as the label" if is_coordinate else "yet it is taken as the label"
    log.warning("%s: y may be a coordinate, like x; %s. `label_column=` settles it", nodes.source, verdict)
    return None if is_coordinate else label


def read_labels(nodes: Cells, name: str, unlabelled: Sequence[str] | None) -> np.ndarray:
    words = nodes.words(name).copy()
    words[error_cells(nodes, name, "it is read as no label")] = ""
    return labels_of(words, unlabelled, nodes.source)


def labels_of(words: np.ndarray, unlabelled: Sequence[str] | None, source: str) -> np.ndarray:
    """Whole numbers from 0 with -1 for unlabelled, or else text as typed with "" for unlabelled."""
    places, distinct = pd.factorize(words)
    meaning = {word: _meaning(word) for word in distinct}
    if unlabelled is None:
        none = _usually_unlabelled(meaning, source)
    else:
        none = {_meaning(word) for word in unlabelled}
        if absent := [word for word in unlabelled if _meaning(word) not in meaning.values()]:
            log.warning("%s: no node has the label %r that `unlabelled=` names", source, absent[0])
    classes = {word: value for word, value in meaning.items() if word and value not in none}
    if all(isinstance(value, int) and 0 <= value < 10**15 for value in classes.values()):
        return np.array([classes.get(word, -1) for word in distinct], np.int64)[places]
    spelling = {value: word for word, value in reversed(classes.items())}  # 1 and 1.0 are one class
    _warn_of_lookalikes(list(spelling.values())[::-1], source)
    return np.array([spelling[classes[word]] if word in classes else "" for word in distinct], object)[places]


def describe_labels(labels: np.ndarray) -> str:
    """The classes with their counts, and how many nodes have none."""
    classes, counts = np.unique(labels[is_labelled(labels)], return_counts=True)
    each = listed([f"{name} ({count})" for name, count in zip(classes.tolist(), counts, strict=True)])
    return f"classes {each or 'none'}; {len(labels) - counts.sum()} of {len(labels)} nodes are unlabelled"


def _meaning(word: str) -> int | str:
    number = whole_number_in(word)
    return word if number is None else number


def _usually_unlabelled(meaning: dict[str, int | str], source: str) -> set[int | str]:
    """Among whole numbers from 0, that is -1 and the likes of NA. Elsewhere they may be classes."""
    blanks = {value for word, value in meaning.items() if word.lower() in MISSING}
    values = set(meaning.values()) - blanks
    if not all(isinstance(value, int) for value in values):
        for word in sorted(word for word, value in meaning.items() if word and value in {*blanks, -1}):
            log.warning(
                "%s: the label %r is taken as a class; if it is none, pass `unlabelled=`", source, word
            )
        return set()
    if any(isinstance(value, int) and value < -1 for value in values):
        log.warning("%s: negative labels are taken as classes; `unlabelled=` names any that is none", source)
        return blanks
    if -1 not in values or values == {-1, 1}:
        return blanks
    level = logging.WARNING if values == {-1, 0, 1} or blanks else logging.INFO
    log.log(level, '%s: the label -1 is read as no label; if it is a class, pass `unlabelled=""`', source)
    return {*blanks, -1}


def _warn_of_lookalikes(classes: Sequence[str], source: str) -> None:
    alike: dict[str, list[str]] = {}
    for name in classes:
        letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        alike.setdefault(re.sub(r"\.(?!\d)|\s|\u200b", "", letters.casefold()), []).append(name)
    if groups := [" and ".join(map(ascii, names)) for names in alike.values() if len(names) > 1]:
        log.warning(
            "%s: classes are kept apart that differ only by case, accents, spaces or a full stop: %s",
            source,
            listed(groups),
        )

"""Finding a node by its id, which another program may have written another way."""

from collections import Counter

import numpy as np
import pandas as pd

from .values import may_be_thousands, whole_number_in

ROW_NUMBERS = ("", "unnamed:0")  # what R and pandas call their index


def composed(ids: np.ndarray) -> pd.Index:
    """Programs differ in whether an accent is part of its letter or follows it, and both look the same."""
    return pd.Index(ids, dtype=object).str.normalize("NFC")


def places_of(words: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Where each word is among the distinct `ids`, or -1. Without an exact match, 7.0 is the same as 7."""
    codes, distinct = pd.factorize(words)
    places = composed(ids).get_indexer(composed(distinct))
    if (places < 0).any():
        numbers = [whole_number_in(word) for word in ids]
        counts = Counter(numbers)
        place_of = {n: place for place, n in enumerate(numbers) if n is not None and counts[n] == 1}
        for missed in np.flatnonzero(places < 0):
            word, number = distinct[missed], whole_number_in(distinct[missed])
            if number is not None and not (may_be_thousands(word) and 1000 * number in counts):
                places[missed] = place_of.get(number, -1)
    return places[codes]


def places_by_name(words: np.ndarray, names: np.ndarray) -> np.ndarray:
    """As `places_of`, where names may repeat, as tokens and atoms do. Such a name finds no node."""
    single = np.flatnonzero(~composed(names).duplicated(keep=False))
    return np.append(single, -1)[places_of(words, names[single])]


def indices_in(words: np.ndarray, size: int) -> np.ndarray:
    """Each word as a number from 0 and below `size`, or -1."""

    def index_in(word: str) -> int:
        number = int(word) if word.isascii() and word.isdigit() and len(word) < 20 else whole_number_in(word)
        return -1 if number is None or not 0 <= number < size or may_be_thousands(word) else number

    codes, distinct = pd.factorize(words)
    return np.array([index_in(word) for word in distinct], int)[codes]

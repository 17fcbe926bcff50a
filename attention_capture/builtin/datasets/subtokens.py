"""Names as sub-tokens, the targets of ogbg-code2. A name is written with spaces between them: "get item"."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

PLACES = 5  # the first sub-tokens, which are predicted
UNKNOWN, END = "__UNK__", "__EOS__"
_KNOWN_SUBTOKENS = 5000


@dataclass(frozen=True)
class Names:
    """The names to predict. `vocabulary` has the commonest sub-tokens in training, `UNKNOWN` and `END`."""

    texts: np.ndarray
    vocabulary: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str], is_training: np.ndarray) -> "Names":
        names = np.array(texts, object)
        counts = Counter(subtoken for name in names[is_training] for subtoken in name.split())
        commonest = [subtoken for subtoken, _ in counts.most_common(_KNOWN_SUBTOKENS)]
        return cls(names, np.array([*commonest, UNKNOWN, END], object))

    def encoded(self) -> np.ndarray:
        """(graphs, PLACES) numbers in the vocabulary. `END` fills up a short name."""
        numbers = {subtoken: number for number, subtoken in enumerate(self.vocabulary)}
        encoded = np.full((len(self.texts), PLACES), numbers[END], np.int32)
        for row, name in zip(encoded, self.texts, strict=True):
            for place, subtoken in enumerate(name.split()[:PLACES]):
                row[place] = numbers.get(subtoken, numbers[UNKNOWN])
        return encoded

    def constant_guess(self, training: np.ndarray) -> str:
        """As many of the commonest sub-tokens as score best on the training set, if always guessed."""
        guesses = [" ".join(self.vocabulary[:-2][:count]) for count in range(1, PLACES + 1)]
        names = self.texts[training]
        return max(guesses, key=lambda guess: f1_of([guess] * len(names), names))


def deciding(numbers: np.ndarray, size: int) -> np.ndarray:
    """True at each place up to and with the first `END`, for a vocabulary of this size."""
    is_end = numbers == size - 1
    ends_before = np.cumsum(is_end, axis=1) - is_end
    return ends_before == 0


def decoded(numbers: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    subtokens = (takewhile(lambda subtoken: subtoken != END, row) for row in vocabulary[numbers])
    return np.array([" ".join(name) for name in subtokens], object)


def f1_of(predictions: Iterable[str], names: Iterable[str]) -> float:
    """The mean over names of the F1 between the sets of predicted and true sub-tokens."""
    pairs = ((set(one.split()), set(other.split())) for one, other in zip(predictions, names, strict=True))
    return float(np.mean([2 * len(one & other) / max(1, len(one) + len(other)) for one, other in pairs]))

"""Prompts with a known answer. A counterpart has as many tokens, and lacks what the answer rests on."""

import random
from dataclasses import dataclass

_START = "<|endoftext|>"
_NAMES = (
    "Mary John Tom James Dan Anna Paul Sarah Mark Laura David Emily Kevin Rachel Brian Lisa Steve Amy Scott "
    "Kate Adam Jane Eric Susan"
)
_WORDS = (
    "apple river stone cloud tiger piano glass horse candle garden rocket button forest silver ladder ocean"
)
_NOUNS = "key door car book pilot farmer doctor teacher window lamp river soldier"
_EVENTS = "war siege reign feud famine dynasty voyage rivalry"
_TEMPLATES = (
    "When {0} and {1} went to the {place}, {2} gave a {thing} to",
    "Then, {0} and {1} went to the {place}. {2} gave a {thing} to",
    "After {0} and {1} went to the {place}, {2} gave a {thing} to",
    "While {0} and {1} were working at the {place}, {2} gave a {thing} to",
)


@dataclass(frozen=True)
class Pair:
    """The score is the mean logit of the `right` tokens less that of the `wrong` ones."""

    text: str
    counterpart: str
    right: list[str]
    wrong: list[str]


def indirect_object(count):
    """Four templates, each with the names in both orders. The counterpart has three other names."""
    rng = random.Random(0)
    for number in range(count):
        receiver, giver, *others = rng.sample(_NAMES.split(), 5)
        words = {
            "place": rng.choice(["store", "park", "school", "office", "station", "garden"]),
            "thing": rng.choice(["drink", "book", "ring", "bone", "snack", "kiss"]),
        }
        template = _TEMPLATES[number % 4]
        names = (receiver, giver, giver) if number // 4 % 2 else (giver, receiver, giver)
        texts = template.format(*names, **words), template.format(*others, **words)
        yield Pair(*texts, [f" {receiver}"], [f" {giver}"])


def induction(count):
    rng = random.Random(0)
    for _ in range(count):
        words = [f" {word}" for word in rng.sample(_WORDS.split(), 12)]
        first, other = words[:6], words[6:]
        yield Pair(
            "".join([_START, *first, *first[:5]]), "".join([_START, *other, *first[:5]]), first[5:], other[5:]
        )


def agreement(count):
    rng = random.Random(0)
    for _ in range(count):
        subject, other = rng.sample(_NOUNS.split(), 2)
        texts = (
            f"Yesterday I heard that the {noun} near the old {other}" for noun in (f"{subject}s", subject)
        )
        yield Pair(*texts, [" are", " were"], [" is", " was"])


def greater_than(count):
    rng = random.Random(0)
    for _ in range(count):
        event, year = rng.choice(_EVENTS.split()), rng.randrange(31, 49)
        texts = (f"The {event} lasted from the year 17{each} to the year 17" for each in (year, "01"))
        yield Pair(
            *texts, [str(year + step) for step in range(1, 20)], [str(year - step) for step in range(20)]
        )


def pronoun(count):
    rng = random.Random(0)
    for _ in range(count):
        names = (
            rng.choice(["Mary", "Anna", "Sarah", "Laura", "Emily"]),
            rng.choice(["John", "Tom", "Paul", "Mark"]),
        )
        trait = rng.choice(["great", "good", "kind", "loyal"])
        yield Pair(*(f"So {name} is a really {trait} friend, isn't" for name in names), [" she"], [" he"])


def answer_weights(pairs, tokenizer):
    """(pairs, vocabulary): each score is the product of its row with the last token's logits."""
    import torch

    weights = torch.zeros(len(pairs), len(tokenizer))
    for row, pair in zip(weights, pairs, strict=True):
        for words, sign in ((pair.right, 1), (pair.wrong, -1)):
            for word in words:
                [token] = tokenizer.encode(word)
                row[token] = sign / len(words)
    return weights

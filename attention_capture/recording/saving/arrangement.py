"""All recorded passes as layouts, in the order of the run's samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attngraph_store.support.arrays import as_array
from attngraph_store.support.errors import AttngraphError, UsageError

from ...sites import Lines
from ...tracing.spaces import Spaces
from ..passes import Pass
from .annotations import for_each_pass
from .blocks import split_documents
from .episodes import Episode, episodes
from .layers import RecordedLayer, layers_of
from .layout import Layout, lay_out
from .padding import padded_ids
from .texts import Text, Trees

_EMPTY, _NOT_FINITE = "it holds only padding, or no node", "its attention is not finite"


@dataclass
class Arrangement:
    """The layouts that go into the run.

    `omitted` has the samples that cannot be saved, by their number among all that were given, with the
    reason. `cut` counts the branches that were read and given up in a loop of the user's own.
    """

    layouts: list[Layout] = field(default_factory=list)
    omitted: dict[int, str] = field(default_factory=dict)
    cut: int = 0

    @property
    def given(self) -> int:
        return sum(len(layout.sizes) for layout in self.layouts) + len(self.omitted)


def arrange(
    spaces: Spaces,
    passes: Sequence[Pass],
    mask: Any = None,
    batch: Any = None,
    end_and_pad_tokens: tuple[Sequence[int], Sequence[int]] = ((), ()),
) -> Arrangement:
    """`mask` and `batch` are those that the user gave to `save`."""
    groups, found = episodes(passes), Arrangement()
    placed: list[tuple[tuple[int, int], Layout, dict[int, str]]] = []
    for episode, own_mask, own_batch in zip(
        groups, _masks(mask, groups), for_each_pass("batch", batch, len(groups), 1), strict=True
    ):
        padded, is_unclear = padded_ids(spaces, episode.passes, own_mask)
        if own_batch is not None and any(
            step.forward.generation or step.previous.max() >= 0 for step in episode.steps
        ):
            raise UsageError("the samples of a generation are its texts: give no batch")
        if episode.steps and own_batch is None:
            trees = Trees(spaces, episode, padded)
            layouts = _of_texts(spaces, episode, padded, trees, trees.texts(*end_and_pad_tokens))
            found.cut += trees.cut
        else:
            empty = _of_empty_lines(episode.passes, padded)
            hidden = np.union1d(np.setdiff1d(padded, empty), episode.stale)
            layouts = [lay_out(spaces, episode.passes, layers_of(episode.passes), hidden, own_batch)]
        for layout in layouts:
            order = layout.texts[0].order if layout.texts else (episode.passes[-1].number, 0)
            layout.padded, layout.has_unclear_padding = padded, is_unclear
            is_padding = np.isin(layout.ids, padded)
            if own_batch is None:
                split_documents(layout, is_padding)
            placed.append((order, *_without_unusable(layout, is_padding, own_batch is not None)))
    given = 0
    for _, layout, omitted in sorted(placed, key=lambda each: each[0]):
        found.omitted |= {given + number: reason for number, reason in omitted.items()}
        given += len(layout.sizes) + len(omitted)
        if len(layout.ids):
            found.layouts.append(layout)
    if not found.layouts:
        raise AttngraphError(f"no sample can be saved: {next(iter(found.omitted.values()), _EMPTY)}")
    return found


def _masks(mask: Any, groups: Sequence[Episode]) -> list[Any]:
    """One mask may also hold the lines of all passes, one below the other."""
    masks = for_each_pass("attention_mask", mask, len(groups), 2)
    firsts = [group.passes[0].calls[0].attention.nodes for group in groups]
    lines = [len(nodes.keys) for nodes in firsts if isinstance(nodes, Lines)]
    if len(groups) > 1 and masks[0] is not None and masks[0] is masks[1] and len(masks[0]) == sum(lines):
        return np.split(as_array(mask), np.cumsum(lines)[:-1])
    return masks


def _of_texts(
    spaces: Spaces, episode: Episode, padded: np.ndarray, trees: Trees, texts: list[Text]
) -> list[Layout]:
    """One layout, unless texts share a prompt, an image or an encoder's nodes. Then each has its own copy."""
    layers: dict[tuple[Pass, ...], list[RecordedLayer]] = {}
    first = episode.steps[0]
    if not first.forward.generation and np.isin(first.queries, padded).all(1).any():
        raise AttngraphError("a text of the batch holds only padding: take it out, and record again")

    def of(some: list[Text]) -> Layout:
        passes = episode.with_sources({step.forward for text in some for step in text.steps})
        if tuple(passes) not in layers:
            layers[tuple(passes)] = layers_of(passes)
        unread = np.setdiff1d(trees.ids, np.concatenate([text.ids for text in some]))
        hidden = np.unique(np.concatenate([padded, unread, episode.stale]))
        return lay_out(spaces, passes, layers[tuple(passes)], hidden, texts=some)

    if not texts:
        return []
    ids = np.concatenate([text.ids for text in texts])
    if len(np.unique(ids)) == len(ids) and len((together := of(texts)).sizes) == len(texts):
        return [together]
    return [of([text]) for text in texts]


def _of_empty_lines(passes: Sequence[Pass], padded: np.ndarray) -> np.ndarray:
    """The ids of lines that hold only padding. They are laid out, so that their samples are counted."""
    nodes = passes[0].calls[0].attention.nodes
    if not isinstance(nodes, Lines) or not len(padded):
        return padded[:0]
    return nodes.queries[np.isin(nodes.queries, padded).all(1)].ravel()


def _without_unusable(
    layout: Layout, is_padding: np.ndarray, is_batch_stated: bool
) -> tuple[Layout, dict[int, str]]:
    """And the samples that had to go, by their numbers as given."""
    numbers = np.arange(layout.samples[-1] + 1)
    batch = None if is_batch_stated else layout.passes[0].inputs.batches.get(None)
    if batch is not None and len(np.unique(batch)) == len(numbers):  # it skips a graph without nodes
        numbers = np.unique(batch) - batch.min()
    omitted = dict.fromkeys(np.setdiff1d(np.arange(numbers[-1]), numbers).tolist(), _EMPTY)
    broken = [
        ids
        for forward in layout.passes
        for call in forward.calls
        if (ids := call.attention.not_finite) is not None
    ]
    is_broken = np.isin(layout.ids, np.concatenate([layout.ids[:0], *broken]))
    omitted |= dict.fromkeys(numbers[layout.samples[is_broken]].tolist(), _NOT_FINITE)
    parts = layout.samples * (layout.sequences.max() + 1) + layout.sequences
    is_empty = ~np.isin(parts, parts[~is_padding]) if is_padding.any() else is_padding
    omitted |= dict.fromkeys(numbers[layout.samples[is_empty]].tolist(), _EMPTY)
    return layout.only(~is_padding & ~np.isin(numbers[layout.samples], list(omitted))), omitted

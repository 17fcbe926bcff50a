"""The texts among the tokens that a model read step by step.

Each token goes on from one other, so the tokens form trees. A text is a path from a root. Pruned beams,
rejected drafts and the filler after an early end lie on no such path.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from attngraph_store.support.errors import AttngraphError

from ...libraries.transformers_generate import Generation
from ...tracing.spaces import Spaces, is_node
from .episodes import Episode, Step

_UNMATCHED = (
    "generate() returned a text that cannot be found among the tokens that were recorded{}: record one pass "
    "of the model over that text"
)


@dataclass(frozen=True, eq=False)
class Text:
    """The ids of one text, with the `steps` that read it. `order` is its pass and its line, to sort by.

    `is_answer` is None if nothing was generated. `window` is as in `Generation`.
    """

    ids: np.ndarray
    steps: list[Step]
    order: tuple[int, int]
    is_answer: np.ndarray | None
    window: tuple[int, int] | None


@dataclass(frozen=True)
class _End:
    node: int
    order: tuple[int, int] | None = None
    window: tuple[int, int] | None = None


class Trees:
    """The real tokens of an episode. `cut` counts the branches that a loop of the user's own gave up."""

    def __init__(self, spaces: Spaces, episode: Episode, padded: np.ndarray) -> None:
        self._spaces, self._episode, self.cut = spaces, episode, 0
        self._parent: dict[int, int] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        self._place: dict[int, tuple[Step, int]] = {}
        self._answers = set[int]()
        self._tokens: dict[int, int] = {}
        for forward in episode.passes:
            for ids, tokens in reversed(forward.inputs.tokens):
                self._tokens.update(zip(ids[tokens >= 0].tolist(), tokens[tokens >= 0].tolist(), strict=True))
        for step in episode.steps:
            is_real = is_node(step.queries) & ~np.isin(step.queries, padded)
            for line, previous in enumerate(step.previous.tolist()):
                for node in step.queries[line, is_real[line]].tolist():
                    self._parent[node], self._place[node] = previous, (step, line)
                    self._children[previous].append(node)
                    previous = node

    @property
    def ids(self) -> np.ndarray:
        return np.fromiter(self._parent, np.int64)

    def texts(self, end_tokens: Sequence[int], pad_tokens: Sequence[int]) -> list[Text]:
        """A text that was continued later is part of the longer one."""
        ends, free = list[_End](), list[Step]()
        for generation, steps in groupby(self._episode.steps, lambda step: step.forward.generation):
            if generation is None:
                free += steps
            else:
                ends += self._returned(generation, list(steps))
        ends += [_End(self._before_filler(leaf, end_tokens, pad_tokens)) for leaf in self._leaves(free)]
        paths = [self._path(end.node) for end in ends]
        is_generated = bool(self._answers) or any(end.order for end in ends)
        return sorted(
            (
                Text(
                    np.array(path),
                    list(dict.fromkeys(self._place[node][0] for node in path)),
                    end.order or self._where_it_parts(path),
                    np.array([node in self._answers for node in path]) if is_generated else None,
                    end.window,
                )
                for end, path in zip(ends, paths, strict=True)
                if not self._was_continued(end)
            ),
            key=lambda text: text.order,
        )

    def _path(self, node: int) -> list[int]:
        path = []
        while node in self._parent:
            path.append(node)
            node = self._parent[node]
        return path[::-1]

    def _was_continued(self, end: _End) -> bool:
        """Whether a later call goes on from a generated text, or from the filler after it."""
        generation, waiting = self._generation(end.node), [end.node]
        while generation is not None and waiting:
            node = waiting.pop()
            if self._generation(node) is not generation:
                return True
            waiting += self._children[node]
        return False

    def _generation(self, node: int) -> Generation | None:
        return self._place[node][0].forward.generation

    def _where_it_parts(self, path: list[int]) -> tuple[int, int]:
        """The pass and the line from which on no other text shares it."""
        forks = [node for node in path[1:] if len(self._children[self._parent[node]]) > 1]
        step, line = self._place[forks[-1] if forks and not self.cut else path[0]]
        return step.forward.number, line

    def _returned(self, generation: Generation, steps: list[Step]) -> list[_End]:
        """The last token of a text is never read, so the one before it is the end."""
        lines, rows = len(steps[0].queries), len(generation.answers)
        is_named = any(node in self._tokens for node in steps[-1].queries[:, -1].tolist()) or len(steps) == 1
        if not is_named and (generation.has_beams or steps[-1].queries.shape[1] > 1):
            raise AttngraphError(_UNMATCHED.format(", as the recorded module is not given their ids"))
        per_prompt = generation.per_prompt if is_named else 1
        for width in self._prompt_widths(generation, steps[0]):
            prompts, ends = list(self._prompts(steps, width)), list[_End]()
            share, taken, answers = lines * per_prompt // rows, set[int](), set[int]()
            for row, answer in enumerate(generation.answers):
                if answer is None:
                    continue
                first = row // per_prompt * share
                starts = [node for ids in prompts for node in self._last_real(ids[first : first + share])]
                found = self._follow(starts, answer[:-1], generation, is_named)
                if not found:
                    break
                node = max(found, key=lambda each: (each not in taken, each))
                taken.add(node)
                answers.update(self._path(node)[::-1][: len(answer[:-1])])
                # A later call that goes on from the cache reads the last token after all.
                following = self._children.get(node, ())
                answers.update(each for each in following if [self._tokens.get(each)] == answer[-1:])
                window = generation.windows and generation.windows[row // generation.per_prompt]
                ends.append(_End(node, (steps[0].forward.number, row), window or None))
            else:
                self._answers |= answers
                return ends
        raise AttngraphError(_UNMATCHED.format(""))

    def _prompt_widths(self, generation: Generation, first: Step) -> list[int]:
        """The first step is the prompt, unless drafts follow it there, or it is only the first chunk."""
        line, read = first.queries[0], first.queries.shape[1]
        added = [space.ids().ravel() for space in self._spaces.among(line) if space.kind == "token"]
        stated = generation.prompt_width + int(
            np.isin(line, np.concatenate([line[:0], *added, *first.forward.inputs.soft_tokens])).sum()
        )
        may_have_drafts = len(first.queries) == 1 and 0 < stated < read
        if may_have_drafts and (token := self._tokens.get(int(line[stated - 1]))) is not None:
            may_have_drafts = generation.last_prompt_token in (None, token)
        return [stated, read] if stated > read or may_have_drafts else [read]

    def _prompts(self, steps: list[Step], width: int) -> Iterator[np.ndarray]:
        """(lines, width) ids, for each time that the prompts were read. Without a cache, each step does."""
        alike = [step for step in steps if len(step.queries) == len(steps[0].queries)]
        chunks = np.searchsorted(np.cumsum([step.queries.shape[1] for step in alike]), width) + 1
        first = np.hstack([step.queries for step in alike[:chunks]])[:, :width]
        yield first
        for step in alike[chunks:]:
            if (step.previous < 0).all() and self._read_as(step.queries[:, :width]) == self._read_as(first):
                yield step.queries[:, :width]

    def _read_as(self, ids: np.ndarray) -> list[int | None]:
        return [self._tokens.get(node) for node in ids.ravel().tolist()]

    def _last_real(self, lines: np.ndarray) -> list[int]:
        return [
            node for line in lines.tolist() for node in [each for each in line if each in self._parent][-1:]
        ]

    def _follow(
        self, nodes: list[int], tokens: list[int], generation: Generation, is_named: bool
    ) -> list[int]:
        for token in tokens:
            nodes = [
                child
                for node in nodes
                for child in self._children[node]
                if self._generation(child) is generation
                and (not is_named or self._tokens.get(child) == token)
            ]
        return nodes

    def _leaves(self, steps: list[Step]) -> list[int]:
        """Where texts end in a loop of the user's own, which says nothing of its result."""
        leaves = []
        for step in steps:
            lines = [[node for node in line if node in self._parent] for line in step.queries.tolist()]
            later = [
                [c for n in line for c in self._children[n] if self._place[c][0] is not step]
                for line in lines
            ]
            was_searched = any(len({self._place[child][0] for child in each}) < len(each) for each in later)
            kept = step.forward.inputs.kept_in_cache
            for number, line in enumerate(lines):
                if not line or self._children[line[-1]]:
                    continue
                if later[number] or was_searched:
                    self.cut += 1
                elif step.previous[number] >= 0 and 0 < kept < len(line) == step.queries.shape[1]:
                    self.cut += 1
                    leaves.append(line[kept - 1])
                else:
                    leaves.append(line[-1])
        for step in steps:
            if self._episode.prompt_width is not None:
                self._answers.update(step.queries[:, self._episode.prompt_width :].ravel().tolist())
            elif step.queries.shape[1] == 1 or self.cut:
                self._answers.update(step.queries[step.previous >= 0].ravel().tolist())
        return leaves

    def _before_filler(self, leaf: int, end_tokens: Sequence[int], pad_tokens: Sequence[int]) -> int:
        """A text that has ended is fed filler for as long as others of its batch go on."""
        end, node, filler = leaf, leaf, (*end_tokens, *pad_tokens)
        while node in self._answers and self._tokens.get(node) in filler:
            if node != leaf and self._tokens[node] in end_tokens and len(self._place[node][0].queries) > 1:
                end = self._parent[node]
            node = self._parent[node]
        return end

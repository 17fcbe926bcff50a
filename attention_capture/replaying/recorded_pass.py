"""One recorded call of a user's model, run again."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import UsageError
from attngraph_store.support.text import counted

from ..libraries import peft, transformers
from ..nested import with_tensors
from ..recording.adapters import Options
from ..sites import Intervention
from .batch import Outputs, Taps
from .ending import has_nodes_as_columns, has_pairs_as_rows, last_states
from .engine import intervening
from .inputs import Entry, candidate_modules, chosen_entries, named_tensors
from .knockouts import knocked_out
from .session import Plan, Session
from .wide_head import BeforeHead, HeadFinder, HeadReached, is_plain_and_wide, stopping_at


@dataclass(frozen=True)
class Reading:
    """A model, and the options of `Recording.replay` that say how to read it."""

    model: nn.Module
    options: Options
    logits: Callable[[Any], Tensor] | None
    embedding: nn.Module | None
    score: Callable[..., Any] | None


class RecordedPass:
    """One recorded call of a model, as a batch that can be run again.

    `trace` has to come first. It learns which rows of the input and of the output are which nodes.
    Afterwards the model runs at full speed, unless its attention is changed.
    """

    def __init__(self, reading: Reading, plan: Plan, number: int, first_node: int) -> None:
        self._reading, self._plan, self._number = reading, plan, number
        self.nodes = slice(first_node, first_node + sum(plan.sizes))
        self.samples = slice(plan.first_sample, plan.first_sample + len(plan.sizes))
        self.of_samples, self._body = False, transformers.body_of(peft.unwrapped(reading.model))

    @torch.no_grad()
    def trace(self, watch: Intervention) -> None:
        reading, embedded = self._reading, list[tuple[nn.Module, Any]]()
        of_modules, of_arguments, finder = list[Entry](), list[Entry](), HeadFinder(reading.model)

        def find_entries(*_: Any) -> None:
            """While the pass still runs, since a raw input's rows are known only within it."""
            calls = Counter[nn.Module]()
            with session.paused():
                for module, output in embedded:
                    if (nodes := session.nodes_of(transformers.last_states(output))) is not None:
                        of_modules.append(Entry(nodes, module, calls[module]))
                    calls[module] += 1
                for name, tensor in self._given_tensors():
                    if (nodes := session.nodes_of(tensor)) is not None:
                        of_arguments.append(Entry(nodes, tensor=tensor, name=name))

        with ExitStack() as stack:
            session = stack.enter_context(self._session(watch))
            session.keeps_ending = True
            stack.enter_context(finder.watching(session.paused))
            stack.enter_context(reading.model.register_forward_hook(find_entries, prepend=True))
            for module in candidate_modules(reading.model, reading.embedding):
                stack.enter_context(
                    module.register_forward_hook(lambda m, _, output: embedded.append((m, output)))
                )
            output, values, _ = self._call(lambda tensor: tensor)
            with session.paused():
                self._head = finder.head_of(values)
                self._scores_pairs = has_pairs_as_rows(session, values) or (
                    reading.logits is None and has_nodes_as_columns(session, values)
                )
            if values.ndim == 1 and (len(self._plan.sizes) > 1 or len(values) == self._plan.sizes[0]):
                values = values[:, None]
            with session.paused():
                self._trace_outputs(session, values)
        self._entries = chosen_entries(reading.model, reading.embedding, of_modules, of_arguments)
        self.first_scores = None if reading.score is None else self.scores(output)

    def output(self, intervention: Intervention | None) -> Any:
        """All that the model gives. It needs no `trace`."""
        arguments, keywords = with_tensors((self._plan.arguments, self._plan.keywords), _for_autograd)
        session = self._session(intervention) if intervention else nullcontext()
        with session, _without_fast_path(), self._plan.settings.restored():
            return self._reading.model(*arguments, **keywords)

    def scores(self, output: Any) -> Tensor:
        """What the user's score makes of an output: one number, or one for each sample."""
        score, plan = self._reading.score, self._plan
        assert score is not None
        inputs = plan.arguments[0] if plan.arguments else plan.keywords
        arguments = output, with_tensors(inputs, _for_autograd), self._number
        with plan.settings.restored():
            value = score(*arguments[: _required_arguments(score)])
        try:
            scores = torch.as_tensor(value).squeeze()
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"score must give one number, and gave {value!r:.60}") from error
        if scores.shape not in ((), (len(plan.sizes),)):
            raise UsageError(
                f"score must give one number, or one for each of {counted(len(plan.sizes), 'sample')}, "
                f"and gave the shape {tuple(scores.shape)}"
            )
        return scores.to(torch.promote_types(scores.dtype, torch.float32))

    @property
    def has_one_row_a_sample(self) -> bool:
        return np.array_equal(np.sort(self._row_samples), np.arange(len(self._plan.sizes)))

    @property
    def output_nodes(self) -> np.ndarray:
        if self._scores_pairs:
            raise UsageError(
                f"outputs of shape {self._shape} are scores of node pairs, and verify needs a row for each "
                "node or each sample: record and replay the encoder alone, which gives the node states"
            )
        if self._row_nodes is None or len(np.unique(self._row_nodes)) < len(self._row_nodes):
            raise self._unreadable_outputs()
        return np.isin(np.arange(sum(self._plan.sizes)), self._row_nodes)

    def run(self, change: Change, taps: Taps) -> Outputs:
        is_changed = change.changes_attention or bool(taps.gates or taps.sites)
        is_scored = taps.scored and self._reading.score is not None
        head = self._head if is_plain_and_wide(self._head) and not is_scored else None
        session: Session | None = None
        try:
            with (
                self._session(knocked_out(change, taps)) if is_changed else nullcontext() as session,
                stopping_at(head),
            ):
                output, values, _ = self._tapped_call(session, change, taps)
        except HeadReached as reached:
            assert head is not None
            if session is not None:
                session.guard_gradients(reached.states)
            states, places = self._placed(reached.states, head.in_features)
            has_output = torch.zeros(len(states), dtype=torch.bool, device=states.device)
            return BeforeHead(states, has_output.index_fill_(0, places, True), head)
        score = float(self.scores(output).mean()) if is_scored else None
        return Outputs(self._placed(values, self.width)[0], score)

    def _placed(self, values: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """A row for each node or sample, without padding, and the places of those that `values` has."""
        sizes, device = self._plan.sizes, values.device
        rows = values.reshape(-1, width)[torch.as_tensor(self._rows, device=device)]
        places = torch.as_tensor(self._row_samples if self.of_samples else self._row_nodes, device=device)
        placed = rows.new_zeros(len(sizes) if self.of_samples else sum(sizes), width)
        return placed.index_copy_(0, places, rows), places

    def last_states(self, taps: Taps) -> tuple[Tensor, np.ndarray]:
        """The pass is traced each time, since they need not be the output of any module."""
        reading, size = self._reading, sum(self._plan.sizes)
        with self._session(lambda site: site) as session:
            session.keeps_ending = True
            _, values, body = self._tapped_call(session, Change(), taps)
            with session.paused():
                found = last_states(session, values, None if self._body is reading.model else body)
        if found is None:
            return values.new_zeros(size, 1), np.zeros(size, bool)
        states, nodes = found[0], found[1].to(found[0].device)
        placed = states.new_zeros(size, states.shape[-1]).index_copy_(
            0, nodes[nodes >= 0], states[nodes >= 0]
        )
        return placed, np.isin(np.arange(size), nodes.numpy(force=True))

    def _session(self, intervention: Intervention) -> Any:
        return intervening(self._reading.model, intervention, self._plan, self._reading.options)

    def _tapped_call(self, session: Session | None, change: Change, taps: Taps) -> tuple[Any, Tensor, Any]:
        def swap(tensor: Tensor) -> Tensor:
            entry = next((each for each in self._entries if each.tensor is tensor), None)
            tensor = _for_autograd(tensor)
            return tensor if entry is None else _tapped(tensor, entry.nodes, change, taps)

        with _without_fast_path(), self._tapping_modules(session, change, taps):
            return self._call(swap, session)

    def _call(
        self, swap: Callable[[Tensor], Tensor], session: Session | None = None
    ) -> tuple[Any, Tensor, Any]:
        """The model's output, the logits or else the states that are read from it, and its body's states."""
        model, logits = self._reading.model, self._reading.logits
        with nullcontext() if session is None else session.paused():
            arguments, keywords = with_tensors((self._plan.arguments, self._plan.keywords), swap)
        bodies: list[Any] = []  # the outputs of the model without its head
        with self._plan.settings.restored():
            with self._body.register_forward_hook(lambda _, __, output: bodies.append(output)):
                output = model(*arguments, **keywords)
            body = transformers.last_states(bodies[-1] if bodies else output)
            values = body if logits is None else logits(output)
        if not isinstance(values, Tensor) or not values.is_floating_point():
            raise UsageError(
                f"logits must give a tensor of floats, and gave a {type(values).__name__}"
                if logits
                else f"this model gives a {type(output).__name__}: pass logits=, to pick a tensor from it"
            )
        return output, values, body

    def _trace_outputs(self, session: Session, values: Tensor) -> None:
        values, count = torch.atleast_2d(values), len(self._plan.sizes)
        nodes, samples = session.nodes_of(values), session.samples_of(values)
        self._shape, self.width = tuple(values.shape), values.shape[-1]
        if samples is None:
            if values.shape[:-1].numel() != count:
                raise self._unreadable_outputs()
            samples = torch.arange(count)  # that they are in order is checked by a gradient
        self._rows = np.flatnonzero(samples.numpy() >= 0)
        self._row_samples = samples.numpy().ravel()[self._rows]
        self._row_nodes = None if nodes is None else nodes.numpy().ravel()[self._rows]

    def _unreadable_outputs(self) -> UsageError:
        return UsageError(
            f"outputs of shape {self._shape} have neither a row for each sample nor one for each node: "
            "pass logits=, a function that gives such rows with the classes last"
        )

    def _given_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Named by their keyword, or else by their place."""
        named = {str(place): value for place, value in enumerate(self._plan.arguments)} | self._plan.keywords
        for name, value in named.items():
            yield from named_tensors(value, name)

    @contextmanager
    def _tapping_modules(self, session: Session | None, change: Change, taps: Taps) -> Iterator[None]:
        entries = {(entry.module, entry.call): entry for entry in self._entries}
        calls = Counter[nn.Module]()

        def tap(module: nn.Module, _: Any, output: Any) -> Any:
            entry = entries.get((module, calls[module]))
            calls[module] += 1
            if entry is None:
                return None
            with nullcontext() if session is None else session.paused():
                own = transformers.last_states(output)
                new = _tapped(own, entry.nodes, change, taps)
                if session is not None:
                    session.tracer.hand_over(own, new)
                return with_tensors(output, lambda tensor: new if tensor is own else tensor)

        with ExitStack() as hooks:
            for module in {entry.module for entry in self._entries if entry.module is not None}:
                hooks.enter_context(module.register_forward_hook(tap))
            yield


def _for_autograd(tensor: Tensor) -> Tensor:
    """Autograd would refuse a tensor that was made under inference_mode."""
    return tensor.clone() if tensor.is_inference() else tensor


def _tapped(embedded: Tensor, nodes: Tensor, change: Change, taps: Taps) -> Tensor:
    if change.removed is None and taps.inputs is None:
        return embedded
    places = (nodes >= 0).nonzero(as_tuple=True)
    numbers, rows = nodes[places].to(embedded.device), embedded[places]
    if change.removed is not None:
        rows = rows * ~torch.as_tensor(change.removed, device=rows.device)[numbers, None]
    if taps.inputs is not None:
        rows = taps.inputs(rows, numbers)
    return embedded.index_put(places, rows)


def _required_arguments(function: Callable[..., Any]) -> int:
    parameters = signature(function).parameters.values()
    return max(
        1, sum(each.default is each.empty and each.kind < Parameter.VAR_POSITIONAL for each in parameters)
    )


@contextmanager
def _without_fast_path() -> Iterator[None]:
    """As while recording. torch's fused encoder drops the padding, and reads a bias as a mask."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)

"""Find the attention calls among what a running model does, and keep them."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.support.errors import AttngraphError

from ..devices import without_autocast
from ..finding import reasons
from ..finding.applications import Application
from ..finding.finder import Finder
from ..finding.found import Found
from ..finding.fused import READERS
from ..finding.reasons import UnreadableError
from ..finding.shared_tokens import averages_them
from ..libraries import pyg, transformers
from ..nested import tensors_in
from ..sites import Lines, Pairs, Site
from ..tracing.flows import Flow, Operation, is_plain, memory_of, name_of
from ..tracing.products import PRODUCTS
from ..tracing.shortcuts import Shortcuts
from ..tracing.spaces import is_node
from ..tracing.tracer import UNSEEN_CODE
from .adapters import Options, adapted
from .calls import ModuleCall
from .choosing.chooser import Choice, Chooser
from .embedded import PLACEHOLDER_WRITES
from .keeping import Keeper, Outline
from .pass_sorter import PassSorter
from .passes import AttentionCall, Mixer, Pass

_JOINS = ("cat", "concat", "concatenate", "stack")


@dataclass
class _Use:
    """One application of a softmax. `replacement` is what took the place of its weights, if anything.

    It notes only where the `weights` lie. Holding them would keep every layer's until the pass ends.
    """

    weights: tuple[object, ...]
    is_tentative: bool
    nodes: Lines | Pairs | None = None
    bit: int = 0
    replacement: Tensor | None = None
    is_patched: bool = False


class Watcher(PassSorter):
    """Traces a running model, and keeps each attention call that is found in `passes`."""

    _last_sum: tuple[Flow, AttentionCall] | None  # the pass's last call on edges, with its result

    def __init__(self, model: nn.Module, options: Options, choice: Choice | None = None) -> None:
        super().__init__(model, options)
        self.keeper, self.chooser = Keeper(), Chooser(choice or Choice(), model, self.tracer.spaces)

    @cached_property
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.tracer)

    @property
    def takes_shortcuts(self) -> bool:
        """If so, `followed` is not told of an operation that is like an earlier one."""
        return True

    def followed(self, operation: Operation) -> None:
        """The tracer has given the result of an operation its nodes."""

    def attend(self, found: Found, name: str, earlier_calls: int, ancestry: int, bit: int) -> Site | None:
        """Keep one call. A subclass may return a changed site, which the model then goes on with."""

        def keep() -> None:
            caller, outline = self._calls[-1], self.keeper.outline(found)
            node_type = self.tracer.spaces.of(int(found.nodes.queries.min())).node_type
            module = name, earlier_calls, type(caller.module), outline.attention, caller.in_decoder
            self._keep(AttentionCall(*module, node_type, bit, ancestry, found.doubts), outline)
            self.current.train_mode.attention_ran()

        with torch.no_grad():
            self._attempt(keep, ancestry, bit)
        return None

    def _keep(self, call: AttentionCall, outline: Outline) -> None:
        """The call joins the pass first, since its place there tells which of its weights are wanted."""
        forward, before = self.current, self.keeper.spool.size
        forward.calls.append(call)
        try:
            call.attention = self.keeper.filled(
                outline, *self.chooser.wanted(forward, is_step=self._is_in_steps)
            )
        except BaseException:
            forward.calls.pop()
            raise
        self.chooser.require_room(forward, self.keeper.spool.size - before)

    def _model_returned(self, forward: Pass) -> None:
        with self.paused():
            self.chooser.settle(forward, is_step=self._is_in_steps)

    def _finish(self, call: ModuleCall, output: Any) -> Any:
        for tensor in tensors_in(pyg.states_of(output)):
            flow = self.tracer.flow(tensor)
            self.current.messages.is_complete &= flow.doubt is None and not self.scripted
            if not flow.places and flow.doubt == UNSEEN_CODE and is_plain(tensor):
                self.tracer.bridge(call.arguments, tensor)
        self._forget_unused(call, output)
        if call.module in self._adapters:
            read = adapted(self.tracer, self._adapters[call.module], call, output)
            return self._deliver(read.found, read.ancestry, output, read.states_in)[0]
        if call.looks_like_attention and not call.accounted_for and not call.is_adapted:
            kernel = transformers.closed_kernel([each.module for each in self._calls])
            reason = reasons.UNSEEN if kernel is None else reasons.closed_kernel(*kernel)
            mixer = self._leave_out(reason, self.tracer.ancestry(call.arguments), self.current.new_bit())
            self.tracer.mark(pyg.states_of(output), mixer.bit)
        return output

    def _forget_unused(self, call: ModuleCall, output: Any) -> None:
        """A layer may work out its weights once more, only to keep them. That mixes no nodes."""
        unapplied = [
            each
            for each in self.current.mixers
            if (each.name, each.reason) == (call.name, reasons.NOT_APPLIED)
        ]
        if unapplied and any(each.name == call.name for each in self.current.calls):
            used = self.tracer.ancestry(next(tensors_in(pyg.states_of(output)), None))
            unused = [each for each in unapplied if used and not each.bit & used]
            self.current.mixers = [each for each in self.current.mixers if each not in unused]

    def will_write(self, target: Tensor, function: Any, arguments: Any, keywords: Any) -> None:
        try:
            operands = tensors_in((arguments, keywords))
            self._finder.writes.before_write(target, operands, name_of(function) in PRODUCTS)
        except Exception as error:  # whatever goes wrong here, the model must run on
            self._leave_out(_reason_for(error), self.tracer.ancestry(target), self.current.new_bit())

    def data_was_set(self, target: Tensor, source: Tensor) -> None:
        if not isinstance(target, nn.Parameter):
            self.tracer.hand_over(source, target)

    def ran(self, function: Any, arguments: Any, keywords: Any, result: Any) -> Any:
        may_skip = self.takes_shortcuts and not self._unaveraged and not self._finder.writes.has_shadows
        ancestries = self._shortcuts.follow(function, arguments, keywords, result) if may_skip else None
        if ancestries is not None:
            if len(self.current.calls) > 1 and name_of(function) in _JOINS:
                self.current.joins.append(ancestries)
            return result
        operation = self.tracer.operation(function, arguments, keywords, result)
        self.tracer.follow(operation)
        self.followed(operation)
        self.current.train_mode.see(operation, self._calls[-1], len(self._calls) > 1)
        if operation.name == "embedding":
            self._embedded.looked_up(operation, self._calls[1:], self.current.inputs)
        elif operation.name in PLACEHOLDER_WRITES:
            self._embedded.written(operation, self.current.inputs)
        is_outside = len(self._calls) == 1 and (self._model_was_called or self._is_in_steps)
        if self._calls[-1].is_adapted or is_outside:
            return result
        if operation.name in READERS:
            return self._fused(operation)
        if operation.name == "embedding":
            self.current.inputs.note_embedding(self.tracer, operation, self._calls)
        elif operation.name in _JOINS and len(self.current.calls) > 1:
            self.current.joins.append([self.tracer.ancestry(each) for each in operation.operands])
        elif operation.name == "mean" and self._unaveraged:
            self._note_mean(operation)
        try:
            self.current.messages.see(
                self.tracer.spaces, operation, self._calls[-1], self.current.inputs.edge_index
            )
            application = self._finder.see(operation)
        except Exception as error:  # whatever goes wrong here, the model must run on
            self._suspect(_reason_for(error), operation)
            return result
        if application is not None:
            return self._written(application, operation)
        if may_skip and not self.current.train_mode.depends_on_caller(operation):
            self._shortcuts.learn(operation)
        return result

    def _note_mean(self, operation: Operation) -> None:
        for mixer, lines in list(self._unaveraged.items()):
            if mixer.bit & operation.flows[0].ancestry and averages_them(operation, lines):
                self.current.mixers.remove(mixer)
                del self._unaveraged[mixer]

    def _fused(self, operation: Operation) -> Any:
        def read() -> Found:
            if not all(map(is_plain, operation.operands)):
                raise UnreadableError(reasons.NESTED)
            return READERS[operation.name](self.tracer.spaces, operation, self.options.same_nodes)

        with without_autocast():
            found = self._read(read, operation)
            if found is None:
                return operation.result
            return self._deliver(found, self.tracer.ancestry(operation.operands), operation.result)[0]

    def _written(self, application: Application, operation: Operation) -> Any:
        softmax, ancestry = application.softmax, self.tracer.ancestry(application.inputs)
        uses: list[_Use] = [] if softmax is None else softmax.uses
        weights = _place_of(application.weights)
        for earlier in uses:
            if earlier.weights == weights and not earlier.bit & ancestry:
                return self._apply_again(earlier, application, operation)
        use = _Use(weights, application.is_tentative)

        def redo(new: Tensor) -> Any:
            use.replacement = new
            return application.redo(new)

        with without_autocast():
            count = len(self.current.mixers)
            found = self._read(lambda: application.read(redo), operation)
            if softmax is not None and (found is not None or len(self.current.mixers) > count):
                self.current.mixers = [each for each in self.current.mixers if each not in softmax.suspects]
            if found is None:
                return operation.result
            use.nodes = found.nodes
            if any(not each.is_tentative and _are_halves(each.nodes, found.nodes) for each in uses):
                found.doubts.append(reasons.IN_PIECES)
            mistaken = sum(each.bit for each in uses if each.is_tentative and not use.is_tentative)
            self.current.calls = [call for call in self.current.calls if not call.bit & mistaken]
            result, use.bit = self._deliver(found, ancestry, operation.result)
            use.is_patched = found.is_patched
        uses.append(use)
        if isinstance(found.nodes, Pairs) and self.current.calls and self.current.calls[-1].bit == use.bit:
            self._add_up(operation.flows[0], self.tracer.flow(operation.outputs[0]))
        return result

    def _add_up(self, before: Flow, after: Flow) -> None:
        """Softmaxes that a module scatters into one tensor, as SAN does, are one layer."""
        calls, last = self.current.calls, self._last_sum
        if last is not None and last[0] is before and calls[-2:-1] == [last[1]]:
            first, second = calls[-2:]
            are_side_by_side = first.name == second.name and not first.bit & second.ancestry
            if are_side_by_side and (both := self.keeper.added(first.attention, second.attention)):
                first.attention, first.doubts = both, first.doubts + second.doubts
                first.bit, first.ancestry = first.bit | second.bit, first.ancestry | second.ancestry
                first.added_calls += (second.earlier_calls,)
                calls.pop()
        self._last_sum = after, calls[-1]

    def _apply_again(self, earlier: _Use, application: Application, operation: Operation) -> Any:
        """The same weights on other values are still one layer."""
        result = operation.result
        if earlier.is_patched:
            raise AttngraphError(f"{self._calls[-1].name} applies its weights twice, so it cannot be patched")
        if earlier.replacement is not None:
            result = application.redo(earlier.replacement)
            self.tracer.hand_over(operation.result, result)
        self.tracer.mark(result, earlier.bit)
        return result

    def _deliver(
        self,
        found: Found,
        ancestry: int,
        result: Any,
        states_in: Callable[[Any], Any] = lambda result: result,
    ) -> tuple[Any, int]:
        name, bit = self._calls[-1].name, self.current.new_bit()
        self.tracer.spaces.note_attention(found.nodes.queries, found.nodes.keys)
        self._account()
        self._counts[name] += 1
        if (site := self.attend(found, name, self._counts[name] - 1, ancestry, bit)) is not None:
            own, result = states_in(result), found.result_of(site)
            self.tracer.hand_over(own, states_in(result))
        if found.shares_tokens and isinstance(found.nodes, Lines):
            self._unaveraged[self._leave_out(reasons.SHARED_TOKEN, ancestry, bit)] = found.nodes
        if found.places is not None:
            self.tracer.place(next(tensors_in(states_in(result))), found.places)
        self.tracer.mark(states_in(result), bit)
        return result, bit

    def _read(self, read: Callable[[], Found | None], operation: Operation) -> Found | None:
        bit = self.current.new_bit()
        found = self._attempt(read, self.tracer.ancestry(operation.operands), bit)
        self.tracer.mark(operation.outputs, bit)
        return found

    def _attempt(self, work: Callable[[], Any], ancestry: int, bit: int) -> Any:
        try:
            return work()
        except AttngraphError:
            raise
        except Exception as error:  # whatever goes wrong here, the model must run on
            self._leave_out(_reason_for(error), ancestry, bit)
            return None

    def _suspect(self, reason: str, operation: Operation) -> Mixer:
        mixer = self._leave_out(reason, self.tracer.ancestry(operation.outputs), self.current.new_bit())
        self.tracer.mark(operation.outputs, mixer.bit)
        return mixer

    def _leave_out(self, reason: str, ancestry: int, bit: int) -> Mixer:
        mixer = Mixer(self._calls[-1].name, reason, bit, ancestry)
        self.current.mixers.append(mixer)
        self._account()
        return mixer

    def _end_pass(self) -> None:
        unaveraged = sum(mixer.bit for mixer in self._unaveraged)
        self.current.calls = [call for call in self.current.calls if not call.bit & unaveraged]
        super()._end_pass()

    def _new_pass(self) -> Pass:
        forward = super()._new_pass()
        self._finder = Finder(self.tracer, self._suspect, self.options.same_nodes)
        self._shortcuts.begin_pass()
        self._counts = Counter[str]()
        self._last_sum = None
        self._unaveraged: dict[Mixer, Lines] = {}  # calls with shared tokens, until their mean is taken
        return forward


def _reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, UnreadableError) else reasons.failed(error)


def _are_halves(one: Lines | Pairs | None, other: Lines | Pairs) -> bool:
    """Whether two products share queries and differ in their keys."""
    if one is None or np.array_equal(one.keys, other.keys):
        return False
    return bool(np.isin(one.queries[is_node(one.queries)], other.queries).any())


def _place_of(tensor: Tensor) -> tuple[object, ...]:
    """Equal for tensors that show the same memory in the same way, for as long as that memory lives."""
    memory = memory_of(tensor)
    return (
        object() if memory is None else weakref.ref(memory),
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )

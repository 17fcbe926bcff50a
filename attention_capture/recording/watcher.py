"""Watch a model run. A function mode sees the attention, and module hooks tell whose it is."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .calls import Call
from .dense import FUNCTIONS, DenseCall
from .lineage import Lineage, tensors_in
from .message_passing import CONVOLUTIONS, EdgeCall, watch_edges
from .passes import OnEdges, Padded, Pass, Seen
from .spool import Spool

_CROSS = "its queries and keys are different nodes, as in cross attention or a step with a key-value cache"
_UNSEEN = "it ran no attention that can be read: it may be linear, fused or of an unknown kind"
_SCRIPTED = "it is TorchScript, which cannot be looked into"
_AGAIN = "it ran again in one pass on other input, and only its first call is kept"
_MOVES = ("roll", "flip")  # as in Swin's shifted windows


class Watcher(TorchFunctionMode):
    """`left_out` says, by module, why attention was not recorded. `two_inputs` may be cross attention."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.passes: list[Pass] = []
        self.left_out: dict[str, str] = {}
        self.two_inputs: set[str] = set()
        self._inputs = Lineage()  # with a bit for each input of the model, until the first layer
        self.saw_a_module = self.saw_training = False
        self._model, self._spool, self._lineage, self._pass = model, Spool(), Lineage(), Pass()
        # The first call stands for a method such as model.encode(), which no hook announces.
        self._calls = [Call(type(model).__name__, model, {}, in_decoder=False)]
        self._model_is_called = self._busy = False
        self._thread = threading.get_ident()
        self._edge_calls: dict[int, EdgeCall] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as undo:
            for name, module in self._model.named_modules():
                for handle in self._hook(name or type(module).__name__, module):
                    undo.callback(handle.remove)
            undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(self)
            yield
        self._end_pass()

    def _hook(self, name: str, module: nn.Module) -> Iterator[Any]:
        if isinstance(module, torch.jit.ScriptModule):
            if not any(
                name.startswith(f"{outer}.") or outer == self._calls[0].name for outer in self.left_out
            ):
                self.left_out[name] = _SCRIPTED
        elif module is self._model or not _is_one_operation(module):
            yield module.register_forward_pre_hook(
                self._guarded(partial(self._enter, name)), with_kwargs=True
            )
            yield module.register_forward_hook(self._guarded(self._leave), always_call=True)
            if isinstance(module, CONVOLUTIONS):
                yield from watch_edges(module, self._guarded(self._note_edges))

    def _guarded(self, hook: Callable[..., None]) -> Callable[..., None]:
        """Hooks ignore other threads, and what a backward pass recomputes. The mode ignores the hooks."""

        def guarded(*arguments: Any) -> None:
            if not self._busy and threading.get_ident() == self._thread:
                with self._working():
                    hook(*arguments)

        return guarded

    @contextmanager
    def _working(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def _enter(self, name: str, module: nn.Module, positional: Any, keywords: Any) -> None:
        if module is self._model and len(self._calls) == 1:
            if not self._model_is_called:  # so what ran outside the model's modules was another model's
                outside = self._calls[0].name
                self._pass.layers = [seen for seen in self._pass.layers if seen.name.split("#")[0] != outside]
                self.left_out.pop(outside, None)
            self._end_pass()
            self._lineage, self._model_is_called = Lineage(), True
            self._inputs = Lineage.of_inputs((positional, keywords))
        elif len(self._calls) == 1 and self._starts_over(name, self._lineage.of((positional, keywords))):
            self._end_pass()
        call = Call.of(name, module, positional, keywords, self._calls[-1].in_decoder)
        call.note_inputs(self._pass.inputs[call.in_decoder])
        self._calls.append(call)
        self.saw_a_module = True

    def _leave(self, module: nn.Module, _: Any, output: Any) -> None:
        if self._calls[-1].module is not module or len(self._calls) == 1:  # an earlier pre-hook raised
            return
        call, edges = self._calls[-1], self._edge_calls.pop(id(module), None)
        failed = output is None and sys.exception() is not None
        for tensor in tensors_in(output):
            if not self._lineage.of(tensor):  # it came through code that the mode does not see
                self._lineage.pass_on(call.arguments, tensor)
        try:
            if edges is not None and not failed:
                self._add_edges(edges, output)
            elif call.looks_like_attention and not call.accounted_for and not failed:
                self._leave_out(_UNSEEN)
        finally:
            self._calls.pop()
        if module is self._model and len(self._calls) == 1:
            self._pass = Pass() if failed else self._pass
            self._end_pass()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._busy:
            return function(*args, **kwargs)
        with self._working():
            result = function(*args, **kwargs)
            changed = args[0] if function is torch.Tensor.__setitem__ else result
            if not isinstance(changed, torch.Tensor | tuple | list):
                return result
            if len(self._calls) > 1 or not self._model_is_called:
                self._look_for_attention(function, args, kwargs, result)
            if not self._pass.layers:
                self._inputs.pass_on((args, kwargs), changed)
            self._lineage.pass_on((args, kwargs), changed, moves=getattr(function, "__name__", "") in _MOVES)
            return result

    def _look_for_attention(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        call: DenseCall | None
        if function in FUNCTIONS:
            with torch.no_grad(), torch.autocast(next(tensors_in(result)).device.type, enabled=False):
                call = FUNCTIONS[function](*args, **kwargs)
        else:
            call = self._calls[-1].eager.see(function, args, kwargs, result)
        if call is None:
            return
        ancestry, (queries, keys) = self._lineage.of(call.queries), call.weights.shape[-2:]
        if queries != keys or ancestry != self._lineage.of(call.keys):
            self._leave_out(_CROSS)
        elif name := self._free_name(ancestry):
            caller, inputs = self._calls[-1], self._pass.inputs
            mask = inputs[caller.in_decoder].get("attention_mask")
            asking, asked = self._inputs.of(call.queries), self._inputs.of(call.keys)
            if asking and asked and not asking & asked:
                self.two_inputs.add(name)
            self._add(name, Padded.of(call, self._spool, caller.positions, mask), call.queries, result)

    def _note_edges(self, read: Callable[[], EdgeCall]) -> None:
        self._edge_calls[id(self._calls[-1].module)] = read()

    def _add_edges(self, edges: EdgeCall, output: Any) -> None:
        given = self._calls[-1].arguments
        states = list(tensors_in(given.get("x", next(iter(given.values())))))  # two if bipartite
        ancestry = self._lineage.of(states)
        if states[0] is not states[-1] and not torch.equal(states[0], states[-1]):
            self._leave_out(_CROSS)
        elif name := self._free_name(ancestry):
            self._add(name, OnEdges.of(edges, self._spool, len(states[0])), states, output)

    def _free_name(self, ancestry: int) -> str | None:
        """A module that is applied again to its own result, as in ALBERT, is numbered."""
        name = self._calls[-1].name
        if self._starts_over(name, ancestry):
            if len(self._calls) > 1:
                self._leave_out(_AGAIN)
                return None
            self._end_pass()
        earlier = sum(seen.name.split("#")[0] == name for seen in self._pass.layers)
        return f"{name}#{earlier + 1}" if earlier else name

    def _starts_over(self, name: str, ancestry: int) -> bool:
        """Whether this module has attended in this pass, and now gets input that owes nothing to that."""
        bits = [seen.bit for seen in self._pass.layers if f"{seen.name}.".startswith(f"{name}.")]
        return bool(bits) and not any(bit & ancestry for bit in bits)

    def _add(self, name: str, attention: Padded | OnEdges, queries: Any, output: Any) -> None:
        caller, ancestry, moved = self._calls[-1], self._lineage.of(queries), self._lineage.is_moved(queries)
        bit = self._lineage.new_layer(output)
        self._pass.layers.append(Seen(name, attention, caller.in_decoder, bit, ancestry, moved))
        self.saw_training |= caller.module.training
        self._account()

    def _leave_out(self, reason: str) -> None:
        self.left_out.setdefault(self._calls[-1].name, reason)
        self._account()

    def _account(self) -> None:
        for call in self._calls:
            call.accounted_for = True

    def _end_pass(self) -> None:
        if self._pass.layers:
            self.passes.append(self._pass)
        self._pass = Pass()


def _is_one_operation(module: nn.Module) -> bool:
    """Such as nn.Softmax, which counts as a step of the module that calls it."""
    return type(module).__module__.startswith("torch.nn") and not (module._modules or module._parameters)

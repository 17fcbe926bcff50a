"""Tell a watcher of every torch function and every module that runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..libraries import pyg


class Hooks(TorchFunctionMode, ABC):
    """Calls `entered` and `left` around each module of a model, and `ran` after each torch function.

    Other threads are ignored, and so are a backward pass and whatever runs while it is `paused`.
    """

    def __init__(self, model: nn.Module, also: Collection[nn.Module]) -> None:
        """A module as small as nn.Linear counts as a step of its caller, unless it is in `also`."""
        super().__init__()
        self.model, self.scripted = model, list[str]()
        self._also, self._thread, self._busy = also, threading.get_ident(), False

    @abstractmethod
    def entered(self, name: str, module: nn.Module, positional: Any, keywords: Any) -> Any:
        """A module is about to run. Returns the positional and keyword arguments that it runs on."""

    @abstractmethod
    def left(self, module: nn.Module, positional: Any, output: Any) -> Any:
        """A module has finished. Returns the output that its caller gets, or None for its own."""

    @abstractmethod
    def ran(self, function: Any, arguments: Any, keywords: Any, result: Any) -> Any:
        """A torch function has run. Returns the result that the model goes on with."""

    @contextmanager
    def hooked(self) -> Iterator[None]:
        with ExitStack() as undo:
            for name, module in self.model.named_modules():
                for handle in self._hook(name or type(module).__name__, module):
                    undo.callback(handle.remove)
            undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(self)
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_busy, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = was_busy

    def _hook(self, name: str, module: nn.Module) -> Iterator[Any]:
        if isinstance(module, torch.jit.ScriptModule):
            is_inner = any(name.startswith(f"{outer}.") for outer in self.scripted)
            if not is_inner and (module is self.model or not isinstance(self.model, torch.jit.ScriptModule)):
                self.scripted.append(name)
        elif module is self.model or module in self._also or not _is_one_operation(module):
            yield module.register_forward_pre_hook(
                self._guarded(partial(self.entered, name)), with_kwargs=True
            )
            yield module.register_forward_hook(self._guarded(self.left), always_call=True)

    def _guarded(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any) -> Any:
            if self._busy or threading.get_ident() != self._thread:
                return None
            with self.paused():
                return hook(*arguments)

        return guarded

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._busy:
            return function(*args, **kwargs)
        self._busy = True
        try:
            result = function(*args, **kwargs)
            if _holds_tensors(result) or function is Tensor.__setitem__:
                return self.ran(function, args, kwargs, result)
            return result
        finally:
            self._busy = False


def _holds_tensors(result: Any) -> bool:
    return isinstance(result[0] if isinstance(result, tuple | list) and result else result, Tensor)


def _is_one_operation(module: nn.Module) -> bool:
    """Such as nn.Softmax or PyG's sum of messages, which counts as a step of the module that calls it."""
    is_torchs_own = type(module).__module__.startswith("torch.nn") and not module._modules
    return is_torchs_own or pyg.is_plain_aggregation(module)

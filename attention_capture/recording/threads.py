"""Follow a model into the threads that call it. Torch shows its functions only to the thread that asks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn
from torch.overrides import TorchFunctionMode

from attngraph_store.support.errors import AttngraphError

from ..libraries import transformers

_PAGED = "a paged cache mixes all texts in one line, which cannot be followed: generate with another cache"
_TURNS: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()


class _Thread(threading.local):
    """Each thread sees its own values. `running` has its open module calls, with what to undo after each."""

    def __init__(self) -> None:
        self.is_traced = self.is_guest = self.is_paused = False
        self.running: list[tuple[nn.Module, ExitStack | None]] = []


class Threads:
    """The thread that opened the `with` block, and its guests: other threads that call the model meanwhile.

    Whoever runs the model holds the `turn`, so calls never overlap.
    """

    def __init__(self, model: nn.Module) -> None:
        self.turn = _TURNS.setdefault(model, threading.RLock())
        self.own, self.is_open, self._model = _Thread(), False, model
        self._visits: set[threading.Event] = set()
        self._refusals: list[AttngraphError] = []

    @contextmanager
    def followed_by(self, mode: TorchFunctionMode) -> Iterator[None]:
        """The block ends once its guests are done, and raises what was refused to them."""
        self._mode = mode
        self.is_open = self.own.is_traced = True
        try:
            with mode, self._generating_for_guests():
                yield
            with self.turn:
                visits = list(self._visits)
            for visit in visits:
                visit.wait()
        finally:
            with self.turn:
                self.is_open = self.own.is_traced = False
                del self._mode
            while self.own.running:  # after a KeyboardInterrupt, which runs no hooks
                self.leave()
        if self._refusals:
            raise self._refusals[0]

    def enter(self, name: str, module: nn.Module) -> None:
        if self.own.running:
            self.own.running.append((module, None))
            return
        if not self.own.is_traced and module is not self._model:
            raise self.noted(
                AttngraphError(
                    f"{name} was called in another thread, apart from the model, as DataParallel does on "
                    "several devices. Call the model itself, or open the with block in that thread"
                )
            )
        undo = ExitStack()
        undo.enter_context(self.turn)
        undo.enter_context(self._visit())
        self.own.running.append((module, undo))

    def leave(self) -> None:
        if (undo := self.own.running.pop()[1]) is not None:
            undo.close()

    def noted(self, refusal: AttngraphError) -> AttngraphError:
        """An error in a guest would end only that thread, and the block would go on unaware."""
        if self.is_open and (self.own.is_guest or not self.own.is_traced):
            self._refusals.append(refusal)
        return refusal

    @contextmanager
    def _visit(self) -> Iterator[None]:
        done = threading.Event()
        with ExitStack() as undo:
            with self.turn:
                if self.is_open and not self.own.is_traced:
                    self._visits.add(done)
                    self.own.is_traced = self.own.is_guest = True
                    undo.callback(self._end_visit, done)
                    undo.enter_context(self._mode)
            yield

    def _end_visit(self, done: threading.Event) -> None:
        self.own.is_traced = self.own.is_guest = False
        self._visits.discard(done)
        done.set()

    @contextmanager
    def _generating_for_guests(self) -> Iterator[None]:
        """`generate` moves nodes between its calls of the model, so a guest is traced for all of it."""
        generate: Callable[..., Any] | None = getattr(self._model, transformers.GENERATE, None)
        if isinstance(generate, nn.Module) or not callable(generate):
            yield
            return

        @wraps(generate)
        def traced(*arguments: Any, **keywords: Any) -> Any:
            with self._visit():
                try:
                    if transformers.is_paged(keywords):
                        raise AttngraphError(_PAGED)
                    return generate(*arguments, **keywords)
                except AttngraphError as refusal:
                    self.noted(refusal)
                    transformers.end_stream(keywords)
                    raise

        attributes = vars(self._model)
        earlier = attributes.get(transformers.GENERATE)
        attributes[transformers.GENERATE] = traced
        try:
            yield
        finally:
            attributes.pop(transformers.GENERATE, None)
            if earlier is not None:
                attributes[transformers.GENERATE] = earlier

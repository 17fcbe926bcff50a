"""Gradient checkpointing runs layers again in the backward pass, where nothing is traced or changed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import checkpoint


def _run(function: Callable[..., Any], _keeps_random_state: bool, *arguments: Any) -> Any:
    return function(*arguments)


def _nothing_around(*_: Any, **__: Any) -> Iterator[None]:
    yield


# Models import `checkpoint` by name, and it looks these two up on each call: one for each of its kinds.
_PLAIN = {
    "CheckpointFunction": SimpleNamespace(apply=_run),
    "_checkpoint_without_reentrant_generator": _nothing_around,
}
_lock, _torchs_own, _open_blocks = threading.Lock(), dict[str, Any](), 0


@contextmanager
def without_checkpointing() -> Iterator[None]:
    """Inside, torch's `checkpoint` only calls its function. Gradients are the same, and take more memory."""
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _torchs_own.update({name: getattr(checkpoint, name) for name in _PLAIN})
            vars(checkpoint).update(_PLAIN)
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                vars(checkpoint).update(_torchs_own)


def is_hidden_from_autograd() -> bool:
    """Whether the backward pass will not use what runs now, as in other libraries' checkpointing."""
    if not torch._C._is_fwd_grad_enabled():  # so it is within a custom autograd function
        return not torch.is_inference_mode_enabled() and not torch.is_grad_enabled()
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and getattr(hooks[0], "__module__", None) == checkpoint.__name__


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1

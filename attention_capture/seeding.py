"""Set torch's process-wide state for a while, and leave the caller's as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# torch's generator is process-wide, and a Dask worker may run jobs on several threads.
_generator_lock = threading.RLock()
_dtype_lock = threading.Lock()
_dtypes_before: list[torch.dtype] = []


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    with _generator_lock, torch.random.fork_rng([device] if device.startswith("cuda") else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def in_float32() -> Iterator[None]:
    """The built-in models and their data are float32, whatever `torch.set_default_dtype` was given."""
    with _dtype_lock:
        _dtypes_before.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        with _dtype_lock:  # the last thread to leave puts back what the first one found
            torch.set_default_dtype(_dtypes_before.pop())

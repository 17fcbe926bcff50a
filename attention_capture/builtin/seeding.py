"""Set torch's process-wide state for a while, and leave the caller's as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..devices import keeping_random_states

# torch's generator is process-wide, and a Dask worker may run jobs on several threads.
_generator_lock = threading.RLock()
_dtype_lock = threading.Lock()
_dtypes_before: list[torch.dtype] = []


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """The CPU's generator, and that of `device`. `torch.manual_seed` would reseed every GPU's as well."""
    place = torch.device(device)
    with _generator_lock, keeping_random_states([place]):
        torch.default_generator.manual_seed(int(seed))
        if place.type != "cpu":
            module = torch.get_device_module(place)
            module.set_rng_state(torch.Generator(place).manual_seed(int(seed)).get_state(), place)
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

"""Seed torch for a while, and leave the caller's generators as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# torch's generator is process-wide, and a Dask worker may run jobs on several threads.
_generator_lock = threading.RLock()


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    with _generator_lock, torch.random.fork_rng([device] if device.startswith("cuda") else []):
        torch.manual_seed(seed)
        yield

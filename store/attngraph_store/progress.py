"""Progress bars and notices, both on standard error."""

import logging
import multiprocessing
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("attngraph")


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate with a progress bar that appears only once the work proves to be long."""
    if multiprocessing.parent_process() is not None:
        return steps  # bars from several workers would write over each other
    delay, interval = (1, 0.2) if sys.stderr.isatty() else (10, 10)
    return tqdm(
        steps, desc=description, total=total, leave=False, delay=delay, mininterval=interval, maxinterval=60
    )

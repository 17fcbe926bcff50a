"""Run one function on many items, here or on an executor, and hand back failures beside results."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from typing import TypeVar

from .progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_jobs(
    job: Callable[[Item], Result], items: Sequence[Item], executor: Executor | None, description: str
) -> Iterator[tuple[Item, Result | Exception]]:
    """Yield each item with its result or its exception, in the order in which they finish."""
    if executor is None:
        for item in track(items, description):
            yield item, outcome_of(job, item)
        return
    futures = {executor.submit(job, item): item for item in items}
    try:
        for _, future in zip(track(items, description), as_completed(futures), strict=True):
            yield futures.pop(future), outcome_of(lambda done: done.result(), future)
    finally:
        for future in futures:
            future.cancel()


def outcome_of(job: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return job(item)
    except Exception as error:
        return error

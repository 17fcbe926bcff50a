"""The executor that --jobs or --scheduler asks for."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.memory_limits import available_memory
from attngraph_store.support.resources import cores, parse_size

from .startup import import_igraph_without_plotting


def analysis_jobs(pieces: int, memory: str) -> int:
    """Every core, unless there are fewer pieces of work or the memory would not go round."""
    return max(1, min(cores(), pieces, available_memory() // max(1, parse_size(memory))))


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is not None:
        if jobs is not None:
            raise UsageError("choose either --jobs or --scheduler")
        with _dask_client(scheduler) as client:
            yield client.get_executor(pure=False)
    elif jobs is None or jobs == 1:
        yield None
    else:
        pool = LocalWorkers(jobs)
        try:
            yield pool
        finally:
            pool.stop()


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise AttngraphError("--scheduler needs attngraph's 'dask' extra: pip install '.[dask]'") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AttngraphError(f"cannot reach a Dask scheduler at {address}: {error}") from error


class LocalWorkers(Executor):
    """Processes that each have a pool of their own. In one shared pool, a killed worker fails every job."""

    def __init__(self, count: int) -> None:
        self._dispatchers, self._threads = ThreadPoolExecutor(count), max(1, cores() // count)
        self._pools: dict[int, ProcessPoolExecutor] = {}

    def submit(self, job: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        return self._dispatchers.submit(self._run, job, arguments, options)

    def stop(self) -> None:
        """Running jobs are not waited for: after Ctrl-C nobody wants their results."""
        self._dispatchers.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():
            process.terminate()
        self._dispatchers.shutdown()
        for pool in self._pools.values():
            pool.shutdown()

    def _run(self, job: Callable[..., Any], arguments: Any, options: Any) -> Any:
        slot = threading.get_ident()
        if slot not in self._pools:
            self._pools[slot] = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _prepare, (self._threads,)
            )
        try:
            return self._pools[slot].submit(job, *arguments, **options).result()
        except BrokenProcessPool:
            self._pools.pop(slot).shutdown()
            raise AttngraphError(
                "its worker was killed, perhaps for lack of memory: try fewer --jobs"
            ) from None


def _prepare(threads: int) -> None:
    """Runs in a new worker before NumPy or torch is imported, which read these variables once."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = str(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    import_igraph_without_plotting()

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()

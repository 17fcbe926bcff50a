"""The executor that --jobs or --scheduler asks for."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.memory_limits import available_memory
from attngraph_store.support.resources import cores, parse_size

from .output import say
from .startup import import_igraph_without_plotting

_SECONDS_BETWEEN_LOOKS = 3.0


def analysis_jobs(pieces: int, memory: str) -> int:
    """Every core, unless there are fewer pieces of work or the memory would not go round."""
    return max(1, min(cores(), pieces, available_memory() // max(1, parse_size(memory))))


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is not None:
        if jobs is not None:
            raise UsageError("choose either --jobs or --scheduler")
        with _dask_client(scheduler) as client, _watching_for_workers(client, scheduler):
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


@contextmanager
def _watching_for_workers(client: Any, address: str) -> Iterator[None]:
    """Dask waits for ever. That is right while a cluster's jobs are queued, but the user should know."""
    is_over = threading.Event()

    def watch() -> None:
        had_workers = True
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                has_workers = bool(client.nthreads())
            except Exception:  # a lost scheduler fails the jobs, which say so themselves
                continue
            if had_workers and not has_workers:
                say(
                    f"warning: the Dask scheduler at {address} has no worker, so the work waits. Start one, "
                    "or stop with Ctrl-C: finished runs are kept"
                )
            elif has_workers and not had_workers:
                say("a Dask worker has joined, so the work goes on")
            had_workers = has_workers

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


class LocalWorkers(Executor):
    """Processes that each have a pool of their own. In one shared pool, a killed worker fails every job."""

    def __init__(self, count: int) -> None:
        self._dispatchers, self._threads = ThreadPoolExecutor(count), max(1, cores() // count)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._starting, self._is_stopped = threading.Lock(), False

    def submit(self, job: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        return self._dispatchers.submit(self._run, job, arguments, options)

    def stop(self) -> None:
        """Running jobs are not waited for: after Ctrl-C nobody wants their results."""
        self._dispatchers.shutdown(wait=False, cancel_futures=True)
        with self._starting:  # no process starts after this, so none is missed
            self._is_stopped = True
        for process in multiprocessing.active_children():
            process.terminate()
        self._dispatchers.shutdown()
        for pool in self._pools.values():
            pool.shutdown()

    def _run(self, job: Callable[..., Any], arguments: Any, options: Any) -> Any:
        slot = threading.get_ident()
        try:
            with self._starting:
                if self._is_stopped:
                    raise CancelledError
                if slot not in self._pools:
                    self._pools[slot] = ProcessPoolExecutor(
                        1, multiprocessing.get_context("spawn"), _prepare, (self._threads,)
                    )
                if hasattr(signal, "pthread_sigmask"):
                    # A new process inherits this thread's mask, so Ctrl-C cannot reach it while it starts.
                    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                future = self._pools[slot].submit(job, *arguments, **options)
            return future.result()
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

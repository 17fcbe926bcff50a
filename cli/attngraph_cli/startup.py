"""Savings that touch the whole process, and so belong to the command and not to the libraries."""

import atexit
import gc
import os
import sys


def tune_process() -> None:
    """Call it before NumPy is imported."""
    # NumPy and SciPy each bring an OpenBLAS, whose idle threads would spin while the other's work.
    # They stay awake for 2**21 cycles, which bridges the gap between two blocks of one pass.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "21")
    # The collector would walk every imported object again and again, and once more at exit.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # A thread that comes back from NumPy would wait 5 ms for the other to give up the interpreter.
    sys.setswitchinterval(0.0005)
    # Once glibc has freed a block this large, it reuses smaller ones and no longer maps each anew.
    bytes(30 << 20)


def import_igraph_without_plotting() -> None:
    """igraph imports all of pyplot if it can, which takes longer than a small report."""
    if "matplotlib" not in sys.modules:
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
        try:
            import igraph  # noqa: F401
        finally:
            del sys.modules["matplotlib"]

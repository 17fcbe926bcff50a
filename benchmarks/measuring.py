"""Time a command in a process of its own, and print results as Markdown."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

from attngraph_store.support.resources import format_size
from netsci.formats.page import Page


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {format_size(self.peak_bytes)}"


def measure(module, *arguments, **options):
    """Wall time and peak resident memory of `python -m module`, start-up and imports included.

    With workers, the memory is that of the largest process. `options` go to `Popen`.
    """
    start, command = time.perf_counter(), [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} {arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, peak, output)


def attngraph(*arguments):
    return measure("attngraph_cli", *arguments)


def captured(folder, dataset, variant, *options):
    """The file of a 2L2H run, trained unless `folder` has it, and what capturing it took."""
    cost = attngraph(
        "capture", dataset, "--variant", variant, "--layers", 2, "--heads", 2, "-o", folder, *options
    )
    return next(folder.glob(f"{dataset}*-{variant}-2L2H-seed0.h5")), cost


def show(title, headings, rows):
    print(Page(headings, [[str(cell) for cell in row] for row in rows], [title]).markdown(), flush=True)

"""What test_interruptions.py runs in its child processes, which must be able to import it."""

import io
import os
import resource
import signal
import sys
from pathlib import Path

from attngraph_cli.main import main


def run_command(arguments, folder, limit, ready):
    os.chdir(folder)
    sys.argv, sys.stderr = ["attngraph", *arguments], io.StringIO()
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if limit is not None:  # past it, a write fails as on a full disk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(limit[0], (limit[1], limit[1]))
    ready.set()
    try:
        main()
    finally:
        Path("errors.txt").write_text(sys.stderr.getvalue())

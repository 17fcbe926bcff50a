"""Commands that are killed, that fill the disk, and that run side by side."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import netsci
from attngraph_store.hdf5.description import describe

KILLS = int(os.environ.get("ATTNGRAPH_KILLS", 3))  # of each command
CAPTURE = [
    "capture",
    "planted",
    "--nodes",
    40,
    "--variant",
    "dl,sl",
    "--epochs",
    6,
    "--width",
    16,
    "-o",
    "out",
]
COMMANDS = {
    "capture": [*CAPTURE, "--at-epochs", 2],
    "import": ["import", "in.npy", "-o", "out/earlier.h5", "--overwrite"],
    "verify": ["verify", "out/earlier.h5", "--rows", 4, "--overwrite"],
    "export": ["export", "out/earlier.h5", "-o", "out/earlier.graphml", "--overwrite"],
}
# The server imports torch once, so that each command starts at once and a kill lands in its work.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["attention_capture", "netsci", "igraph", "scipy.stats", "torch._dynamo"])


def start(arguments, limit=None):
    from interrupted import run_command

    ready = processes.Event()
    process = processes.Process(target=run_command, args=([*map(str, arguments)], Path.cwd(), limit, ready))
    process.start()
    ready.wait()
    return process


def finish(arguments, limit=None):
    process = start(arguments, limit)
    process.join()
    return process.exitcode


def files():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.fixture
def reset(dl_file, tmp_path, monkeypatch):
    def lay_out():
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        shutil.copy(dl_file, "out/earlier.h5")
        Path("out/earlier.graphml").write_text("earlier")
        return files()

    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.tile(np.eye(600, dtype=np.float32), (4, 1, 1)))
    return lay_out


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_leaves_each_file_old_or_new_and_a_rerun_recovers(reset, name):
    before, process = reset(), start(COMMANDS[name])
    started = time.monotonic()
    process.join()
    seconds, after = time.monotonic() - started, files()
    assert process.exitcode == 0 and after != before
    for moment in [None, *np.random.default_rng(0).uniform(0, seconds, KILLS - 1)]:
        reset()
        process = start(COMMANDS[name])
        while moment is None and process.is_alive() and not any(Path("out").glob(".*.partial")):
            pass  # the first kill comes in the middle of a write
        time.sleep(moment or 0)
        process.kill()
        process.join()
        visible = {name: data for name, data in files().items() if not name.startswith(".")}
        assert visible.keys() >= before.keys()
        assert all(data in (before.get(name), after[name]) for name, data in visible.items())
        assert finish(COMMANDS[name]) == 0
        assert files() == after


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_an_error_that_harms_nothing(reset, capfd, name):
    before = reset()
    assert finish(COMMANDS[name], (resource.RLIMIT_FSIZE, 3000)) == 1
    assert files() == before
    errors = Path("errors.txt").read_text()
    assert "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("error: ") and "cannot write" in errors.splitlines()[-1]
    assert errors.endswith(": File too large\n")


def test_two_sweeps_and_a_reader_share_a_folder(reset):
    reset()
    sweep = [*COMMANDS["capture"], "--seeds", 3]
    sweeps, read = [start(sweep) for _ in range(2)], set()
    while any(process.is_alive() for process in sweeps):
        for path in set(Path("out").glob("*.h5")) - read:
            describe(path, check=True)
            read.add(path)
        time.sleep(0.001)
    assert [process.exitcode for process in sweeps] == [0, 0]
    assert len(read) > 6 and len(files()) == 2 + 12


def test_a_closed_pipe_and_ctrl_c_end_quietly(tmp_path):
    netsci.from_arrays([np.eye(2)], node_names=["a" * 10**6, "b"]).save(tmp_path / "run.h5")
    command, pipes = (
        [sys.executable, "-m", "attngraph_cli"],
        {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE},
    )
    for stop in (lambda process: process.stdout.close(), lambda process: process.send_signal(signal.SIGINT)):
        process = subprocess.Popen([*command, "report", tmp_path / "run.h5"], **pipes)
        process.stdout.read(1)  # it now waits on a full pipe
        stop(process)
        assert process.communicate()[1] == b""

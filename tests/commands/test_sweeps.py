"""Sweeps that are stopped, fail in part, or run elsewhere."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import LocalCluster

import netsci
from attention_capture import Config, Dataset, planted_graph, sweep

# The runs of the `study` fixture.
STUDY = ["planted", "--nodes", "60", "--layers", "2", "--heads", "2", "--epochs", "20", "--width", "32"]
STUDY += ["--seeds", "2", "-o", "runs"]


def start(*arguments, cwd):
    return subprocess.Popen(
        [sys.executable, "-m", "attngraph_cli", *arguments],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )


def wait_for_a_run(folder, process):
    while not list(folder.glob("runs/*.h5")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def assert_same_runs(folder, study):
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in study.iterdir())
    for path in study.iterdir():
        ours, expected = netsci.load(folder / path.name), netsci.load(path)
        np.testing.assert_allclose(ours.graph().to_numpy(), expected.graph().to_numpy(), atol=1e-5)
        assert ours.provenance == expected.provenance


@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGKILL, "1"), (signal.SIGINT, "2")])
def test_a_stopped_sweep_continues_where_it_stopped(attngraph, study, tmp_path, stop, jobs):
    process = start("capture", *STUDY, "--jobs", jobs, cwd=tmp_path)
    wait_for_a_run(tmp_path, process)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*.h5")}
    assert process.returncode != 0
    assert len(finished) < 10
    resumed = attngraph("capture", *STUDY)
    assert (resumed.status, f"{len(finished)} reused" in resumed.out) == (0, True)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert_same_runs(tmp_path / "runs", study)


def test_a_file_of_another_configuration_is_named_and_kept_while_the_rest_run(attngraph, tmp_path):
    quick = ["capture", "planted", "--nodes", 40, "-o", "runs", "--variant"]
    attngraph(*quick, "sl", "--epochs", 1)
    path = tmp_path / "runs/planted-n40-sl-1L1H-seed0.h5"
    before = path.read_bytes()
    done = attngraph(*quick, "sl,dl", "--epochs", 2)
    assert (done.status, done.out, path.read_bytes()) == (1, "runs: 1 failed, 1 trained\n", before)
    assert f"error: {path.name}: the file that is there was made with epochs 1, not 2" in done.err
    assert attngraph(*quick, "sl", "--epochs", 2, "--overwrite").out == "runs: 1 trained\n"


def test_a_file_of_other_data_is_not_reused(tmp_path):
    data, configs = planted_graph(40), [Config(variant="sc", epochs=1)]
    sweep(data, configs, tmp_path)
    [outcome] = sweep(Dataset(data.name, data.features, data.labels, data.edges[:, 1:]), configs, tmp_path)
    assert (outcome.status, "other data" in outcome.error) == ("failed", True)


def test_dask_finishes_a_sweep_and_a_report_when_one_of_two_workers_is_killed(attngraph, study, tmp_path):
    with LocalCluster(n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=60)
            process = start("capture", *STUDY, "--scheduler", address, cwd=tmp_path)
            wait_for_a_run(tmp_path, process)
            assert all(worker.processing for worker in cluster.scheduler.workers.values())
            workers[0].kill()
            assert process.wait(120) == 0, process.stderr.read()
            remote = attngraph("report", "runs", "--format", "json", "--scheduler", address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_same_runs(tmp_path / "runs", study)
    local = attngraph("report", "runs", "--format", "json", "--jobs", 1)
    assert json.loads(remote.out) == [pytest.approx(row, abs=1e-6) for row in json.loads(local.out)]

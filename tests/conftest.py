import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_root():
    root = os.environ.get("ATTNGRAPH_DATA")
    if not root or not (Path(root) / "WebKB").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ATTNGRAPH_DATA does not name the datasets")
    return Path(root)


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """All five models, 2L2H with two seeds, briefly trained on a small planted graph. Read only."""
    from attention_capture import grid, planted_graph, sweep

    folder = tmp_path_factory.mktemp("study")
    outcomes = sweep(planted_graph(60), grid(layers=[2], heads=[2], seeds=2, epochs=20, width=32), folder)
    assert [outcome.status for outcome in outcomes] == ["trained"] * 10
    return folder


@pytest.fixture(scope="session")
def dl_file(study):
    return study / "planted-n60-dl-2L2H-seed0.h5"


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def attngraph(monkeypatch, capfd, tmp_path):
    """Run the command in this process, in an empty folder. An uncaught exception fails the test."""
    import logging

    from attngraph_cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("attngraph_cli.main.tune_process", lambda: None)
    log = logging.getLogger("attngraph")
    for name in ("handlers", "propagate"):  # main() changes them
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["attngraph", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code, *capfd.readouterr())

    return run

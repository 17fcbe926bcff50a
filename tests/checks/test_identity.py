"""A run states what it is, and is grouped by that and by nothing else."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import netsci
from attention_capture import record

RELEASED = Path(__file__).parents[1] / "release"


def weights(self_loop):
    """Eight nodes that each keep this share of their attention."""
    return [self_loop * np.eye(8) + (1 - self_loop) * (1 - np.eye(8)) / 7]


def mass(seed, epoch, rate):
    return rate + epoch / 100 + seed / 1000


@pytest.fixture
def stated(tmp_path):
    for seed, epoch, rate in np.ndindex(3, 2, 2):
        rate = (0.2, 0.5)[rate]
        run = netsci.from_arrays(
            weights(mass(seed, epoch, rate)),
            name="toy",
            seed=seed,
            epoch=epoch,
            meta={"lr": rate, "width": 8},
        )
        run.save(tmp_path / f"stated/lr{rate}-epoch{epoch}-seed{seed}.h5")
    return tmp_path / "stated"


@pytest.fixture
def unstated(tmp_path):
    for folder, number in np.ndindex(2, 3):
        netsci.from_arrays(weights(0.2 + folder / 2 + number / 10)).save(
            tmp_path / f"plain/{folder}/{number}.h5"
        )
    return tmp_path / "plain"


@pytest.mark.parametrize("average_seeds", [False, True])
def test_what_runs_state_becomes_columns_and_groups_them(stated, average_seeds):
    table = netsci.metrics(stated, by="config", only="self_loops", average_seeds=average_seeds)
    rows = table[["name", "lr", "width", "epoch", "runs"]].to_numpy().tolist()
    assert rows == [["toy", rate, 8, epoch, 3] for rate in (0.2, 0.5) for epoch in (0, 1)]
    assert table.self_loop_mass.tolist() == pytest.approx([0.201, 0.211, 0.501, 0.511])
    if not average_seeds:
        assert table.self_loop_mass_std.tolist() == pytest.approx([0.001] * 4, abs=1e-6)


def test_stability_compare_and_dynamics_group_alike(stated, attngraph):
    table = netsci.stability(stated)
    assert table.configuration.tolist() == [f"toy 1L1H lr={r} epoch={e}" for r in (0.2, 0.5) for e in (0, 1)]
    assert (table.runs.tolist(), table.lr.tolist()) == ([3] * 4, [0.2, 0.2, 0.5, 0.5])
    compared = netsci.compare(stated.glob("lr0.2-epoch1*"), stated.glob("lr0.5-epoch1*"), only="self_loops")
    assert compared.paired
    assert "toy 1L1H lr=0.5" in attngraph("compare", *stated.glob("*epoch1*"), "--only", "self_loops").out
    figure = netsci.plot_dynamics(netsci.metrics(stated, by="config", only="self_loops"))
    lines, labels = figure.axes[0].get_legend_handles_labels()
    assert labels == ["toy 1L1H lr=0.2", "toy 1L1H lr=0.5"]
    assert lines[1].get_ydata() == pytest.approx([0.501, 0.511])
    assert "lr=0.5" in attngraph("report", stated, "--by", "config", "--only", "self_loops").out


def test_runs_that_state_no_seed_are_pooled_only_when_told(unstated, attngraph):
    assert netsci.metrics(unstated, by="config", only="self_loops").runs.tolist() == [1] * 6
    assert netsci.stability(unstated).runs.tolist() == [1] * 6
    assert "--as-seeds" in attngraph("stability", unstated).out
    with pytest.raises(netsci.UsageError, match=r"one has 3.*as_seeds=True"):
        netsci.compare(unstated / "0", unstated / "1")
    told = netsci.metrics(unstated, by="config", only="self_loops", as_seeds=True)
    assert told.self_loop_mass.tolist() == pytest.approx([0.3, 0.8])
    rows = json.loads(attngraph("stability", unstated, "--as-seeds", "--format", "json").out)
    assert [row["runs"] for row in rows] == [3, 3]
    assert not netsci.compare(unstated / "0", unstated / "1", as_seeds=True, only="self_loops").paired


def test_a_name_or_a_seed_that_comes_twice():
    runs = [netsci.from_arrays(weights(share), name="toy") for share in (0.2, 0.4)]
    assert netsci.metrics(runs, by="config", only="self_loops").runs.tolist() == [1, 1]
    runs = [netsci.from_arrays(weights(share), name="toy", seed=1) for share in (0.2, 0.4)]
    with pytest.raises(netsci.AttngraphError, match="configuration and seed"):
        netsci.metrics(runs, by="config")


def test_an_earlier_file_is_told_what_it_is_and_keeps_its_results():
    run = netsci.load(RELEASED / "version1/dense.h5", name="old", epoch=7, meta={"note": "a"})
    row = netsci.metrics(run, only="self_loops").iloc[0]
    assert (row["name"], row.epoch, row.note, row.seed) == ("old", 7, "a", 0)
    assert row.width == run.provenance["config"]["width"]
    assert len(run.verification.knockouts)


def test_runs_may_state_different_settings():
    metas = [{"depth": 3}, {"rate": 0.5, "warm": True, "kind": "=a"}, None]
    runs = [netsci.from_arrays(weights(0.3), meta=meta) for meta in metas]
    table = netsci.metrics(runs, only="self_loops")
    columns = list(table)
    assert columns[columns.index("direction") + 1 : columns.index("epoch")] == [
        "depth",
        "rate",
        "warm",
        "kind",
    ]
    assert table.depth.tolist() == [3, pd.NA, pd.NA]


def test_a_recording_and_an_import_state_it_too(tmp_path, attngraph):
    model, x = torch.nn.MultiheadAttention(4, 1).eval(), torch.ones(3, 4).cumsum(0)
    with record(model) as recording:
        model(x, x, x)
    with pytest.raises(netsci.UsageError, match="'heads' in `meta=` is a column"):
        recording.save(tmp_path / "a.h5", meta={"heads": 1})
    meta = {"lr": torch.tensor(0.5), "opt": "adam", "self_loop_mass": 2}
    recording.save(tmp_path / "a.h5", name="own", seed=np.int64(1), epoch=5, meta=meta)
    np.save(tmp_path / "b.npy", weights(0.3))
    flags = ["--name", "own", "--seed", 2, "--epoch", 5, "--meta", "lr=0.5", "--meta", "opt=adam"]
    attngraph("import", tmp_path / "b.npy", "-o", tmp_path / "b.h5", *flags)
    table = netsci.metrics([tmp_path / "a.h5", tmp_path / "b.h5"], only="self_loops")
    rows = table[["name", "seed", "epoch", "lr", "opt"]].to_numpy().tolist()
    assert rows == [["own", seed, 5, 0.5, "adam"] for seed in (1, 2)]
    assert (table.input_self_loop_mass[0], table.self_loop_mass[0] < 1) == (2, True)


def test_every_label_of_a_table_is_refused_as_a_setting():
    many = RELEASED / "version1/many.h5"
    tables = [netsci.metrics(many, by=by, only="self_loops") for by in ("head", "config", "run")]
    for name in {name for table in tables for name in table} - set(netsci.load(many).provenance["settings"]):
        with pytest.raises(netsci.UsageError, match="is a column of the tables"):
            netsci.from_arrays(weights(0.3), meta={name: 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meta": {"seed": 1}}, "give it as `seed=`"),
        ({"meta": {"sizes": [1, 2]}}, "'sizes' in `meta=` must be text, a finite number"),
        ({"meta": {"loss": float("nan")}}, "finite number"),
        ({"meta": {"grid": np.ones(2)}}, "finite number"),
        ({"meta": {3: 1}}, "must be text"),
        ({"meta": "lr=1"}, "must be a dict"),
        ({"name": 3}, "must be some text"),
        ({"seed": 1.5}, "whole number"),
        ({"epoch": -1}, "at least 0"),
    ],
)
def test_what_cannot_be_a_column_is_refused(options, message):
    with pytest.raises(netsci.UsageError, match=message):
        netsci.from_arrays(weights(0.3), **options)

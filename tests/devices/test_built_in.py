"""Training, rebuilding and verifying the built-in models give what the CPU gives."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from devices.situations import DEVICE, require_close

import attention_capture as ac
import netsci
from attngraph_store.hdf5.reader import read_record
from benchmarks import gpu

pytestmark = pytest.mark.usefixtures("without_float64")

CONFIG = ac.Config(variant="dl", layers=1, heads=2, width=8, epochs=2, dropout=0)


def molecules():
    from torch_geometric.data import Data

    torch.manual_seed(0)
    ring = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
    edges, sizes = torch.cat([ring, ring.flip(0)], 1), [4, 5] * 6
    graphs = [Data(torch.randn(n, 3), edges, y=torch.tensor([i // 2 % 2])) for i, n in enumerate(sizes)]
    parts = np.repeat(["train", "val", "test"], 4)
    return ac.GraphSet.from_pyg("rings", [graph.to(DEVICE) for graph in graphs], metric="rocauc", parts=parts)


@contextmanager
def careless_caller():
    with DEVICE, torch.autocast(DEVICE.type, torch.bfloat16), torch.autocast("cpu", torch.bfloat16):
        yield


def results_of(data, config, folder, device):
    path = ac.capture(data, config, folder / device, device=device)
    run, model = netsci.load(path), ac.rebuild(path, device=device)
    return {
        "attention": run.graph(sample=0, layer=0, head=0).to_numpy(),
        "losses": read_record(path).arrays["curve/train_loss"][...],
        "effects": netsci.explain(run, model, steps=1, checks=0).heads.sort_values("head").effect,
        "influence": model.influence([0, 5]),
        "knocked out": model.predict(masked_keys=[0], prior=True, silenced=[(0, 0)]),
    }


@pytest.mark.parametrize(
    ("variant", "make"),
    [
        *((variant, lambda: ac.planted_graph(30)) for variant in ("sc", "sl", "dlb", "dl", "sat")),
        ("sat", molecules),
    ],
)
def test_training_and_rebuilding(variant, make, tmp_path):
    config = replace(CONFIG, variant=variant, heads=1 if variant == "sc" else 2)
    expected = results_of(make(), config, tmp_path, "cpu")
    with careless_caller():
        found = results_of(make(), config, tmp_path, str(DEVICE))
    require_close(found, expected, 0.02)  # Adam takes a whole step on a gradient that is only rounding


def test_verify(tmp_path):
    path, found = ac.capture(ac.planted_graph(20), replace(CONFIG, variant="dlb"), tmp_path), []
    for device in ("cpu", str(DEVICE)):
        with careless_caller():
            verified = netsci.verify(path, ac.rebuild(path, device=device), rows=4, overwrite=True)
        found.append({"distance": verified.influence.distance, "moved": verified.knockouts.moved})
    require_close(found[1], found[0], 0.01)


def test_a_stopped_training_goes_on_with_the_dropout_of_its_device(tmp_path):
    data, config = ac.planted_graph(30), replace(CONFIG, variant="dl", dropout=0.5, epochs=3)
    before = torch.get_device_module(DEVICE).get_rng_state(DEVICE)
    ac.capture(data, config, tmp_path / "stopped", device=str(DEVICE), at_epoch=1)
    resumed, straight = (
        read_record(ac.capture(data, config, tmp_path / name, device=str(DEVICE))).arrays["curve/train_loss"][
            ...
        ]
        for name in ("stopped", "straight")
    )
    np.testing.assert_allclose(resumed, straight, rtol=1e-4)
    assert torch.equal(torch.get_device_module(DEVICE).get_rng_state(DEVICE), before)


def test_the_benchmarks_run(tmp_path, capsys):
    gpu.training(str(DEVICE), nodes=20, epochs=1)
    shape = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 9}
    gpu.recording(str(DEVICE), tmp_path, {"a short text": (1, 4)}, rounds=1, **shape)
    printed = capsys.readouterr().out
    assert (printed.count("2L2H"), printed.count("a short text")) == (3, 2)

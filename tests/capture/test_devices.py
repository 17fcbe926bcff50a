"""Generators, refusals and ways out, with stand-ins for the devices and operators that a machine may lack."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from attention_capture import Config, capture, cpu_products, planted_graph, rebuild, sweep
from attention_capture.builtin.seeding import seeded
from attngraph_store.support.errors import UsageError

CONFIG = Config(variant="dl", width=8, epochs=1)


def device_tests(device):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/devices"]
    root, environment = Path(__file__).parents[2], os.environ | {"ATTNGRAPH_DEVICE": device}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def test_everything_runs_on_an_emulated_gpu():
    finished = device_tests("emulated")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout


def test_the_gpu_check_fails_without_its_gpu():
    finished = device_tests("cuda:99")
    assert finished.returncode == 1
    assert "no GPU was checked" in finished.stdout + finished.stderr


def test_a_capture_on_the_cpu_touches_no_generator_of_the_callers(tmp_path, monkeypatch):
    seeded_devices = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: seeded_devices.append("cuda"))
    monkeypatch.setattr(torch.mps, "manual_seed", lambda _: seeded_devices.append("mps"))
    torch.manual_seed(5)
    assert seeded_devices == ["cuda", "mps"]  # so the stand-ins do see it
    before = torch.get_rng_state()
    rebuild(capture(planted_graph(40), CONFIG, tmp_path))
    assert seeded_devices == ["cuda", "mps"]
    assert torch.equal(torch.get_rng_state(), before)


def test_only_the_chosen_gpu_is_seeded_and_it_is_restored_after_a_failure(monkeypatch):
    states, cpu_generator = {0: "the first's", 1: "the second's"}, torch.Generator
    gpus = SimpleNamespace(
        get_rng_state=lambda device: states[device.index],
        set_rng_state=lambda state, device: states.update({device.index: state}),
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: gpus)
    monkeypatch.setattr(torch, "Generator", lambda _: cpu_generator())
    with pytest.raises(KeyboardInterrupt), seeded(3, "cuda:1"):
        within, drawn = dict(states), torch.rand(2)
        raise KeyboardInterrupt
    assert states == {0: within[0], 1: "the second's"} == {0: "the first's", 1: "the second's"}
    assert torch.equal(within[1], cpu_generator().manual_seed(3).get_state())
    assert torch.equal(drawn, torch.rand(2, generator=cpu_generator().manual_seed(3)))


@pytest.mark.parametrize("device", ["mps", "mps:0"])
def test_mps_is_refused_before_any_work(tmp_path, device):
    data = planted_graph(40)
    with ThreadPoolExecutor(1) as workers:
        for attempt in (
            lambda: capture(data, CONFIG, tmp_path / "runs", device=device),
            lambda: sweep(data, [CONFIG], tmp_path / "runs", device=device, executor=workers),
            lambda: rebuild(capture(data, CONFIG, tmp_path), device=device),
        ):
            with pytest.raises(UsageError, match="'mps' is not supported"):
                attempt()
    assert not (tmp_path / "runs").exists()


def failing(error, beyond=0):
    def operator(left, right):
        if left.numel() > beyond:
            raise error
        return left @ right

    return operator


@pytest.mark.parametrize(
    ("capabilities", "operator"),
    [
        ({}, None),
        (None, None),
        ({"cpu_name": "AMD"}, failing(AttributeError("it is gone"))),
        ({"cpu_name": "AMD"}, failing(RuntimeError("no kernel for this shape"), beyond=6)),
        ({"cpu_name": "AMD"}, lambda left, right: left @ right + 1),
        ({"cpu_name": "Intel Xeon"}, failing(AssertionError("MKL is the faster here"))),
    ],
    ids=["no name", "no capabilities", "no operator", "fails when large", "wrong", "intel"],
)
def test_products_are_right_whatever_becomes_of_the_private_parts_of_torch(
    monkeypatch, capabilities, operator
):
    monkeypatch.setattr(cpu_products, "_SMALL_PRODUCT", 0)
    monkeypatch.setattr(cpu_products, "_prefers_onednn", cpu_products._prefers_onednn.__wrapped__)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    if capabilities is None:
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    if operator is not None:
        monkeypatch.setattr(cpu_products, "_onednn_product", operator)
    left, right = torch.randn(2, 5, 4), torch.randn(2, 4, 3)
    torch.testing.assert_close(cpu_products.product(left, right), left @ right)

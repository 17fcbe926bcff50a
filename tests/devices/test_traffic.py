"""What goes between the host and the device, counted by the emulated one."""

import numpy as np
import pytest
import torch
from devices.situations import DEVICE, Subject, llama, logits_of, made
from torch import nn

import attention_capture as ac

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")


class Busy(nn.Module):
    """One attention layer among many steps that gather, index and multiply."""

    def __init__(self, steps):
        super().__init__()
        self.attention, self.linear, self.steps = nn.MultiheadAttention(4, 2), nn.Linear(4, 4), steps

    def forward(self, x, order):
        for _ in range(self.steps):
            x = self.linear(x[order]).tanh().index_select(0, order)
        return self.attention(x, x, x)[0]


def recording(subject):
    with ac.record(subject.model):
        subject()


def intervening(subject):
    with ac.intervene(subject.model, masked_keys=[1], silenced=[(0, 0)]):
        subject()


def transfers(hardware, work, subject):
    """Beyond those of the model itself."""
    subject.to(DEVICE).model.eval()
    counts = []
    for each in (work, Subject.__call__):
        hardware.__init__()
        each(subject)
        counts.append(len(hardware.downloads) + len(hardware.uploads))
    return counts[0] - counts[1]


@pytest.mark.parametrize("work", [recording, intervening])
def test_transfers_do_not_grow_with_the_operations(hardware, work):
    inputs = {"x": torch.randn(5, 4), "order": torch.tensor([1, 0, 3, 2, 4])}
    few, many = (transfers(hardware, work, Subject(Busy(steps), inputs, "")) for steps in (1, 9))
    assert 0 < few == many


@pytest.mark.parametrize(("work", "most"), [(recording, 20), (intervening, 35)])
@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_a_layer_costs_few_transfers(hardware, work, most, kernel):
    one, two = (transfers(hardware, work, llama(kernel, layers)) for layers in (1, 2))
    assert 0 < two - one <= most


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_index_that_was_written_to_is_fetched_again(hardware, mode, tmp_path):
    class Reordering(Busy):
        def forward(self, x, order):
            order = order.clone()
            x[order]
            order.data.copy_(order.roll(1))
            x = x[order]
            return self.attention(x, x, x)[0]

    subject = Subject(Reordering(0).eval(), {"x": torch.randn(5, 4), "order": torch.arange(5)}, "", mode)
    expected = subject.recorded(tmp_path / "cpu.h5")[0].graph().to_numpy()
    found = subject.to(DEVICE).recorded(tmp_path / "run.h5")[0].graph().to_numpy()
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_replay_is_checked_without_downloading_the_weights(hardware, tmp_path):
    subject = Subject(Busy(0), {"x": torch.randn(50, 4), "order": torch.arange(50)}, "").to(DEVICE)
    subject.model.eval()
    _, recorded = subject.recorded(tmp_path / "run.h5")
    hardware.__init__()
    recorded.replay()
    assert 0 < sum(hardware.downloads) < 50 * 50 * 4


def test_only_the_device_of_the_model_is_touched(hardware, tmp_path):
    subject = made("gat").to("emulated:1")
    intervening(subject)
    subject.recorded(tmp_path / "run.h5")[1].replay(logits=logits_of).head_gradients(seed=0)
    config = ac.Config(variant="dl", width=8, epochs=1)
    ac.rebuild(ac.capture(ac.planted_graph(20), config, tmp_path, device="emulated:1"), device="emulated:1")
    assert set(hardware.uses) == {1}


def test_work_on_the_cpu_touches_no_gpu(hardware, tmp_path):
    intervening(made("gat"))
    ac.rebuild(ac.capture(ac.planted_graph(20), ac.Config(variant="dl", width=8, epochs=1), tmp_path))
    assert not hardware.uses

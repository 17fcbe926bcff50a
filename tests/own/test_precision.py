"""Autocast, half precision and closed kernels on the CPU. What needs another device is in tests/devices."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch_geometric.nn import GATConv

import netsci
from attention_capture import intervene, record
from attngraph_store.support.errors import AttngraphError

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")

TOKENS = torch.arange(3, 15)[None]


class Mixer(nn.Module):
    def __init__(self, own_autocast=False, middle=torch.float32):
        super().__init__()
        self.embed, self.attention = nn.Embedding(16, 8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.middle, self.head, self.own_autocast = (
            nn.Linear(8, 8, dtype=middle),
            nn.Linear(8, 1),
            own_autocast,
        )

    def forward(self, tokens):
        with torch.autocast("cpu", enabled=self.own_autocast or torch.is_autocast_enabled("cpu")):
            x = self.embed(tokens)
            x = x + self.attention(x, x, x)[0]
            return self.head(self.middle(x.to(self.middle.weight.dtype)).float()).float()


def recording_of(path, autocast=False, **options):
    torch.manual_seed(0)
    model = Mixer(**options).eval()
    with record(model) as recording, torch.autocast("cpu", enabled=autocast):
        model(TOKENS)
    recording.save(path, overwrite=True)
    return recording


def received(recording):
    return recording.replay(logits=lambda output: output).probe(np.arange(12) % 3, seed=0).received


@pytest.mark.parametrize("autocast", [False, True])
def test_a_replay_has_the_autocast_of_its_recording(tmp_path, autocast):
    recording, seen = recording_of(tmp_path / "run.h5", autocast), set()
    with torch.autocast("cpu", enabled=not autocast):
        replay = recording.replay(logits=lambda output: seen.add(torch.is_autocast_enabled("cpu")) or output)
        netsci.verify(tmp_path / "run.h5", replay, rows=2)
    assert seen == {autocast}


@pytest.mark.parametrize("how", ["autocast", "own_autocast"])
def test_the_steps_of_probes_are_not_lost_in_autocast(tmp_path, how):
    expected = received(recording_of(tmp_path / "run.h5"))
    found = received(recording_of(tmp_path / "run.h5", **{how: True}))
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_no_step_is_taken_through_a_part_in_half_precision(tmp_path):
    assert received(recording_of(tmp_path / "run.h5", middle=torch.bfloat16)) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_hub_in_half_precision(recorded, dtype):
    layer, x = GATConv(4, 4, heads=2).to(dtype), torch.randn(2000, 4).to(dtype) + 1
    edges = torch.stack([torch.arange(1, 2000), torch.zeros(1999, dtype=torch.long)])
    run = recorded(layer, lambda: layer(x, edges))
    (sources, targets), weights = layer(x, edges, return_attention_weights=True)[1]
    np.testing.assert_array_equal(run.graph(head=1).to_numpy()[targets, sources], weights[:, 1].tolist())


def llama(kernel):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=16, **shape, attn_implementation=kernel)
    return transformers.LlamaModel(config).eval()


def test_the_prior_is_not_rounded_with_the_weights(recorded):
    model = llama("eager").bfloat16()
    prior = recorded(model, lambda: model(TOKENS)).graph(head=0).prior.to_numpy()
    np.testing.assert_allclose(prior, np.tri(12) / np.arange(1, 13)[:, None], rtol=1e-6)


@torch.library.custom_op("attngraph_tests::closed", mutates_args=())
def closed(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


@pytest.mark.parametrize("watch", [record, lambda model: intervene(model, prior=True)])
def test_a_closed_kernel_gets_a_remedy_that_works(watch):
    transformers.AttentionInterface.register(
        "closed", lambda _, query, key, value, *__, **___: (closed(query, key, value).transpose(1, 2), None)
    )
    model = llama("closed")
    with pytest.raises(AttngraphError, match=r'kernel closed.*attn_implementation="sdpa"'), watch(model):
        model(TOKENS)
    model.set_attn_implementation("sdpa")
    with watch(model):
        model(TOKENS)

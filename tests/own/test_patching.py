"""The values and the mixed rows of a site, which patches of single messages are made from."""

import random

import pytest
import torch
import torch.nn.functional as F
from checks.test_intervene import IDS, LEFT_PADDED, tiny
from own.layers import EDGES, Calls, OnEdges, Sat, Written, close, small_graphs
from own.test_record_foldings import RandomModel
from torch import nn
from torch_geometric import nn as gnn

from attention_capture import Adapter, AttngraphError
from attention_capture.recording.adapters import Options
from attention_capture.replaying.engine import intervening


class Fused(Written):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, scale=1.0).transpose(1, 2).flatten(2)


def run(model, inputs, intervention):
    with intervening(model.eval(), intervention):
        output = model(*inputs)
    return output if isinstance(output, torch.Tensor) else output[0]


@pytest.mark.parametrize("kind", [Written, Fused])
def test_messages_from_a_counterpart_and_their_effects_equal_those_of_gates_written_by_hand(kind):
    model, (x, other), gates = kind(), torch.randn(2, 3, 5, 8), torch.rand(3, 2, 5, 5, requires_grad=True)

    def messages(x):  # (batch, heads, queries, keys, width)
        q, k, v = model.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return (q @ k.mT).softmax(-1)[..., None] * v[:, :, None]

    expected = messages(other).lerp(messages(x), gates[..., None]).sum(3).transpose(1, 2).flatten(2)
    sites, rows = [], []

    def patch(site):
        theirs = sites[0].mix(sites[0].weights() * (1 - gates))
        rows.append(site.mix(site.weights() * gates) + theirs)
        sites.append(site)
        return site.with_mixed(rows[0])

    run(model, [other], lambda site: sites.append(site) or site)
    output = run(model, [x], patch)
    close(output.detach(), expected)
    [gradient] = torch.autograd.grad(output.square().sum(), rows)
    effects = [
        torch.cat([site.weights(some) * (gradient[:, :, some] @ site.values().mT) for some in blocks], dim=2)
        for site in sites
        for blocks in [(slice(0, 2), slice(2, 5))]
    ]
    close((effects[1] - effects[0]).detach(), torch.autograd.grad(expected.square().sum(), gates)[0])


def multi_head():
    layer = nn.MultiheadAttention(8, 2, add_bias_kv=True)
    return Calls(lambda self, x: self.layer(x, x, x), layer=layer), [torch.randn(5, 3, 8)]


def folded(seed):
    model = RandomModel(random.Random(seed))
    return model, [model.example()]


MODELS = {
    "multi-head": multi_head,
    "grouped queries": lambda: (tiny("llama"), [IDS, LEFT_PADDED]),
    "eager": lambda: (tiny("llama", "eager"), [IDS, LEFT_PADDED]),
    "sparse SAT": lambda: (Sat(True, True), [small_graphs(3, 5)]),
    "GAT": lambda: (gnn.GAT(8, 8, 2, heads=2), [torch.randn(5, 8), EDGES]),
    "AGNN": lambda: (gnn.AGNNConv(), [torch.randn(5, 8), EDGES]),
    **{
        style: lambda style=style: (OnEdges(style), [torch.randn(5, 8), EDGES])
        for style in ("by hand", "divided last", "gated messages")
    },
    **{f"folded {seed}": lambda seed=seed: folded(seed) for seed in range(12)},
}


@pytest.mark.parametrize("name", MODELS)
def test_mixing_the_values_ourselves_gives_what_the_model_makes_of_the_same_weights(name):
    model, inputs = MODELS[name]()

    def uneven(site):
        own = site.weights()
        return own * torch.rand(own.shape, generator=torch.Generator().manual_seed(0))

    own = run(model, inputs, lambda site: site).detach()
    expected = run(model, inputs, lambda site: site.with_weights(uneven(site)))
    close(run(model, inputs, lambda site: site.with_mixed(site.mix(uneven(site)))).detach(), expected)
    close(own, run(model, inputs, lambda site: site.with_mixed(site.mixed())))
    assert not torch.allclose(own, expected, atol=1e-3)


def test_a_patch_that_would_reach_only_some_values_is_refused():
    def patch(site):
        return site.with_mixed(torch.zeros(5, 2, 4))

    with pytest.raises(AttngraphError, match="applies its weights twice"):
        run(OnEdges("applied twice"), [torch.randn(5, 8), EDGES], patch)
    model, adapter = Written().eval(), Adapter(lambda module, *_: module.own, output=lambda *_: None)
    with (
        pytest.raises(AttngraphError, match="does not show its values"),
        intervening(model, patch, options=Options({Written: adapter})),
    ):
        model(torch.randn(1, 5, 8))

"""Other weights and results put in at a model's sites, against the models' own masks and hand-made sums."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own.layers import EDGES, Calls, OnEdges, Sat, Written, close, small_graphs
from torch import nn
from torch_geometric import nn as gnn

from attention_capture import AttngraphError
from attention_capture.replaying.engine import intervening


def rewritten(model, rewrite, *inputs):
    with intervening(model.eval(), rewrite):
        return model(*inputs)


def without_key(key):
    return lambda site: site.only(np.arange(site.graph.size) % 5 != key)


def test_a_masked_key_in_dense_layers_equals_their_own_mask():
    x, blocked = torch.randn(2, 5, 8, requires_grad=True), torch.arange(5) == 1
    stock, written = nn.MultiheadAttention(8, 2, batch_first=True, add_bias_kv=True), Written()

    def fused(x, mask=None):
        return F.scaled_dot_product_attention(*[x.unflatten(2, (2, 4)).transpose(1, 2)] * 3, attn_mask=mask)

    for model, expected in (
        (Calls(lambda self, x: self.layer(x, x, x)[0], layer=stock), stock(x, x, x, blocked.expand(2, 5))[0]),
        (written, written(x, blocked)),
        (Calls(lambda _, x: fused(x)), fused(x, ~blocked[None])),
    ):
        output = rewritten(model, without_key(1), x)
        close(output.detach(), expected)
        close(*(torch.autograd.grad(each.square().sum(), x)[0] for each in (output, expected)))


@pytest.mark.parametrize("style", ["pyg", "by hand", "divided last", "applied twice", "stock"])
def test_a_masked_key_on_edges_equals_removing_its_edges(style):
    model = gnn.TransformerConv(8, 4, heads=2) if style == "stock" else OnEdges(style)
    x = torch.randn(5, 8, requires_grad=True)
    output, expected = rewritten(model, without_key(3), x, EDGES), model(x, EDGES[:, EDGES[0] != 3])
    close(output.detach(), expected)
    close(*(torch.autograd.grad(each.sum(), x)[0] for each in (output, expected)))


def test_nodes_count_within_their_sample_whether_a_model_pads_or_not():
    graphs, sparse, dense = small_graphs(3, 5), Sat(True, True), Sat(False, True)
    dense.load_state_dict(sparse.state_dict())

    def rewrite(site):
        is_on = torch.arange(site.heads.stop) != (0 if site.layer == 1 else -1)
        return site.only(np.arange(site.graph.size) != site.graph.sample_starts[1] + 2).scaled(is_on)

    output = rewritten(sparse, rewrite, graphs).detach()
    close(output, rewritten(dense, rewrite, graphs))
    assert not torch.allclose(output, sparse(graphs), atol=1e-3)


def test_layers_are_numbered_as_in_the_run_and_untouched_ones_give_the_models_own_output():
    def forward(self, x, edge_index, batch):
        return self.second(self.first(x, edge_index, batch), edge_index, batch)

    first, second = (gnn.GPSConv(8, gnn.GATConv(8, 4, heads=2), heads=4) for _ in range(2))
    model, inputs = (
        Calls(forward, first=first, second=second).eval(),
        (torch.randn(7, 8), EDGES, torch.arange(7) // 5),
    )
    seen = []
    with intervening(model, lambda site: seen.append(site.layer) or site) as session:
        output = model(*inputs)
        assert session.nodes_of(output).tolist() == list(range(7))
        assert session.samples_of(output).tolist() == [0] * 5 + [1] * 2
        assert session.samples_of(gnn.global_add_pool(output, inputs[2])).tolist() == [0, 1]
    assert seen == [0, 2, 1, 3]
    assert output.equal(model(*inputs))


def test_the_prior_in_place_of_attention_is_the_mean_over_the_mask():
    model, x = Written(), torch.randn(1, 4, 8)
    output = rewritten(
        model, lambda site: site.without_content(), x, torch.ones(4, 4, dtype=torch.bool).triu(1)
    )
    close(output.detach(), model.qkv(x)[..., 16:].cumsum(1) / torch.arange(1, 5)[:, None])


def test_a_part_of_the_model_is_refused():
    model = Calls(lambda self, x: self.layer(x), layer=Written())
    with pytest.raises(AttngraphError, match="part of the model"), intervening(model, without_key(0)):
        model.layer(torch.randn(1, 4, 8))

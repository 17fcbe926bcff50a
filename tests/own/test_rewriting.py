"""Other weights put in at the place where a model applies them, against the models' own masks."""

import pytest
import torch
import torch.nn.functional as F
from own.layers import EDGES, Calls, OnEdges, Sat, Written, close, small_graphs
from torch import nn
from torch_geometric import nn as gnn

from attention_capture import AttngraphError
from attention_capture.replaying.rewriting import rewriting


def rewritten(model, rewrite, *inputs):
    with rewriting(model.eval(), rewrite):
        return model(*inputs)


def without_key(key):
    return lambda site: site.only(site.key != key)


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
        return site.only((site.key != 2) | (site.sample != 1)) * ((site.layer != 1) | (site.head != 0))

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
    with rewriting(model, lambda site: seen.append((site.name, site.layer))) as session:
        output = model(*inputs)
        samples, nodes = session.nodes_of(output)
        assert session.samples_of(gnn.global_add_pool(output, inputs[2])).tolist() == [0, 1]
    assert seen == [("first.conv", 0), ("first.attn", 2), ("second.conv", 1), ("second.attn", 3)]
    assert (samples.tolist(), nodes.tolist()) == ([0] * 5 + [1] * 2, [0, 1, 2, 3, 4, 0, 1])
    assert output.equal(model(*inputs))


def test_the_prior_in_place_of_attention_is_the_mean_over_the_mask():
    model, x = Written(), torch.randn(1, 4, 8)
    output = rewritten(model, lambda site: site.prior, x, torch.ones(4, 4, dtype=torch.bool).triu(1))
    close(output.detach(), model.qkv(x)[..., 16:].cumsum(1) / torch.arange(1, 5)[:, None])


def test_a_part_of_the_model_is_refused():
    model = Calls(lambda self, x: self.layer(x), layer=Written())
    with pytest.raises(AttngraphError, match="part of the model"), rewriting(model, without_key(0)):
        model.layer(torch.randn(1, 4, 8))

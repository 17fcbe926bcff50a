"""Recorded weights against what torch's and PyG's layers return themselves."""

import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from own.layers import EDGES, Calls, close, heads_of
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data

import netsci
from attention_capture import AttngraphError, record


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("kind", [gnn.GATConv, gnn.GATv2Conv, gnn.TransformerConv])
def test_convolutions_give_their_own_weights_with_the_query_as_row(recorded, kind, flow):
    layer, x = kind(4, 3, heads=2, flow=flow), torch.randn(5, 4)
    run = recorded(layer, lambda: layer(x, EDGES))
    _, (edges, alpha) = layer(x, EDGES, return_attention_weights=True)
    queries, keys = edges.flip(0) if flow == "source_to_target" else edges
    expected = torch.zeros(5, 5, 2).index_put_((queries, keys), alpha, accumulate=True)
    close(heads_of(run), expected.permute(2, 0, 1))
    assert netsci.metrics(run, only="locality").nonneighbor_ratio[0] == 0


def test_a_ready_made_model_is_split_into_its_graphs_and_layers_have_their_modules_names(recorded):
    model = gnn.GAT(4, 8, num_layers=2, heads=2)
    graphs = [Data(torch.randn(5, 4), EDGES), Data(torch.randn(3, 4), EDGES[:, :4])]
    batch = Batch.from_data_list(graphs)
    run = recorded(model, lambda: model(batch.x, batch.edge_index), batch=batch.batch)
    together = heads_of(run, 1, sample=1)
    assert list(netsci.metrics(run, by="layer", only="self_loops").layer_name) == ["convs.0", "convs.1"]
    close(together, heads_of(recorded(model, lambda: model(graphs[1].x, graphs[1].edge_index)), 1))


def test_the_branches_of_gps_are_never_one_chain(recorded):
    def forward(self, x, edge_index, batch):
        return self.second(self.first(x, edge_index, batch), edge_index, batch)

    first, second = (gnn.GPSConv(8, gnn.GATConv(8, 4, heads=2), heads=4) for _ in range(2))
    model, x, batch = Calls(forward, first=first, second=second), torch.randn(7, 8), torch.arange(7) // 5
    run = recorded(model, lambda: model(x, EDGES, batch))
    assert (run.stacks, run.heads, run.samples) == ({"local": [0, 1], "global": [2, 3]}, (2, 2, 4, 4), 2)
    close(heads_of(run, 2, sample=1), first.attn(*[x[None, 5:]] * 3, average_attn_weights=False)[1][0])
    with pytest.raises(AttngraphError, match="not one chain"):
        run.graph(sample=0)
    assert list(netsci.metrics(run, only="self_loops")["stack"]) == ["local", "global"]


@pytest.mark.parametrize("batch_first", [True, False])
def test_multihead_attention_with_a_bias_and_padding_on_either_side(recorded, batch_first):
    layer, x, bias = (
        nn.MultiheadAttention(8, 2, batch_first=batch_first),
        torch.randn(2, 5, 8),
        torch.randn(5, 5),
    )
    padding = torch.tensor([[0, 0, 0, 1, 1], [1, 0, 0, 0, 0]]).bool()
    inputs = [x if batch_first else x.transpose(0, 1)] * 3
    masks = {"attn_mask": bias, "key_padding_mask": torch.where(padding, -torch.inf, 0.0)}
    run = recorded(layer, lambda: layer(*inputs, need_weights=False, **masks))
    own = layer(*inputs, average_attn_weights=False, **masks)[1]
    close(heads_of(run, sample=0), own[0, :, :3, :3])
    close(heads_of(run, sample=1), own[1, :, 1:, 1:])
    close(run.graph(sample=1).prior.to_numpy(), bias[1:, 1:].softmax(-1))


def test_an_encoder_keeps_its_outputs_on_the_fast_path():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        before = model(x, src_key_padding_mask=padding)
        with record(model) as recording:
            during = model(x, src_key_padding_mask=padding)
    close(during[~padding].numpy(), before[~padding])
    assert recording.layers == ["layers.0.self_attn", "layers.1.self_attn"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"scale": 1.0},
        {"attn_mask": torch.eye(5).roll(1, 0).bool() | torch.eye(5).bool()},
    ],
)
def test_scaled_dot_product_attention_with_grouped_keys(recorded, options):
    queries, keys, values = torch.randn(1, 4, 5, 3), torch.randn(1, 2, 5, 3), torch.eye(5).expand(1, 2, 5, 5)
    model = Calls(lambda _: F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True, **options))
    close(
        heads_of(recorded(model, model)), model()[0]
    )  # with the identity as values, the output is the weights


def test_an_encoder_and_a_decoder_are_apart_and_cross_attention_joins_them(recorded):
    model = nn.Transformer(8, 2, 2, 1, 16, batch_first=True)
    source, target = torch.randn(1, 4, 8), torch.randn(1, 4, 8)  # square, so the shape does not give it away
    run = recorded(model, lambda: model(source, target))
    assert run.stacks == {"encoder": [0, 1], "decoder": [2], "decoder.layers.0.multihead_attn": [3]}
    cross = heads_of(run, 3)
    close(cross[:, 4:, :4].sum(-1), torch.ones(2, 4))
    assert not cross[:, :4].any() and not cross[:, :, 4:].any()
    close(
        heads_of(run, 2), model.decoder.layers[0].self_attn(*[target] * 3, average_attn_weights=False)[1][0]
    )


def test_passes_append_samples_without_filling_memory(tmp_path):
    layer = nn.MultiheadAttention(8, 4).eval()
    inputs = [torch.randn(200 + n, 8) for n in range(120)]  # 130 MB of attention
    tracemalloc.start()
    with torch.no_grad(), record(layer) as recording:
        for x in inputs:
            layer(x, x, x)
    path = recording.save(tmp_path / "run.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    close(netsci.load(path).graph(sample=59).to_numpy(), layer(*[inputs[59]] * 3)[1])


def test_the_model_is_as_before_even_after_an_exception():
    model, x = gnn.GAT(4, 8, num_layers=2, heads=2).train(), torch.randn(5, 4)

    def state():
        hooks = [len(v) for m in model.modules() for name, v in vars(m).items() if name.endswith("hooks")]
        return hooks, [module.training for module in model.modules()]

    before = state()
    with pytest.raises(RuntimeError, match="shapes"), record(model):
        model(x, EDGES)
        model(x[:, :3], EDGES)
    assert state() == before
    assert not torch.overrides._get_current_function_mode_stack()


def test_dropout_is_refused_and_leaves_the_random_numbers_and_gradients_alone():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5), torch.randn(5, 8, requires_grad=True)

    def gradient():
        torch.manual_seed(1)
        return torch.autograd.grad(model(x)[0, 0], x)[0]

    with pytest.raises(AttngraphError, match="train mode"), record(model):
        during = gradient()
    close(during.numpy(), gradient())


def test_recording_nothing_says_why():
    plain, linear = nn.Linear(4, 4), gnn.GPSConv(8, None, attn_type="performer").eval()
    for model, call, reason in (
        (plain, lambda: None, "was not called"),
        (plain, lambda: plain(torch.ones(4, 4)), "ran, but without"),
        (linear, lambda: linear(torch.ones(5, 8), EDGES), r"attn \(.*linear"),
    ):
        with pytest.raises(AttngraphError, match=f"no attention was recorded: .*{reason}"), record(model):
            call()


def test_names_and_labels_reach_the_node_table(recorded):
    layer = gnn.GATConv(4, 3)
    run = recorded(
        layer, lambda: layer(torch.randn(5, 4), EDGES), node_names="abcde", labels=torch.arange(5) % 2
    )
    table = netsci.node_table(run.graph())
    assert (list(table.name), list(table.label)) == (list("abcde"), [0, 1, 0, 1, 0])
    with pytest.raises(AttngraphError, match="each of the 5 nodes"):
        recorded(layer, lambda: layer(torch.randn(5, 4), EDGES), node_names=["a"])


def test_a_layer_over_shifted_nodes_is_put_back_in_order(recorded):
    def forward(self, x):
        x = x + self.plain(x, x, x)[0]
        shifted = x.roll(2, 0)
        x = x + self.shifted(shifted, shifted, shifted)[0].roll(-2, 0)
        return self.last(x, x, x)

    model = Calls(forward, **{name: nn.MultiheadAttention(8, 1) for name in ("plain", "shifted", "last")})
    x = torch.randn(5, 8)
    run = recorded(model, lambda: model(x))
    assert run.stacks == {"main": [0, 1, 2]}
    close(heads_of(run, 1)[0], model.shifted(*[x + model.plain(x, x, x)[0]] * 3)[1])


def test_queries_and_keys_from_two_inputs_warn_and_from_equal_ones_do_not(recorded, recwarn):
    layer, x, y = nn.MultiheadAttention(8, 2), torch.randn(5, 8), torch.randn(5, 8)
    recorded(layer, lambda: layer(x + y, x + y, x))
    assert not recwarn
    with pytest.warns(UserWarning, match="different inputs"):
        recorded(layer, lambda: layer(x, y, y))


@pytest.mark.parametrize("feature", [0, 2])
def test_a_gate_from_a_feature_of_the_input_keeps_the_nodes(recorded, feature):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (nn.MultiheadAttention(4, 1, batch_first=True) for _ in range(2))

        def forward(self, x):
            states = x + self.first(x, x, x)[0] * x[..., feature, None]
            return self.second(states, states, states)

    model, x = Gated().eval(), torch.randn(1, 5, 4)
    run = recorded(model, lambda: model(x))
    assert (run.size, list(run.stacks.values())) == (5, [[0, 1]])
    close(heads_of(run, 1), model(x)[1].detach())

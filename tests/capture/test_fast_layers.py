"""The layers with gradients of our own, against the stock modules that they stand for."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import PNAConv

from attention_capture import Config, GraphSet
from attention_capture.builtin.batches import Batcher
from attention_capture.builtin.models import padded
from attention_capture.builtin.models.dropout import dropout, dropout_of_positive
from attention_capture.builtin.models.edge_gcn import EdgeGcn
from attention_capture.builtin.models.many_graphs import ManyGraphModel
from attention_capture.builtin.models.normed_projection import normed_projection
from attention_capture.builtin.models.pna import Pna
from attention_capture.builtin.models.structure import Messages
from benchmarks.edge_list_attention import StockModel
from examples import graph_set

CPU = torch.device("cpu")


def with_gradients(output, leaves):
    weights = torch.linspace(-1, 2, output.numel(), dtype=output.dtype).view(output.shape).sin()
    return [output, *torch.autograd.grad((output * weights).sum(), leaves, materialize_grads=True)]


def stock_pna(edge_width):
    return PNAConv(
        8, 8, ["mean", "sum", "max"], ["identity"], torch.ones(2), edge_width, 4, divide_input=True
    )


@pytest.mark.parametrize("edge_width", [None, 3])
@pytest.mark.parametrize(("count", "kinds"), [(0, 0), (1, 1), (25, 1), (25, 3), (200, 200)])
@pytest.mark.parametrize("tied", [False, True])
def test_pna_equals_pyg_in_outputs_and_gradients(edge_width, count, kinds, tied):
    torch.manual_seed(count)
    stock, ours = stock_pna(edge_width).double(), Pna(8, edge_width).double()
    ours.load_state_dict(stock.state_dict())
    states = torch.randn(14, 8, dtype=torch.float64)
    states = (states[torch.arange(14) % 2] if tied else states).requires_grad_()
    messages = Messages(
        torch.randint(12, (2, count)), torch.randint(max(kinds, 1), (count,))
    )  # two lone nodes
    edge_states = torch.randn(kinds, 3, dtype=torch.float64, requires_grad=True)
    expected = stock(states, messages.edge_index, edge_states[messages.edges] if edge_width else None)
    found = ours.along(messages, states, edge_states if edge_width else None)
    torch.testing.assert_close(
        with_gradients(found, [states, edge_states, *ours.parameters()]),
        with_gradients(expected, [states, edge_states, *stock.parameters()]),
    )


def test_the_folded_norm_equals_batch_norm_and_keeps_its_statistics():
    torch.manual_seed(0)
    parts = [(3 * torch.randn(9, 4, dtype=torch.float64) + 5).requires_grad_() for _ in range(3)]
    parts[1].data[:, 2] = 0  # a dead unit
    stock = nn.Sequential(nn.BatchNorm1d(12), nn.Linear(12, 5)).double()
    nn.init.normal_(stock[0].weight), nn.init.normal_(stock[0].bias)
    ours = deepcopy(stock)
    for training in (True, True, False):
        torch.testing.assert_close(
            with_gradients(normed_projection(parts, *ours.train(training)), [*parts, *ours.parameters()]),
            with_gradients(stock.train(training)(torch.cat(parts, dim=1)), [*parts, *stock.parameters()]),
        )
        torch.testing.assert_close(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("rate", [0, 0.3, 0.5])
def test_fused_dropouts_equal_the_plain_one_under_the_same_draws(rate):
    logits, values = torch.randn(3, 2, 5, 5, requires_grad=True), torch.randn(3, 2, 5, 4, requires_grad=True)
    results = []
    for compute in (
        lambda: padded._mix(logits, values, rate) + dropout_of_positive(values, rate),
        lambda: dropout(logits.softmax(3), rate) @ values + dropout(values.relu(), rate),
    ):
        torch.manual_seed(0)
        results.append(with_gradients(compute(), [logits, values]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("extractor", ["subtree", "subgraph"])
def test_a_training_pass_equals_the_stock_models(extractor):
    data = GraphSet.from_pyg("random", graph_set())
    config = Config(variant="sat", layers=2, heads=2, width=8, gnn="pna", dropout=0, extractor=extractor)
    batch = Batcher(data, config, CPU).take(np.arange(data.samples))
    torch.manual_seed(0)
    ours, stock = ManyGraphModel(config, data, CPU), StockModel(config, data, CPU)
    assert not any(isinstance(part, Pna) for part in stock.modules())
    ours.load_state_dict(stock.state_dict())
    results = [with_gradients(model(batch), list(model.parameters())) for model in (ours, stock)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_the_edge_gcn_is_its_formula():
    torch.manual_seed(0)
    layer, states, edge_states = EdgeGcn(4, 3), torch.randn(4, 4), torch.randn(2, 3)
    messages = [(1, 0, 0), (2, 0, 1), (0, 1, 1), (0, 2, 0), (1, 2, 0)]  # neighbor, receiver, edge's row
    degrees, mapped = [3, 2, 3, 1], layer.linear(states)
    expected = [(mapped[i] + layer.root).relu() / degrees[i] for i in range(4)]
    for j, i, row in messages:
        message = (mapped[j] + layer.encode_edges(edge_states[row])).relu()
        expected[i] = expected[i] + message / (degrees[i] * degrees[j]) ** 0.5
    columns, leaves = torch.tensor(messages).T, list(layer.parameters())
    found = layer(states, columns[:2], edge_states, columns[2])
    torch.testing.assert_close(with_gradients(found, leaves), with_gradients(torch.stack(expected), leaves))


def test_a_large_graph_of_a_set_attends_in_blocks_to_the_same_result(monkeypatch):
    data, config = (
        GraphSet.from_pyg("random", graph_set()),
        Config(variant="sat", heads=2, width=8, dropout=0),
    )
    model, batch = ManyGraphModel(config, data, CPU), Batcher(data, config, CPU).take(np.arange(data.samples))
    expected = with_gradients(model(batch), list(model.parameters()))
    monkeypatch.setattr(padded, "_LARGEST_PADDED", 0)
    monkeypatch.setattr(padded, "_mix", None)
    torch.testing.assert_close(
        with_gradients(model(batch), list(model.parameters())), expected, atol=1e-4, rtol=1e-3
    )

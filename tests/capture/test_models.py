"""The fast models against stock torch and PyG modules that hold the same weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv

from attention_capture import Config, Dataset, cpu_products
from attention_capture.builtin.models import blocked_attention as blocked
from attention_capture.builtin.models.dropout import dropout
from attention_capture.builtin.training.one_graph import build_model
from benchmarks.stock_model import StockModel


@pytest.fixture(scope="module")
def directed():
    """Directed, with self-loops, repeated edges, sinks and isolated nodes."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 12)) * (rng.random((150, 12)) < 0.5)
    edges = np.stack([rng.integers(120, size=300), rng.integers(140, size=300)])
    edges = np.concatenate([edges, edges[:, :5], [[3, 4], [3, 4]]], axis=1)
    return Dataset("directed", features, rng.integers(3, size=150), edges)


def perturbed(config, dataset):
    torch.manual_seed(0)
    model = build_model(config, dataset)
    with torch.no_grad():
        for parameter in model.parameters():  # biases start at zero, which would hide a fault
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def in_stock_layout(ours, layers):
    stock = {
        name.replace(".positions", "_positions"): value
        for name, value in ours.items()
        if not name.startswith("layers.")
    }
    stock["embed.weight"] = ours["embed.weight"].T
    for layer in range(layers):
        for part in ("weight", "bias"):
            maps = [ours[f"layers.{layer}.{name}.{part}"] for name in ("query", "key", "value")]
            stock[f"layers.{layer}.in_proj_{part}"] = torch.cat(maps)
            stock[f"layers.{layer}.out_proj.{part}"] = ours[f"layers.{layer}.output.{part}"]
    return stock


def twins(config, dataset):
    model, stock = perturbed(config, dataset), StockModel(config, dataset)
    stock.load_state_dict(in_stock_layout(model.state_dict(), config.layers))
    return model, stock


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("variant", ["sl", "dlb", "dl"])
@pytest.mark.parametrize(("layers", "heads"), [(1, 1), (2, 2), (3, 4)])
def test_outputs_and_attention_equal_stock_attention(directed, variant, layers, heads):
    model, stock = twins(Config(variant=variant, layers=layers, heads=heads, width=16), directed)
    trace = []
    with torch.no_grad():
        logits = model.eval()(model.opening(), model.everyone, trace)
        expected_logits, expected_attention = stock.eval()()
    torch.testing.assert_close(logits, expected_logits, atol=1e-5, rtol=1e-4)
    for (matrices, _), expected in zip(trace, expected_attention, strict=True):
        np.testing.assert_allclose([head.rows(slice(None)) for head in matrices], expected, atol=1e-5)


@pytest.mark.parametrize("variant", ["sl", "dlb", "dl"])
@pytest.mark.parametrize("kept_entries", [0, 2**24], ids=["recomputed", "kept"])
@pytest.mark.parametrize("layers", [1, 2])
def test_gradients_on_training_rows_equal_stock_gradients(
    directed, variant, layers, kept_entries, monkeypatch
):
    monkeypatch.setattr(blocked, "_CPU_BLOCK_ENTRIES", 1)
    monkeypatch.setattr(blocked, "_LEAST_ROWS", 17)
    monkeypatch.setattr(blocked, "_KEPT_ENTRIES", kept_entries)
    monkeypatch.setattr(cpu_products, "_prefers_onednn", torch.backends.mkldnn.is_available)
    monkeypatch.setattr(cpu_products, "_SMALL_PRODUCT", kept_entries)  # so that each kind of product is used
    model, stock = twins(Config(variant=variant, layers=layers, heads=2, width=16, dropout=0), directed)
    rows, labels = np.arange(0, 150, 3), torch.tensor(directed.labels)
    opening = model.opening()
    with torch.no_grad():  # as in training, an evaluation comes first and shares its work
        model.eval()(opening, model.scope(rows + 1))
    F.cross_entropy(model.train()(opening, model.scope(rows)), labels[rows]).backward()
    F.cross_entropy(stock.train()()[0][rows], labels[rows]).backward()
    torch.testing.assert_close(
        in_stock_layout(gradients(model), layers), gradients(stock), atol=1e-6, rtol=1e-3
    )


@pytest.mark.parametrize("rate", [0.5, 0.3])
def test_backward_pass_uses_the_dropout_masks_of_the_forward_pass(rate, monkeypatch):
    monkeypatch.setattr(blocked, "_CPU_BLOCK_ENTRIES", 1)
    monkeypatch.setattr(blocked, "_LEAST_ROWS", 7)
    torch.manual_seed(0)
    queries, keys = (torch.randn(2, 30, 4, requires_grad=True) for _ in range(2))
    values = torch.eye(30).repeat(2, 1, 1).requires_grad_()  # so the output is the weights after dropout
    strength, hops = torch.tensor(2.0, requires_grad=True), torch.randint(-1, 4, (30, 30), dtype=torch.int8)
    output = blocked.blocked_attention(queries, keys, values, rate, hops, strength, {})
    bias = torch.tensor([0, 1, 1 / 2, 1 / 3, -1])[hops.long()]
    expected = ((queries @ keys.mT + strength * bias).softmax(2) * (output != 0) / (1 - rate)) @ values
    torch.testing.assert_close(output, expected)
    inputs, direction = (queries, keys, values, strength), torch.randn(2, 30, 30)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, direction) for out in (output, expected)))


@pytest.mark.parametrize("rate", [0.5, 0.2])
def test_dropout_drops_entries_independently_at_its_rate(rate):
    torch.manual_seed(0)
    draws = torch.stack([dropout(torch.ones(5, 27), rate).flatten() for _ in range(4000)]).numpy()
    np.testing.assert_allclose(np.unique(draws), [0, 1 / (1 - rate)])
    np.testing.assert_allclose((draws == 0).mean(axis=0), rate, atol=0.04)  # five standard errors
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(135), atol=0.08)


@pytest.mark.parametrize("variant", ["sl", "dlb", "dl"])
def test_training_outputs_have_the_mean_and_spread_of_stock_dropout(directed, variant):
    model, stock = twins(Config(variant=variant, layers=2, heads=2, width=16), directed)
    with torch.no_grad():
        ours = torch.stack([model.train()(model.opening(), model.everyone) for _ in range(300)])
        theirs = torch.stack([stock.train()()[0] for _ in range(300)])
    standard_error = ((ours.var(0) + theirs.var(0)) / 300).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 5 * standard_error).all()
    assert (ours.std(0) / theirs.std(0)).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("direction", "flow"), [("in", "source_to_target"), ("out", "target_to_source")])
def test_constant_variant_equals_pyg_gcn(directed, direction, flow):
    model = perturbed(Config(variant="sc", width=16, direction=direction), directed).eval()
    convolution = GCNConv(16, 16, flow=flow)
    convolution.load_state_dict({"lin.weight": model.layers[0].weight, "bias": model.layers[0].bias})
    states = torch.tensor(directed.features.toarray()) @ model.embed.weight + model.embed.bias
    mixed = convolution(states, torch.tensor(np.unique(directed.edges, axis=1)))
    torch.testing.assert_close(model(model.opening(), model.everyone), model.classify(states + mixed.relu()))


def test_sat_layer_equals_the_recipe_on_stock_modules(directed):
    model = perturbed(Config(variant="sat", heads=2, width=16), directed).eval()
    layer, edges = model.layers[0], torch.tensor(np.unique(directed.edges, axis=1))
    states = torch.tensor(directed.features.toarray()) @ model.embed.weight + model.embed.bias
    depths = [states]
    for ours in layer.extract.gnns:
        convolution = GCNConv(16, 16, flow="target_to_source")
        convolution.load_state_dict(ours.layer.state_dict())
        depths.append(convolution(depths[-1], edges).relu())
    structure = layer.extract.project(layer.extract.norm(torch.cat(depths, dim=1)))
    stock, maps = torch.nn.MultiheadAttention(16, 2).eval(), layer.attention
    stock.in_proj_weight.data = torch.cat([maps.query.weight, maps.key.weight, maps.value.weight])
    stock.out_proj.load_state_dict(maps.output.state_dict())
    attended, weights = stock(structure, structure, states, average_attn_weights=False)
    states = layer.first_norm(states + attended / (1 + edges[0].bincount(minlength=150)).sqrt()[:, None])
    states = layer.second_norm(states + layer.narrow(layer.widen(states).relu()))
    trace = []
    torch.testing.assert_close(model(model.opening(), model.everyone, trace), model.classify(states))
    np.testing.assert_allclose([head.rows(slice(None)) for head in trace[0][0]], weights.detach(), atol=1e-5)

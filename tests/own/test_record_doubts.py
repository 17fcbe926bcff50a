"""What cannot be established is named with its true reason, and the user can state it."""

import pytest
import torch
import torch.nn.functional as F
from own.layers import EDGES, Calls, Written, as_matrix, close, heads_of
from torch import nn
from torch_geometric import nn as gnn

from attention_capture import Adapter, AttngraphError, intervene, record


def mixing(function):
    """A module whose name says nothing of attention."""
    return Calls(lambda self, x: function(*self.qkv(x).chunk(3, -1)), qkv=nn.Linear(8, 24))


def between_layers(middle):
    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.middle(x))

    return Calls(forward, first=Written(), middle=middle, last=Written())


UNREADABLE = {
    "between channels": [
        lambda q, k, v: q.relu() @ (k.relu().mT @ v),
        lambda q, k, v: ((q.mT @ k).softmax(-1) @ v.mT).mT,
        lambda q, k, v: F.scaled_dot_product_attention(q.mT, k.mT, v.mT).mT,
        lambda q, k, v: F.scaled_dot_product_attention(*(t.unflatten(2, (4, 2)) for t in (q, k, v))).flatten(
            2
        ),
    ],
    "no softmax": [
        lambda q, k, v: (q @ k.mT).sigmoid() @ v,
        lambda q, k, v: (q @ k.mT).exp() @ v,
        lambda q, k, v: ((q[:, :, None] + k[:, None]).sigmoid() * v[:, None]).sum(2),
    ],
    "negative": [lambda q, k, v: ((q @ k.mT).softmax(-1) - (k @ q.mT).softmax(-1)) @ v],
    "pools": [
        lambda q, k, v: q.softmax(-1) @ (k.softmax(-2).mT @ v),
        lambda q, k, v: (q[..., :1].softmax(1) * v).sum(1, keepdim=True),
    ],
    "could not be followed": [lambda q, k, v: ((q @ k.mT).softmax(-1)[..., None] * v[:, None]).amax(2)],
}


@pytest.mark.parametrize(
    ("reason", "function"), [(why, each) for why in UNREADABLE for each in UNREADABLE[why]]
)
def test_an_unrecorded_mixer_is_named_and_so_is_the_chain_across_it(recorded, reason, function):
    model = between_layers(mixing(function))
    with pytest.warns(UserWarning) as told:  # as many nodes as channels, so sizes give nothing away
        run = recorded(model, lambda: model(torch.randn(2, 8, 8)))
    assert reason in run.provenance["left_out"]["middle"]
    assert [str(each.message) for each in told] == run._record.warnings
    assert run._record.warnings[1].endswith("middle between layers 0 and 1")
    close(heads_of(run, 1, sample=1), model.last.own[1])


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: F.silu(q) * k,
        lambda q, k, v: (q[..., :2].softmax(-1)[..., None] * torch.stack([k, v], 2)).sum(2),
        lambda q, k, v: q.softmax(-1) @ torch.eye(8),
        lambda q, k, v: q.mean(1, keepdim=True).sigmoid() * v,
        lambda q, k, v: torch.fft.fft(v, dim=1).real,
    ],
)
def test_gates_routers_and_fixed_mixing_draw_no_warning(recorded, function):
    model = between_layers(mixing(function))
    assert recorded(model, lambda: model(torch.randn(2, 8, 8))).stacks == {"main": [0, 1]}


def test_a_readout_by_attention_is_named(recorded):
    readout = gnn.aggr.AttentionalAggregation(nn.Linear(8, 1))
    model = Calls(lambda self, x: self.readout(self.conv(x, EDGES)), conv=gnn.GATConv(8, 8), readout=readout)
    with pytest.warns(UserWarning, match=r"readout \(it pools"):
        assert recorded(model, lambda: model(torch.randn(5, 8))).layers == 1


def test_a_softmax_that_is_applied_in_two_halves_says_so(recorded):
    def halves(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights[..., :3] @ v[:, :3] + weights[..., 3:] @ v[:, 3:]

    model = mixing(halves)
    with pytest.warns(UserWarning, match="applied in several products"):
        with pytest.raises(AttngraphError, match="rest on a guess"):
            recorded(model, lambda: model(torch.randn(2, 6, 8)))
        assert recorded(model, lambda: model(torch.randn(2, 6, 8)), assume=True).layers == 2


def through_numpy(x):
    return torch.from_numpy(x.numpy(force=True)[:, ::-1].copy())


@pytest.mark.parametrize(
    "middle", [Calls(lambda _, x: through_numpy(x)), Calls(lambda _, x: torch.fft.fftshift(x, 1))]
)
def test_a_layer_after_code_that_cannot_be_followed_is_in_doubt(recorded, middle):
    model = nn.Sequential(Written(), middle, Written())
    with pytest.warns(UserWarning, match="2: its nodes could not be followed through .*order is assumed"):
        with pytest.raises(AttngraphError, match="rest on a guess"):
            recorded(model, lambda: model(torch.randn(2, 6, 8)))
        run = recorded(model, lambda: model(torch.randn(2, 6, 8)), assume=True)
    assert "order is assumed" in run.provenance["warnings"][0]


def test_a_function_that_does_not_give_the_product_of_its_weights_is_refused():
    class Sharpened(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is F.scaled_dot_product_attention:
                kwargs = {"scale": 9.0}
            return super().__torch_function__(function, types, args, kwargs)

    model = mixing(lambda q, k, v: F.scaled_dot_product_attention(q.as_subclass(Sharpened), k, v))
    with pytest.raises(AttngraphError, match="do not give the output"), record(model):
        model(torch.randn(2, 6, 8))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_jagged_tensors_run_as_before_and_are_named():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(
            *(t.contiguous().unflatten(-1, (2, 4)).transpose(1, 2) for t in (q, k, v))
        )

    model = mixing(attend).eval()
    x = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)], layout=torch.jagged)
    with torch.no_grad():
        with pytest.raises(AttngraphError, match="nested tensors"), record(model):
            during = model(x)
        assert during.values().equal(model(x).values())


@pytest.mark.parametrize(("same_nodes", "size"), [(True, 5), (False, 10)])
def test_the_user_states_whether_two_inputs_are_the_same_nodes(recorded, same_nodes, size):
    layer, x, y = nn.MultiheadAttention(8, 2), torch.randn(5, 8), torch.randn(5, 8)
    run = recorded(layer, lambda: layer(x, y, y), reading={"same_nodes": same_nodes})
    assert run.size == size
    close(run.graph().to_numpy()[:5, -5:], layer(x, y, y)[1])


class Sigmoid(nn.Module):
    def weights(self, x):
        return (x @ x.mT).sigmoid()[:, None]

    def forward(self, x):
        return self.weights(x)[:, 0] @ x


def test_an_adapter_puts_its_module_into_the_chain_and_lets_it_be_rewritten(recorded):
    model, x = between_layers(Sigmoid()), torch.randn(2, 6, 8)
    adapter = Adapter(
        lambda module, inputs, _: module.weights(inputs["x"]),
        output=lambda _, inputs, w: w[:, 0] @ inputs["x"],
    )
    for which in ("middle", model.middle, Sigmoid):
        run = recorded(model, lambda: model(x), reading={"adapters": {which: adapter}})
        assert run.stacks == {"main": [0, 1, 2]}
        close(heads_of(run, 1, sample=1), model.middle.weights(model.first(x))[1])
    with intervene(model, rewrite=lambda layer, weights: weights * (layer != 1), adapters={Sigmoid: adapter}):
        output = model(x)
    close(output.detach(), model.last(model.first(x)))


def test_an_adapter_for_weights_on_edges(recorded):
    layer, weights = gnn.GCNConv(8, 8), torch.rand(7, 2)
    reading = {"adapters": {layer: lambda _, inputs, output: (inputs["edge_index"], weights)}}
    run = recorded(layer, lambda: layer(torch.randn(5, 8), EDGES), reading=reading)
    close(heads_of(run), as_matrix(EDGES[1], EDGES[0], weights, 5))


@pytest.mark.parametrize(
    ("adapters", "message"),
    [
        ({"midle": print}, "no module of the model"),
        ({"middle": 3}, "Adapter or a function"),
        ({"middle": lambda *_: torch.ones(2, 6, 6)}, r"must give \(batch, heads, queries, keys\)"),
        ({"middle": lambda *_: (EDGES * 9, torch.ones(7, 1))}, "among its 12 nodes"),
        ({"middle": Adapter(print, queries="states")}, "one of x"),
    ],
)
def test_a_wrong_adapter_is_told_what_is_needed(adapters, message):
    model = between_layers(Sigmoid())
    with pytest.raises(AttngraphError, match=message), record(model, adapters=adapters):
        model(torch.randn(2, 6, 8))

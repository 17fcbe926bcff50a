"""Layers in the manner of GraphGPS, Graphormer and SAN, which take and return a whole batch of graphs."""

import pytest
import torch
from own.layers import Calls, as_matrix, close, heads_of, small_graphs
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch
from torch_geometric.utils import scatter, softmax, to_dense_adj, to_dense_batch

import netsci
from attention_capture import Adapter, AttngraphError, intervene, record

PATH = [[0, 1, 2, 3], [1, 2, 3, 4]]


def prior_of(run, layer=0, **choice):
    return run.graph(layer=layer, head=0, **choice).prior.to_numpy()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.Linear(8, 24)

    def gates(self, graphs):
        (source, target), (one, other, _) = graphs.edge_index, self.maps(graphs.x).chunk(3, 1)
        return (one[target] + other[source]).sigmoid()

    def forward(self, graphs):
        (source, target), values = graphs.edge_index, self.maps(graphs.x)[:, 16:]
        self.own = self.gates(graphs)
        graphs.x = graphs.x + scatter(self.own * values[source], target, dim_size=len(values))
        return graphs


class Gps(nn.Module):
    def __init__(self, local=None):
        super().__init__()
        self.local, self.attn = local, nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, graphs):
        x, (lines, real) = graphs.x, to_dense_batch(graphs.x, graphs.batch)
        if self.local is not None:  # whose `batch` is no tensor, but the outer batch
            x = self.local(Batch(batch=graphs, x=x, edge_index=graphs.edge_index)).x
        mixed, self.own = self.attn(lines, lines, lines, ~real, average_attn_weights=False)
        graphs.x = x + mixed[real]
        return graphs


def test_gps_hands_its_local_layer_a_batch_within_a_batch(recorded):
    model = nn.Sequential(Gps(Gated()), Gps(Gated()))
    with pytest.warns(UserWarning, match="0.local"):
        run = recorded(model, lambda: model(small_graphs(3, 5)))
    close(heads_of(run, 1, sample=1), model[1].own[1])
    assert run.provenance["message_passing"] == ["0.local", "1.local"]
    assert run.input_graph.direction == "in"


@pytest.mark.parametrize("queries", [None, "graphs", "graphs.x"])
def test_an_adapter_sees_a_graph_as_its_layer_got_it(recorded, queries):
    model = nn.Sequential(Gps(Gated()), Gps(Gated()))
    gates = Adapter(
        lambda layer, given, _: (given["graphs"].edge_index, layer.gates(given["graphs"])), queries
    )
    graphs = small_graphs(3, 5)
    run = recorded(model, lambda: model(graphs), reading={"adapters": {Gated: gates}})
    assert run.stacks == {"global": [0, 1], "local": [2, 3]}
    close(heads_of(run, 3, sample=1), as_matrix(*graphs.edge_index.flip(0), model[1].local.own, 8)[:, 3:, 3:])
    assert "baselines assume" in netsci.metrics(run, layer=3, only="self_loops").notes[0]


def test_an_adapter_with_a_padded_matrix_for_each_graph(recorded):
    model = nn.Sequential(Gps(), Gps())
    run = recorded(
        model, lambda: model(small_graphs(3, 5)), reading={"adapters": {Gps: lambda layer, *_: layer.own}}
    )
    assert run.stacks == {"main": [0, 1]}
    close(heads_of(run, 1, sample=0), model[1].own[0, :, :3, :3])


def test_a_wrong_name_for_the_states_is_told_the_right_ones():
    model = Gated()
    with (
        pytest.raises(AttngraphError, match=r"one of graphs\.x"),
        record(model, adapters={Gated: Adapter(print, "x")}),
    ):
        model(small_graphs(3))


def non_bonds(graphs):
    same = graphs.batch[:, None] == graphs.batch
    same[tuple(graphs.edge_index)] = False
    return same.fill_diagonal_(False).nonzero().T


class San(nn.Module):
    """Bonds count four times as much as other pairs. They have a softmax each, or share one normaliser."""

    def __init__(self, shares_normaliser=False):
        super().__init__()
        self.maps, self.shares_normaliser = nn.Linear(8, 40), shares_normaliser

    def forward(self, graphs):
        *scoring, v = self.maps(graphs.x).view(-1, 5, 2, 4).unbind(1)
        graphs.pairs, graphs.powers, mixed = [graphs.edge_index, non_bonds(graphs)], [], torch.zeros_like(v)
        for (source, target), q, k, share in zip(
            graphs.pairs, scoring[:2], scoring[2:], (0.8, 0.2), strict=True
        ):
            logits = (q[target] * k[source]).sum(-1, keepdim=True)
            graphs.powers.append(
                share * (logits.exp() if self.shares_normaliser else softmax(logits, target))
            )
            mixed.scatter_add_(0, target[:, None, None].expand(-1, 2, 4), v[source] * graphs.powers[-1])
        (source, target), weights = torch.cat(graphs.pairs, 1), torch.cat(graphs.powers)
        if self.shares_normaliser:
            totals = scatter(weights, target)
            mixed, weights = mixed / totals, weights / totals[target]
        self.own, self.on_edges = as_matrix(target, source, weights, len(v)), weights[..., 0]
        graphs.x = mixed.flatten(1)
        return graphs


def test_two_softmaxes_that_are_summed_are_one_layer(recorded):
    model = nn.Sequential(San(), San())
    run = recorded(model, lambda: model(small_graphs(3, 5)))
    assert (run.stacks, run.provenance["message_passing"]) == ({"main": [0, 1]}, [])
    close(heads_of(run, 1, sample=1), model[1].own[:, 3:, 3:])
    close(prior_of(run, 1, sample=1)[2], [0.2 / 3, 0.8, 0, 0.2 / 3, 0.2 / 3])


def test_both_softmaxes_are_replayed_and_keep_their_shares_under_the_prior(tmp_path):
    model, graphs = Calls(lambda self, graphs: self.san(graphs).x, san=San()).eval(), small_graphs(3, 5)
    with record(model) as recording:
        model(graphs.clone())
    recording.save(tmp_path / "run.h5")
    recording.replay()
    with intervene(model, prior=True):
        changed = model(graphs.clone())
    with torch.no_grad():
        model.san.maps.weight[:32] = model.san.maps.bias[:32] = 0
    close(changed.detach(), model(graphs.clone()))


def test_softmaxes_that_are_only_side_by_side_are_stacks_of_their_own(recorded):
    def forward(self, x, edges):
        (q, k, v), halves = self.maps(x).view(-1, 3, 2, 4).unbind(1), []
        for source, target in (edges, edges.flip(0)):
            weights = softmax((q[target] * k[source]).sum(-1, keepdim=True), target)
            halves.append(scatter(weights * v[source], target, dim_size=5).flatten(1))
        return halves[0] - 2 * halves[1]

    layers = {name: Calls(forward, maps=nn.Linear(8, 24)) for name in "ab"}
    model = Calls(lambda self, x, edges: self.b(self.a(x, edges), edges), **layers)
    run = recorded(model, lambda: model(torch.randn(5, 8), torch.tensor(PATH)))
    assert [layer.name for layer in run.stored_layers] == ["a", "b", "a#2", "b#2"]
    assert list(run.stacks.values()) == [[0, 1], [2, 3]]


def test_a_shared_normaliser_is_refused_and_an_adapter_states_its_prior(recorded):
    def shares(_, given, __):
        return torch.cat(
            [torch.full(each.shape[1:], n) for each, n in zip(given["graphs"].pairs, (4, 1), strict=True)]
        )

    model = San(shares_normaliser=True)
    with pytest.raises(AttngraphError, match="adapters="), record(model):
        model(small_graphs(3, 5))
    adapter = Adapter(
        lambda layer, given, _: (torch.cat(given["graphs"].pairs, 1), layer.on_edges), prior=shares
    )
    run = recorded(model, lambda: model(small_graphs(3, 5)), reading={"adapters": {San: adapter}})
    close(heads_of(run, sample=1), model.own[:, 3:, 3:])
    close(prior_of(run, sample=1)[2], [1 / 7, 4 / 7, 0, 1 / 7, 1 / 7])
    assert not run.stored_layers[0].prior.assumed


def test_a_dense_prior_is_stated_and_checked(recorded):
    def reading(prior):
        return {"adapters": {Gps: Adapter(lambda layer, *_: layer.own, prior=lambda *_: prior)}}

    model = Gps()
    run = recorded(model, lambda: model(small_graphs(3, 5)), reading=reading(torch.eye(5) + 1))
    close(prior_of(run, sample=0), (torch.eye(3) + 1) / 4)
    for wrong, message in (
        (torch.ones(4), "broadcasts to"),
        (None, "broadcasts to"),
        (-torch.ones(5), "negative"),
    ):
        with pytest.raises(AttngraphError, match=message):
            recorded(model, lambda: model(small_graphs(3, 5)), reading=reading(wrong))


def test_an_adapters_output_is_written_into_the_graph_that_the_caller_holds():
    def forward(self, graphs):
        self.layer(graphs)
        return graphs.x

    def output(_, given, weights):
        given["graphs"].x = given["graphs"].x + weights.sum()
        return given["graphs"]

    model, graphs = Calls(forward, layer=Gated()), small_graphs(3, 5)
    adapter = Adapter(lambda layer, given, _: (given["graphs"].edge_index, layer.own), output=output)
    with intervene(model, rewrite=lambda _, weights: weights * 0, adapters={Gated: adapter}):
        close(model(graphs.clone()).detach(), graphs.x)


@pytest.mark.parametrize("shift", [0, 1])
def test_given_edges_may_leave_out_a_graph_token_or_count_it(recorded, shift):
    def forward(self, atoms):
        x = torch.cat([self.token.weight[None], self.atom(atoms).sum(-2)], 1)
        return self.attn(x, x, x)[0]

    attn = nn.MultiheadAttention(8, 2, batch_first=True)
    model = Calls(forward, token=nn.Embedding(1, 8), atom=nn.Embedding(9, 8), attn=attn)
    run = recorded(model, lambda: model(torch.randint(9, (1, 5, 3))), edge_index=torch.tensor(PATH) + shift)
    assert (run.input_graph.edges - 1).tolist() == PATH


@pytest.mark.parametrize("is_given", [False, True])
def test_graph_tokens_that_are_sorted_into_a_flat_batch(recorded, is_given):
    def forward(self, graphs):
        graphs.batch, order = torch.cat([torch.arange(2), graphs.batch]).sort(stable=True)
        graphs.x = torch.cat([self.token.repeat_interleave(2, 0), graphs.x])[order]
        return self.layer(graphs)

    model, graphs = Calls(forward, token=nn.Parameter(torch.randn(1, 8)), layer=Gps()), small_graphs(3, 5)
    run = recorded(model, lambda: model(graphs), edge_index=graphs.edge_index if is_given else None)
    close(heads_of(run, sample=1), model.layer.own[1])
    assert (run.input_graph.sample(1).edges - 1).tolist() == PATH
    assert run.provenance["message_passing"] == []


BY_HAND = {
    "sum": (lambda x, e: torch.zeros_like(x).index_add(0, e[1], x[e[0]]), "in"),
    "against the edges": (lambda x, e: scatter(x[e[1]], e[0], dim_size=5), "out"),
    "max": (lambda x, e: scatter(x[e[0]], e[1], dim_size=5, reduce="max"), "in"),
    "dense": (lambda x, e: to_dense_adj(e)[0] @ x, "out"),
    "einsum": (lambda x, e: torch.einsum("jd,ij->id", x, to_dense_adj(e)[0]), "out"),
    "sparse": (lambda x, e: torch.sparse.mm(to_dense_adj(e)[0].to_sparse(), x), "out"),
}
NO_MESSAGES = {
    "nothing": lambda x, e: x,
    "degrees": lambda x, e: x * scatter(torch.ones(4, 1), e[1], dim_size=5),
    "routing": lambda x, e: x.index_add(0, e[0], x[e[0]]),
    "a map of features": lambda x, e: x @ torch.eye(8).cumsum(0),
}


def beside_attention(recorded, local):
    def forward(self, x, edge_index):
        return self.local(x, edge_index) + self.attn(x, x, x)[0]

    model = Calls(forward, local=local, attn=nn.MultiheadAttention(8, 2))
    edges = torch.tensor(PATH)
    outer = gnn.Sequential("x, edge_index", [(model, "x, edge_index -> x")])
    run = recorded(outer, lambda: outer(torch.randn(5, 8), edge_index=edges))
    return run, netsci.metrics(run, only="self_loops").notes[0] or ""


@pytest.mark.parametrize("kind", [*BY_HAND, "GCN"])
def test_messages_beside_attention_are_found_with_their_direction(recorded, kind):
    function, direction = BY_HAND.get(kind, (None, "in"))
    run, notes = beside_attention(
        recorded, Calls(lambda _, *given: function(*given)) if function else gnn.GCNConv(8, 8)
    )
    assert (run.provenance["message_passing"], run.input_graph.direction) == (["module_0.local"], direction)
    assert "the model also passes messages beside attention, and" in notes


@pytest.mark.parametrize("kind", NO_MESSAGES)
def test_a_model_without_them_gets_no_remark(recorded, kind):
    assert "messages" not in beside_attention(recorded, Calls(lambda _, *given: NO_MESSAGES[kind](*given)))[1]


def test_code_that_cannot_be_followed_may_have_passed_some(recorded):
    unseen = Calls(lambda _, x, edges: torch.from_numpy(x.numpy(force=True) * 2))
    assert "if the model also passes" in beside_attention(recorded, unseen)[1]

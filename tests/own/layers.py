"""Attention layers written the ways that people write them. Each keeps the weights that it applied."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter, softmax

EDGES = torch.tensor([[0, 1, 1, 2, 3, 3, 4], [1, 2, 2, 0, 0, 3, 0]])  # a repeat, a loop, and 4 gets nothing


def heads_of(run, layer=0, **choice):
    return np.stack([run.graph(layer=layer, head=h, **choice).to_numpy() for h in range(run.heads[layer])])


def close(actual, expected):
    np.testing.assert_allclose(actual, torch.as_tensor(expected).detach().numpy(), atol=1e-5)


def as_matrix(queries, keys, weights, size):
    """(heads, size, size) from (edges, heads)."""
    weights = weights.detach().reshape(len(queries), -1)
    return (
        torch.zeros(size, size, weights.shape[1])
        .index_put_((queries, keys), weights, accumulate=True)
        .permute(2, 0, 1)
    )


def small_graphs(*sizes, width=8):
    """Directed paths, as one batch."""
    return Batch.from_data_list(
        [Data(torch.randn(n, width), torch.stack([torch.arange(n - 1), torch.arange(1, n)])) for n in sizes]
    )


class Calls(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Written(nn.Module):
    """Two heads on (batch, nodes, 8). `change` acts on the weights after the softmax."""

    def __init__(self, change=lambda weights: weights):
        super().__init__()
        self.qkv, self.change = nn.Linear(8, 24), change

    def forward(self, x, blocked=None):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        logits = q @ k.mT if blocked is None else (q @ k.mT).masked_fill(blocked, -torch.inf)
        self.own = self.change(logits.softmax(-1))
        return (self.own @ v).transpose(1, 2).flatten(2)


class OnEdges(nn.Module):
    """Two heads, with no `MessagePassing`. `style` is the way that the softmax is written."""

    def __init__(self, style="pyg"):
        super().__init__()
        self.qkv, self.gate, self.style = nn.Linear(8, 24), nn.Linear(8, 2), style

    def forward(self, x, edges):
        (source, target), size = edges, len(x)
        q, k, v = self.qkv(x).view(size, 3, 2, 4).unbind(1)
        logits = (q[target] * k[source]).sum(-1, keepdim=True)
        if self.style == "divided last":  # as in SAN and Exphormer
            powers = logits.clamp(-5, 5).exp()
            totals = scatter(powers, target, dim_size=size) + 1e-6
            self.own = powers / totals[target]
            return (scatter(v[source] * powers, target, dim_size=size) / totals).flatten(1)
        if self.style == "by hand":
            powers = logits.exp()
            self.own = powers / torch.zeros(size, 2, 1).index_add_(0, target, powers)[target]
            return torch.zeros(size, 2, 4).index_add_(0, target, self.own * v[source]).flatten(1)
        if self.style == "in logarithms":
            self.own = (logits - scatter(logits.exp(), target, dim_size=size).log()[target]).exp()
        else:
            self.own = softmax(logits, target, num_nodes=size)
        gate = self.gate(x).sigmoid()[source, :, None]
        if self.style == "gated and renormalised":
            gated = self.own * gate
            self.own = gated / scatter(gated, target, dim_size=size)[target]
        messages = self.own * v[source]
        if self.style == "gated messages":
            messages, self.own = messages * gate, self.own * gate
        output = scatter(messages, target, dim_size=size)
        if self.style == "applied twice":  # as GRIT does, to its edge states
            output = output + scatter(self.own * (q[target] + k[source]), target, dim_size=size)
        return output.flatten(1)


class StructureAware(gnn.MessagePassing):
    """SAT's attention: over a complete edge index if there is one, else on a batch that it pads in a loop."""

    def __init__(self):
        super().__init__(aggr="add", node_dim=0)
        self.extractor, self.to_qk, self.to_v = gnn.GCNConv(8, 8), nn.Linear(8, 16), nn.Linear(8, 8)

    def forward(self, x, edge_index, complete_edge_index, ptr):
        query, key = self.to_qk(self.extractor(x, edge_index).relu()).chunk(2, dim=-1)
        if complete_edge_index is not None:
            return self.propagate(complete_edge_index, v=self.to_v(x), qk=(key, query)).flatten(1)
        members = [list(range(start, stop)) for start, stop in pairwise(ptr)]
        has_cls = len(x) > ptr[-1]
        padding = torch.ones(len(members), max(map(len, members)) + has_cls, dtype=torch.bool)

        def padded(states):
            lines = states.new_zeros(*padding.shape, 8)
            for graph, nodes in enumerate(members):
                lines[graph][: len(nodes)] = states[ptr[graph] : ptr[graph + 1]]
                if has_cls:
                    lines[graph][len(nodes)] = states[ptr[-1] + graph]
                padding[graph, : len(nodes) + has_cls] = False
            return lines.unflatten(2, (2, 4)).transpose(1, 2)

        q, k, v = map(padded, (query, key, self.to_v(x)))
        logits = (q @ k.mT / 2).masked_fill(padding[:, None, None], -torch.inf)
        weights = logits.softmax(-1)
        self.own = [weights[g, :, : len(n) + has_cls, : len(n) + has_cls] for g, n in enumerate(members)]
        lines, output = (weights @ v).transpose(1, 2).flatten(2), x.new_zeros(len(x), 8)
        for graph, nodes in enumerate(members):
            output[ptr[graph] : ptr[graph + 1]] = lines[graph][: len(nodes)]
            if has_cls:
                output[ptr[-1] + graph] = lines[graph][len(nodes)]
        return output

    def message(self, v_j, qk_j, qk_i, index, ptr, size_i):
        weights = softmax((qk_i.view(-1, 2, 4) * qk_j.view(-1, 2, 4)).sum(-1) / 2, index, ptr, size_i)
        self.on_edges = weights
        return v_j.view(-1, 2, 4) * weights.unsqueeze(-1)


class Sat(nn.Module):
    """The [CLS] nodes come after all the nodes of the batch, as in the SAT authors' model."""

    def __init__(self, is_sparse, has_cls):
        super().__init__()
        self.embed, self.layers = nn.Linear(8, 8), nn.ModuleList([StructureAware(), StructureAware()])
        self.cls_token = nn.Parameter(torch.randn(1, 8)) if has_cls else None
        self.is_sparse, self.norm = is_sparse, nn.BatchNorm1d(8)

    def forward(self, data):
        x, batch, count = self.embed(data.x), data.batch, data.num_graphs
        if self.cls_token is not None:
            x, batch = (
                torch.cat([x, self.cls_token.expand(count, -1)]),
                torch.cat([batch, torch.arange(count)]),
            )
        complete = (batch[:, None] == batch).nonzero().T if self.is_sparse else None
        for layer in self.layers:
            x = self.norm(x + layer(x, data.edge_index, complete, data.ptr))
            if self.is_sparse:
                whole = as_matrix(complete[1], complete[0], layer.on_edges, len(x))
                layer.own = [whole[:, batch == graph][:, :, batch == graph] for graph in range(count)]
        return gnn.global_mean_pool(x, batch) if self.cls_token is None else x[-count:]

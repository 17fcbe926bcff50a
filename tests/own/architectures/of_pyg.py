"""PyG's layers."""

import sys
from functools import partial
from unittest import mock

import torch
from own.layers import EDGES, as_matrix
from torch_geometric import nn as gnn

from .case import Case, cropped


def edge_softmaxes(layer, call):
    """The index and result of each call that the layer's own source file makes to PyG's softmax."""
    source, found = sys.modules[type(layer).__module__], []
    original = source.softmax

    def listening(*arguments, **keywords):
        found.append(original(*arguments, **keywords))
        return found[-1]

    with mock.patch.object(source, "softmax", listening):
        call()
    return found


def convolution(make, *after, before=(), adds_loops=True):
    """`before` and `after` are the layer's arguments on either side of its edges."""
    layer, x, edges = make().eval(), torch.randn(5, 8), EDGES
    if adds_loops:
        edges = torch.cat([EDGES[:, EDGES[0] != EDGES[1]], torch.arange(5).expand(2, -1)], 1)

    def call():
        return layer(x, *before, EDGES, *after)

    return Case(
        layer,
        call,
        lambda: [[as_matrix(edges[1], edges[0], each, 5)] for each in edge_softmaxes(layer, call)],
    )


def bipartite():
    layer, x = (
        gnn.GATv2Conv((8, 8), 4, heads=2, add_self_loops=False).eval(),
        (torch.randn(5, 8), torch.randn(5, 8)),
    )

    def own():
        weights = layer(x, EDGES, return_attention_weights=True)[1][1]
        return [[as_matrix(EDGES[1] + 5, EDGES[0], weights, 10)]]

    return Case(layer, lambda: layer(x, EDGES), own)


RELATIONS = {
    ("user", "knows", "user"): EDGES,
    ("user", "buys", "item"): EDGES.flip(0),
    ("item", "sold", "user"): EDGES[:, 1:],
}
METADATA = ["user", "item"], list(RELATIONS)


class Wrapper(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def typed(kind):
    x = {"user": torch.randn(5, 8), "item": torch.randn(5, 8)}
    ends = [
        edges + torch.tensor([[5 * (s == "item")], [5 * (t == "item")]])
        for (s, _, t), edges in RELATIONS.items()
    ]
    if kind == "to_hetero":
        inner = gnn.GATConv(8, 4, heads=2, add_self_loops=False)
        model = gnn.to_hetero(Wrapper(inner), METADATA)
    else:
        model = inner = getattr(gnn, kind)(8, 8, METADATA, heads=2)
    if kind == "HGTConv":
        ends = [torch.cat(ends, 1)]
    call = partial(model.eval(), x, RELATIONS)

    def own():
        return [
            [as_matrix(e[1], e[0], each, 10)]
            for e, each in zip(ends, edge_softmaxes(inner, call), strict=True)
        ]

    return Case(model, call, own)


def gps(**options):
    layer, x = (
        gnn.GPSConv(8, gnn.GINConv(torch.nn.Linear(8, 8)), heads=2, **options).eval(),
        torch.randn(10, 8),
    )

    def own():
        return cropped([layer.attn(*[x.view(2, 5, 8)] * 3, average_attn_weights=False)[1]])

    return Case(layer, lambda: layer(x, EDGES, torch.arange(10) // 5), own)


EDGE_FEATURES = torch.arange(21.0).view(7, 3).sin()
PYG = {
    "AGNNConv": partial(convolution, gnn.AGNNConv),
    "FAConv": partial(convolution, partial(gnn.FAConv, 8), before=[torch.ones(5, 8)]),
    "GATConv": partial(convolution, partial(gnn.GATConv, 8, 1, heads=5)),
    "GATv2Conv with edge features": partial(
        convolution, partial(gnn.GATv2Conv, 8, 4, heads=2, edge_dim=3), EDGE_FEATURES
    ),
    "GATv2Conv, bipartite": bipartite,
    "GeneralConv": partial(
        convolution, partial(gnn.GeneralConv, 8, 4, heads=2, attention=True), adds_loops=False
    ),
    "GPSConv": gps,
    "GPSConv with Performer": partial(gps, attn_type="performer"),
    "HANConv": partial(typed, "HANConv"),
    "HGTConv": partial(typed, "HGTConv"),
    "PointTransformerConv": partial(
        convolution, partial(gnn.PointTransformerConv, 8, 4), before=[torch.eye(5, 3)]
    ),
    "ResGatedGraphConv": partial(convolution, partial(gnn.ResGatedGraphConv, 8, 4)),
    "RGATConv": partial(
        convolution, partial(gnn.RGATConv, 8, 4, 2, heads=2), torch.arange(7) % 2, adds_loops=False
    ),
    "SuperGATConv": partial(convolution, partial(gnn.SuperGATConv, 8, 4, heads=2)),
    "to_hetero of GATConv": partial(typed, "to_hetero"),
    "TransformerConv": partial(
        convolution,
        partial(gnn.TransformerConv, 8, 4, heads=2, edge_dim=3, beta=True),
        EDGE_FEATURES,
        adds_loops=False,
    ),
}

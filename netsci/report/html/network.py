"""The attention network, in which a chosen node shows whom it attends to and who attends to it."""

from contextlib import suppress

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.blocks import reciprocal
from ...core.graph import Graph
from ...measures.communities import communities
from ...plots.panel import PALETTE
from ...solvers.igraph_seed import seeded_igraph
from .section import (
    Chart,
    Control,
    Section,
    category,
    computed,
    constants,
    layer,
    plain,
    quantity,
    short,
    tooltip,
)

_MOST_NODES, _PARTNERS, _DRAWN, _MOST_LABELS = 6000, 6, 2, 8
_LABEL_WIDTH, _LABEL_HEIGHT = 0.09, 0.03  # of the drawing's
_COLOURS = PALETTE[:6]
Partners = tuple[np.ndarray, np.ndarray]  # positions and shares, each (nodes, partners)


def network(graph: Graph, references: np.ndarray) -> Section:
    received = graph.margins.received
    nodes = np.sort(np.argsort(-received, kind="stable")[:_MOST_NODES])
    outgoing, incoming = _partners(graph, nodes)
    groups = np.zeros(len(nodes), int)
    with suppress(UndefinedError):
        groups = communities(graph).membership[nodes]
    names = short(graph.node_data.get("text", graph.node_names)[nodes])
    if len(set(names)) < len(names):  # as atoms and tokens are
        names = [f"{name} ({number})" for name, number in zip(names, nodes, strict=True)]
    node = Control("node", "Node", names, int(received[nodes].argmax()))
    places = _layout(outgoing, groups)
    x, y = places.T
    known = constants(
        names=names,
        xs=plain(x.round(3)),
        ys=plain(y.round(3)),
        **{
            f"{side}_{name}": [plain(row) for row in part]
            for side, partners in (("out", outgoing), ("in", incoming))
            for name, part in zip(("nodes", "shares"), partners, strict=True)
        },
    )
    marked = np.flatnonzero(np.isin(nodes, references))
    chart = {
        "params": [node.param, *known],
        "hconcat": [
            _drawing(places, groups, received[nodes], marked[np.argsort(-received[nodes][marked])]),
            {
                "vconcat": [
                    _bars("out", "attends to (solid)", "share of its attention"),
                    _bars("in", "is attended to by (dashed)", "share of their attention"),
                ]
            },
        ],
        "resolve": {"scale": {"color": "independent", "size": "independent"}},
        "usermeta": {"embedOptions": {"renderer": "canvas" if len(nodes) > 1000 else "svg"}},
    }
    text = (
        f"Faint lines join each node to the {_DRAWN} others that it attends to most. Area shows the "
        "attention received, and diamonds are reference nodes. Click a node for its strongest partners. The "
        "layout pulls communities together, so go by their modularity and not their look."
    )
    if len(nodes) < graph.size:
        text += f" Only the {len(nodes):,} nodes that get most are drawn."
    return Section("The network", [text], controls=[node], charts=[chart])


def _partners(graph: Graph, nodes: np.ndarray) -> tuple[Partners, Partners]:
    """Among `nodes`: the others that each attends to most, and those that attend to it most."""
    count, scale = min(_PARTNERS, len(nodes)), reciprocal(graph.margins.row_sums)

    def strongest(positions: np.ndarray, shares: np.ndarray) -> Partners:
        best = np.argpartition(-shares, count - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(shares, best, 1), axis=1), 1)
        positions = np.broadcast_to(positions, shares.shape)
        return np.take_along_axis(positions, best, 1), np.take_along_axis(shares, best, 1)

    outgoing, incoming = [], (np.zeros((len(nodes), count), int), np.zeros((len(nodes), count)))
    for rows, block in graph.blocks(dense=True):
        numbers = np.arange(graph.size)[rows]
        drawn = np.isin(numbers, nodes)
        queries = nodes.searchsorted(numbers[drawn])
        shares = block[drawn][:, nodes] * scale[rows][drawn, None]
        shares[np.arange(len(queries)), queries] = 0
        outgoing.append(strongest(np.arange(len(nodes)), shares))
        candidates = np.hstack([incoming[0], np.tile(queries, (len(nodes), 1))])
        incoming = strongest(candidates, np.hstack([incoming[1], shares.T]))
    positions, shares = map(np.concatenate, zip(*outgoing, strict=True))
    return (positions, shares), incoming


def _layout(outgoing: Partners, groups: np.ndarray) -> np.ndarray:
    """Within the unit square."""
    import igraph

    sources, ranks = outgoing[1][:, :_DRAWN].nonzero()
    targets = outgoing[0][sources, ranks]
    pull = np.where(groups[sources] == groups[targets], 1, 0.2)
    with seeded_igraph(0):
        drawn = igraph.Graph(len(groups), np.column_stack([sources, targets]).tolist())
        places = np.array(drawn.layout_fruchterman_reingold(weights=pull.tolist() or None, niter=300).coords)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return places * reciprocal(np.ptp(places, axis=0)) + 0.5


def _label_heights(places: np.ndarray) -> np.ndarray:
    """Labels that would cover each other move down, as sinks often share a spot."""
    x, y = places.T.copy()
    order = np.argsort(-y, kind="stable")
    for done, label in enumerate(order):
        near = [other for other in order[:done] if abs(x[other] - x[label]) < _LABEL_WIDTH]
        y[label] = min([y[label], *(y[near] - _LABEL_HEIGHT)])
    return y


def _drawing(places: np.ndarray, groups: np.ndarray, received: np.ndarray, references: np.ndarray) -> Chart:
    count, unit = len(groups), {"scale": {"domain": [-0.05, 1.05], "nice": False}, "axis": None}
    place = {"x": quantity("x", **unit), "y": quantity("y", **unit)}
    located = computed(x="xs[datum.choose_node]", y="ys[datum.choose_node]", name="names[datum.choose_node]")

    def lines(side: str, stop: int, source: str, rank: str, **style: object) -> Chart:
        ends = computed(source=source, rank=rank, target=f"{side}_nodes[datum.source][datum.rank]")
        ends += computed(
            x="xs[datum.source]", y="ys[datum.source]", x2="xs[datum.target]", y2="ys[datum.target]"
        )
        return {
            "data": {"sequence": {"start": 0, "stop": stop, "as": "n"}},
            "transform": [*ends, {"filter": f"{side}_shares[datum.source][datum.rank] > 0"}],
            "mark": {"type": "rule", "aria": False, **style},
            "encoding": place | {"x2": {"field": "x2"}, "y2": {"field": "y2"}},
        }

    names = [str(group) for group in range(min(len(_COLOURS), groups.max() + 1))]
    others = ["others"] if groups.max() >= len(_COLOURS) else []
    palette = {"domain": names + others, "range": [*_COLOURS[: len(names)], "#999"]}
    order, smallest = np.argsort(received), float(np.clip(6000 / count, 6, 60))
    table = {
        "choose_node": order,
        "community": [names[group] if group < len(names) else "others" for group in groups[order]],
        "received": (received[order] / (received.sum() or 1)),
        "reference": np.isin(order, references).astype(int),
    }
    dots = layer(
        table,
        {"type": "point", "filled": True, "opacity": 0.9, "cursor": "pointer", "aria": False},
        *located,
        **place,
        color=category("community", "community", scale=palette),
        size=quantity(
            "received",
            legend=None,
            scale={"range": [smallest, 500], "domain": [0, max(table["received"].max(), 10 / count)]},
        ),
        shape={"condition": {"test": "datum.reference", "value": "diamond"}, "value": "circle"},
        stroke={"condition": {"test": "datum.reference", "value": "black"}, "value": None},
        tooltip=tooltip("name", "community", "received"),
    )
    named = references[:_MOST_LABELS] if count > 40 else np.arange(count)
    labelled = {"choose_node": named, "height": _label_heights(places[named])}
    beside = [*located, *computed(y="datum.height")]
    label = {"type": "text", "align": "left", "dx": 15, "fontWeight": "bold"}
    halo = label | {"stroke": "white", "strokeWidth": 3, "strokeOpacity": 0.8}
    ring = {"type": "point", "size": 900, "color": "black", "strokeWidth": 1.5, "opacity": 1}
    return {
        "width": 560,
        "height": 480,
        "view": {"stroke": None},
        "layer": [
            lines(
                "out",
                count * _DRAWN,
                f"floor(datum.n / {_DRAWN})",
                f"datum.n % {_DRAWN}",
                color="#777",
                opacity=float(np.clip(40 / count, 0.04, 0.4)),
            ),
            dots,
            lines("out", _PARTNERS, "+node", "datum.n", strokeWidth=1.5),
            lines("in", _PARTNERS, "+node", "datum.n", strokeWidth=1.5, strokeDash=[4, 3]),
            layer({"n": [0]}, ring, *computed(choose_node="+node"), *located, **place),
            *(layer(labelled, mark, *beside, **place, text={"field": "name"}) for mark in (halo, label)),
        ],
    }


def _bars(side: str, title: str, unit: str) -> Chart:
    found = computed(choose_node=f"{side}_nodes[node][datum.rank]", share=f"{side}_shares[node][datum.rank]")
    partner = f"{side}_shares[node][datum.value] ? names[{side}_nodes[node][datum.value]] : 'none'"
    axis = {"labelExpr": partner, "ticks": False, "minExtent": 60}
    bars = layer(
        {"rank": range(_PARTNERS)},
        {"type": "bar", "color": "#555", "cursor": "pointer"},
        *found,
        {"filter": "datum.share > 0 || !datum.rank"},  # Vega warns of a chart without values
        *computed(name="names[datum.choose_node]"),
        x=quantity("share", unit, axis={"format": "~%", "tickCount": 4}),
        y=category("rank", axis=axis),
        tooltip=tooltip("name", "share"),
    )
    return bars | {"title": {"text": {"expr": f"names[node] + ' {title}'"}}, "width": 240, "height": 175}

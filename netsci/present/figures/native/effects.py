"""Effects on the data: a panel for what helps the score and one for what hurts it, on one scale."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from attngraph_store.support.errors import UndefinedError

from ....core.graph import Graph
from ....formats.numbers import number
from .nodes import numbers_in_sample, whole_run
from .row import Drawing, PanelRow, Scale, query_name
from .shading import Shading

_PAIRS_A_NODE = 16


def shows_effects(graph: Graph, show: str) -> bool:
    made = graph.provenance
    return (made["aggregate"], made["weights"], show) == ("effect", "attention", "attention")


def effect_panels(graph: Graph, query: int | None) -> list[Shading]:
    """Each node's net effect as a key, on `query` or else on all. Pairs are shares of the strongest."""
    run, sample, origin = whole_run(graph), graph.provenance["sample"] or 0, graph.origin
    numbers = numbers_in_sample(graph, run.input_graph.sample(sample))
    layers = [run.effects(sample=sample, layer=layer, head=origin.head) for layer in origin.layers]
    queries, keys, effects = sparse.find(sum(layers[1:], layers[0])[numbers][:, numbers])
    if query is not None:
        queries, keys, effects = (each[queries == query] for each in (queries, keys, effects))
    if not len(effects):
        raise UndefinedError(
            "no edge here has an effect" if query is None else f"node {query} passes no effect on"
        )
    by_key, panels = np.bincount(keys, effects, graph.size), []
    for name, sign in (("Helps", 1), ("Hurts", -1)):
        sizes, own = np.maximum(sign * by_key, 0), np.flatnonzero(sign * effects > 0)
        own = own[np.argsort(sign * effects[own], kind="stable")][-_PAIRS_A_NODE * graph.size :]
        pairs, shares = (
            np.column_stack([queries[own], keys[own]]),
            np.abs(effects[own]) / np.abs(effects).max(),
        )
        title = f"{name} the score: {'+' if sign > 0 else '-'}{number(sizes.sum())}"
        panels.append(Shading(title, sizes / (sizes.sum() or 1), pairs, shares, query, sizes=sizes))
    return panels


def effect_row(
    space: Drawing, panels: list[Shading], texts: list[str], is_drawn: np.ndarray, noun: str, marks: str = ""
) -> PanelRow:
    """`marks` says what else the panels show."""
    query, shown = panels[0].query, []
    for panel in panels:
        shown.append(panel if panel.sizes is None else replace(panel, sizes=panel.sizes * is_drawn))
    sizes = np.sum([panel.sizes for panel in panels if panel.sizes is not None], axis=0)
    reader = "all queries" if query is None else query_name(query, texts, noun)
    note = f"Shade: the net effect of the edges by which {reader} read each {noun}.{marks}"
    if sizes[~is_drawn].any():
        note += f" Tokens that are not drawn have {sizes[~is_drawn].sum() / sizes.sum():.0%} of the effects."
    return PanelRow(space, shown, Scale("size of effect", sizes[is_drawn].max() or 1, is_whole=False), note)

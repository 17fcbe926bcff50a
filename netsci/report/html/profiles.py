"""Attention by hop and between classes, and the spectrum, each beside its prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...measures.locality import attention_between_classes, attention_by_hop
from ...measures.spectra import spectrum
from .section import ATTENTION_OR_PRIOR, Chart, Section, by_column, category, layer, quantity, short, tooltip

_FARTHEST_HOP, _MOST_CLASSES, _MOST_CLASSES_WITH_TEXT = 12, 50, 8


def profiles(graph: Graph) -> Section:
    charts, missing = [], []
    for name, chart in (("hops", _hops), ("spectrum", _spectrum), ("classes", _classes)):
        try:
            charts.append(chart(graph))
        except UndefinedError as reason:
            missing.append(f"No chart of the {name}: {reason}.")
    text = ["More than one eigenvalue near 1 means that attention keeps to groups of nodes."]
    return Section("Hops, spectrum and classes", text + missing, charts=charts)


def _beside_prior(graph: Graph, rows_of: Callable[[Graph], list[dict[str, Any]]]) -> Any:
    graphs = {"attention": graph, "prior": graph.prior}
    return by_column([row | {"weights": name} for name, each in graphs.items() for row in rows_of(each)])


def _hops(graph: Graph) -> Chart:
    def rows(each: Graph) -> list[dict[str, Any]]:
        found = attention_by_hop(each)
        shares = {str(hops or "self"): share for hops, share in enumerate(found.share[:_FARTHEST_HOP])}
        if len(found.share) > _FARTHEST_HOP:
            shares[f"{_FARTHEST_HOP}+"] = found.share[_FARTHEST_HOP:].sum()
        if found.unreachable_pairs:
            shares["∞"] = found.unreachable_share
        return [{"hops": hops, "share": share} for hops, share in shares.items()]

    return {"title": "Attention by hop", "width": 460, "height": 200} | layer(
        _beside_prior(graph, rows),
        "bar",
        x=category("hops", "hops from the query (∞: no path)", axis={"labelAngle": 0}),
        xOffset=category("weights"),
        y=quantity("share", "share of attention", axis={"format": "~%"}),
        color=ATTENTION_OR_PRIOR,
        tooltip=tooltip("weights", "hops", "share"),
    )


def _spectrum(graph: Graph) -> Chart:
    def rows(each: Graph) -> list[dict[str, Any]]:
        moduli = np.abs(spectrum(each).eigenvalues).round(4)
        return [{"rank": rank, "modulus": modulus} for rank, modulus in enumerate(moduli, 1)]

    return {"title": "Leading eigenvalues", "width": 380, "height": 200} | layer(
        _beside_prior(graph, rows),
        {"type": "line", "point": True},
        x=category("rank", "rank", axis={"labelAngle": 0}),
        y=quantity("modulus", "modulus", scale={"domain": [0, 1]}),
        color=ATTENTION_OR_PRIOR,
        strokeDash=category("weights", legend=None),
        tooltip=tooltip("weights", "rank", "modulus"),
    )


def _classes(graph: Graph) -> Chart:
    classes = attention_between_classes(graph).classes
    if len(classes) > _MOST_CLASSES:
        raise UndefinedError(f"there are more than {_MOST_CLASSES}")

    def rows(each: Graph) -> list[dict[str, Any]]:
        shares = attention_between_classes(each).share
        return [
            {"query": query, "key": key, "share": share} for (query, key), share in np.ndenumerate(shares)
        ]

    table, axis = _beside_prior(graph, rows), {"labelExpr": "classes[datum.value]"}
    top = float(np.nan_to_num(table["share"]).max()) or 1
    colour = quantity(
        "share", "share of attention", scale={"scheme": "blues", "domain": [0, top]}, legend={"format": "~%"}
    )
    ink = {"condition": {"test": f"datum.share > {0.55 * top}", "value": "white"}, "value": "black"}
    marks: list[Chart] = [{"mark": "rect", "encoding": {"color": colour, "tooltip": tooltip("share")}}]
    if len(classes) <= _MOST_CLASSES_WITH_TEXT:
        marks.append({"mark": "text", "encoding": {"text": quantity("share", format=".0%"), "color": ink}})
    upright = {"labelAngle": 0 if max(map(len, short(classes))) < 4 else -45}
    axes = {
        "x": category("key", "class of the key", axis=axis | upright),
        "y": category("query", "class of the query", axis=axis),
    }
    data = layer(table, None)
    return {
        "title": {"text": "Attention between classes", "anchor": "middle"},
        "params": [{"name": "classes", "value": short(classes)}],
        "data": data["data"],
        "transform": data["transform"],
        "facet": {"column": category("weights")},
        "spec": {"width": 260, "height": 260, "encoding": axes, "layer": marks},
    }

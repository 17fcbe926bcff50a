"""The orders in which a page can show a graph's nodes: as given, by label or by community."""

from contextlib import suppress
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...export.raster import Raster
from ...measures.communities import communities
from ...measures.labels import class_codes
from .section import Chart, Control, by_column, chosen, constants, layer, quantity, short

_MOST_NAMED_NODES = 32
_LEAST_MARKED_SHARE = 0.03


class Orders:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # By the order's name: each node's group, and the groups' names.
        self._groups: dict[str, tuple[np.ndarray, list[str]]] = {
            "node order": (np.zeros(graph.size, int), [""])
        }
        with suppress(UndefinedError):
            classes, codes = class_codes(graph)
            self._groups["label"] = codes % (len(classes) + 1), [*short(classes), "none"]
        with suppress(UndefinedError):
            found = communities(graph)
            self._groups["community"] = found.membership, [str(number) for number in range(found.count)]
        self.control = Control("order", "Sort nodes by", [*self._groups])
        self._orders = [np.argsort(codes, kind="stable") for codes, _ in self._groups.values()]

    def __len__(self) -> int:
        return len(self._orders)

    def rasters(self, most_cells: int) -> list[Raster]:
        return [Raster(order, most_cells) for order in self._orders]

    @property
    def _has_named_axes(self) -> bool:
        return self._graph.size <= _MOST_NAMED_NODES

    @property
    def params(self) -> list[Chart]:
        texts = self._graph.node_data.get("text", self._graph.node_names)
        names = [short(texts[order]) for order in self._orders if self._has_named_axes]
        return [self.control.param, *constants(sorted_names=names)]

    @property
    def axis(self) -> dict[str, Any]:
        if not self._has_named_axes:
            return {}
        named: Chart = {"values": [*range(self._graph.size)], "labelExpr": "sorted_names[order][datum.value]"}
        named["tickCount"] = 2 * self._graph.size  # or Vega thins the values
        return named | {"labelFontSize": 9, "labelOverlap": False, "labelFlush": False, "labelLimit": 70}

    def borders(self) -> list[Chart]:
        """Lines between the groups that are large enough to see, and their names above."""
        rows = [
            {"order": order, "border": stop - 0.5, "middle": stop - size / 2 - 0.5, "group": names[group]}
            for order, (codes, names) in enumerate(self._groups.values())
            for group, (size, stop) in enumerate(
                np.column_stack([np.bincount(codes), np.bincount(codes).cumsum()])
            )
            if order and size >= _LEAST_MARKED_SHARE * self._graph.size
        ]
        if not rows:
            return []
        table, keep = by_column(rows), chosen(self.control)
        line = {"type": "rule", "color": "#009E73", "strokeWidth": 0.7}
        name = {"type": "text", "y": -8, "fontSize": 10, "limit": 60}
        return [
            layer(table, line, keep, x=quantity("border", "key")),
            layer(table, line, keep, y=quantity("border", "query")),
            layer(table, name, keep, x=quantity("middle", "key"), text={"field": "group"}),
        ]

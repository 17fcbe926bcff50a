"""The columns of all graphs of a bundle, measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..core.bundle import Bundle
from ..core.graph import Graph
from ..core.undefined import PartlyUndefinedError
from ..measures.column import Column
from .row import Row


def measure_bundle(bundle: Bundle, columns: Sequence[Column], options: Mapping[str, Any]) -> list[Row]:
    """A row for each graph."""
    assert bundle.priors is not None
    attention, priors = _Measurer(bundle), _Measurer(bundle.priors)
    values, reasons = {}, {}
    for column in columns:
        keywords = {name: options[name] for name in column.options}
        for name in column.names:
            is_prior = name != column.name
            found, why = (priors if is_prior else attention).measure(column, keywords)
            graphs = bundle.prior_of if is_prior else slice(None)
            values[name] = found[graphs].tolist()
            if why is not None:
                reasons[name] = why[graphs].tolist()
    rows = [
        Row({"nodes": bundle.size}, dict(zip(values, line, strict=True)))
        for line in zip(*values.values(), strict=True)
    ]
    for name, each in reasons.items():
        for row, reason in zip(rows, each, strict=True):
            if reason is not None:
                row.reasons[name] = reason
    return rows


class _Measurer:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._whole = bundle, bundle.as_graph()
        self._narrowed: dict[bytes, Graph] = {}  # kept, since columns share work on the same graphs

    def measure(self, column: Column, keywords: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """Each graph's value or None, and its reason or None. No reasons if all graphs have a value."""
        graph, left = self._whole, np.arange(len(self._bundle))
        values, reasons = np.full(len(left), None), np.full(len(left), None)
        while True:
            try:
                values[left] = column.measure(graph, **keywords)
                return values, None if graph is self._whole else reasons
            except UndefinedError as reason:
                reasons[left] = str(reason)
                return values, reasons
            except PartlyUndefinedError as partly:
                reasons[left[~partly.is_defined]] = partly.reason
                left = left[partly.is_defined]
                if left.tobytes() not in self._narrowed:
                    self._narrowed[left.tobytes()] = self._bundle.select(left).as_graph()
                graph = self._narrowed[left.tobytes()]

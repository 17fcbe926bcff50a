"""The heads and edges that a user names, and where they lie in the sites of a running model."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UsageError, require_count

from ..sites import Site
from .choices import as_flat_list, places_in_samples

_PARTS = ("sample", "layer", "head", "query", "key")
_EVERY_SAMPLE = -1


class Numbering:
    """The samples of successive calls, numbered as a recording of those calls would have them.

    `sizes` has each sample's size in its first call. A call that only adds tokens has the same samples.
    With a `period`, the numbers that `of` gives start over after so many samples.
    """

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.period: int | None = None
        self._firsts = WeakKeyDictionary[InputGraph, int]()
        self._opening: InputGraph | None = None

    def samples(self, graph: InputGraph) -> range:
        if graph not in self._firsts:
            if self._opening is None or not _extends(graph, self._opening):
                self._opening = graph
                self.sizes += graph.sample_sizes.tolist()
            self._firsts[graph] = len(self.sizes) - graph.samples
        return range(self._firsts[graph], self._firsts[graph] + graph.samples)

    def of(self, graph: InputGraph, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sample of each node, and its position there. Both are -1 for padding."""
        samples = np.repeat(self.samples(graph), graph.sample_sizes)
        if self.period is not None:
            samples %= self.period
        return np.append(samples, -1)[nodes], np.append(places_in_samples(graph), -1)[nodes]


def _extends(graph: InputGraph, prompts: InputGraph) -> bool:
    tokens, earlier = graph.node_data.get("token_id"), prompts.node_data.get("token_id")
    if tokens is None or earlier is None or graph.samples != prompts.samples:
        return False
    if (graph.sample_sizes <= prompts.sample_sizes).any() or tokens[-1] < 0:
        return False
    is_prompt = places_in_samples(graph) < np.repeat(prompts.sample_sizes, graph.sample_sizes)
    return np.array_equal(tokens[is_prompt], earlier)


class Chosen:
    """Whole `heads`, and single edges. An edge may be missing from some calls, but not from all."""

    def __init__(
        self, keyword: str, items: Any, *, takes_heads: bool = True, takes_edges: bool = True
    ) -> None:
        self._keyword, self.heads, edges = keyword, list[tuple[int, int]](), []
        forms = {2: "(layer, head)"} if takes_heads else {}
        if takes_edges:
            forms |= {4: "(layer, head, query, key)", 5: "(sample, layer, head, query, key)"}
        for item in as_flat_list(items):
            numbers = as_flat_list(item) if isinstance(item, Iterable) else []
            if len(numbers) not in forms:
                raise UsageError(f"`{keyword}=` lists {' or '.join(forms.values())}, and not {item!r:.40}")
            parts = _PARTS[1:3] if len(numbers) == 2 else _PARTS[-len(numbers) :]
            numbers = [require_count(f"the {p}", n, least=0) for p, n in zip(parts, numbers, strict=True)]
            if len(numbers) == 2:
                self.heads.append((numbers[0], numbers[1]))
            else:
                edges.append([_EVERY_SAMPLE, *numbers][-5:])
        self._edges = np.array(edges, np.int64).reshape(-1, 5)
        self._is_met = np.zeros(len(edges), bool)
        self.all_heads = {*self.heads, *((layer, head) for _, layer, head, _, _ in edges)}

    def in_site(self, site: Site, numbering: Numbering) -> tuple[np.ndarray, ...] | None:
        """An index into the site's weights that picks the single edges, or None if it has none of them."""
        is_here = (self._edges[:, 1] == site.layer) & np.isin(self._edges[:, 2], site.heads)
        if not is_here.any():
            return None
        edges, (queries, keys) = self._edges[is_here], site.nodes.ends()
        (samples, queries), keys = numbering.of(site.graph, queries), numbering.of(site.graph, keys)[1]
        heads = np.array(site.heads).reshape(-1, *[1] * (queries.ndim - 2))
        is_near = np.isin(heads, edges[:, 2]) & np.isin(queries, edges[:, 3]) & np.isin(keys, edges[:, 4])
        index, parts = is_near.nonzero(), (samples, site.layer, heads, queries, keys)
        near = np.column_stack([np.broadcast_to(part, is_near.shape)[index] for part in parts])
        in_every = np.column_stack([np.full(len(near), _EVERY_SAMPLE), near[:, 1:]])
        self._is_met[is_here] |= _among(edges, np.vstack([near, in_every]))
        is_chosen = _among(near, edges) | _among(in_every, edges)
        return tuple(axis[is_chosen] for axis in index) if is_chosen.any() else None

    def require_all_met(self) -> None:
        if not self._is_met.all():
            edge = tuple(n for n in self._edges[self._is_met.argmin()].tolist() if n != _EVERY_SAMPLE)
            raise UsageError(f"the edge {edge} of `{self._keyword}=` is in no sample")


def _among(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each row, whether the table has it."""
    codes = np.unique(np.vstack([rows, table]), axis=0, return_inverse=True)[1]
    return np.isin(codes[: len(rows)], codes[len(rows) :])

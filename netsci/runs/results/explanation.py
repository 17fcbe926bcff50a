"""The results of `explain` as users get them, read from their file. See docs/reference/format.md."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import BLOCK_ENTRIES, Matrix, split_rows
from attngraph_store.records.effects import ADDS_UP, edge_list, strongest_first
from attngraph_store.records.results import ResultRecord
from attngraph_store.records.schema import Record
from attngraph_store.support.text import counted

from ... import lazy_pandas as pd
from ...formats.numbers import number, percent, signed
from ...formats.page import Page

CHECKS = ("sample", "layer", "head", "query", "key", "effect", "measured")
_SHOWN = 8
_CLOSED = {
    "zero": "carries nothing",
    "mean": "carries the mean value under the prior",
    "counterpart": "carries the counterpart's message",
}


class Explanation:
    """What `explain` found. An effect is positive where it helps the score. Nodes count within their sample.

    Attributes:
        score_name: What was explained, in words.
        scores: A table with a row for each score, which is that of one `sample`, or of so many `samples` from
            there on. Beside the `score` stand that with all gates `closed`, that of the `counterpart`, the
            `total` of the effects, and the number of `steps` that they were averaged over.
        heads: A table of each head's `effect`, and the `size` of its edges' effects without their signs, as
            means over the scores. The strongest is first.
        nodes: A table of the total effect of the edges that have each node `as_key` and `as_query`.
        edges: A table of the kept edges with their `effect` and their `attention`, the strongest first.
        checks: A table of the edges and heads that were closed alone, with their estimated `effect` and the
            `measured` fall in the score. A head has no `query` and no `key`.
        agreement: The correlation of the two over the edges, or NaN if there are too few that differ.
        head_agreement: The same over the heads.
        mismatch: How far the totals are from the gaps between open and closed gates, as a share of the gaps.
        attention_share: The share of the score, or of its gap to the counterpart's, that closing all edges
            takes away. The rest passes beside attention.
        kept: The share of the sizes of all effects that the kept edges hold.
    """

    def __init__(self, run: Record, results: ResultRecord) -> None:
        self._run, self._results, findings = run, results, results.findings
        self.score_name, self.closed_state = str(findings["score"]), str(findings["closed"])
        self.kept, self.target = float(findings["kept"]), findings["target"]
        self.layer_order = [int(layer) for layer in findings["layer_order"]]
        self.chosen_nodes = self._read("nodes/chosen") if "nodes/chosen" in results.arrays else None
        self._starts = self._read("scores/sample")
        self._heads = self._read("heads/effect").reshape(run.graph.samples, -1)
        self.scores = pd.DataFrame(
            {
                "sample": self._starts,
                "samples": np.diff(self._starts, append=run.graph.samples),
                **{name: self._read(f"scores/{name}") for name in ("score", "closed", "counterpart")},
                "total": np.add.reduceat(self._heads.sum(axis=1), self._starts),
                "steps": self._read("scores/steps"),
            }
        )
        checks = pd.DataFrame({name: self._read(f"checks/{name}") for name in CHECKS})
        self.checks = checks.astype({"query": "Int64", "key": "Int64"})
        self.checks.loc[checks["query"] < 0, ["query", "key"]] = pd.NA
        self.agreement = _correlation(checks[checks["query"] >= 0])
        self.head_agreement = _correlation(checks[checks["query"] < 0])

        score, gaps = self.scores["score"], self.scores["score"] - self.scores["closed"]
        whole = score - self.scores["counterpart"].fillna(0)
        self.mismatch = _ratio((self.scores["total"] - gaps).abs().sum(), gaps.abs().sum())
        self.attention_share = _ratio((gaps * np.sign(whole)).sum(), whole.abs().sum())

    def __repr__(self) -> str:
        return self.render("text")

    def _repr_html_(self) -> str:
        return self.render("html")

    @cached_property
    def heads(self) -> pd.DataFrame:
        rows = [
            (number, head)
            for number, layer in enumerate(self._run.layers)
            for head in range(len(layer.heads))
        ]
        table = pd.DataFrame(rows, columns=["layer", "head"])
        table["effect"] = self._heads.sum(axis=0) / len(self.scores)
        table["size"] = self._read("heads/size").sum(axis=0) / len(self.scores)
        return table.sort_values("effect", key=abs, ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        everyone = np.arange(self._run.graph.size)
        samples, places = self._in_samples(everyone)
        totals = {name: self._read(f"nodes/{name}") for name in ("as_key", "as_query")}
        return pd.DataFrame({"sample": samples, "node": places, "name": self._names(everyone), **totals})

    @cached_property
    def edges(self) -> pd.DataFrame:
        return self.leading_edges(None)

    # What the rest of netsci needs. The user docs do not show these, so they may change.

    def render(self, form: str, top: int = _SHOWN) -> str:
        """The strongest heads, nodes and edges, and what the checks found."""
        nodes = self.nodes.sort_values("as_key", key=abs, ascending=False, kind="stable").head(top)
        edges = self.leading_edges(top)
        if "name" in self._run.graph.node_data:
            for end in ("query", "key"):
                edges[end] = edges[end].astype(str) + " " + edges[f"{end}_name"]
        else:
            nodes = nodes.drop(columns="name")
        unshown = ["query_name", "key_name", *(["sample"] if self._run.graph.samples == 1 else [])]
        heads, nodes, edges = (
            _page(table.drop(columns=unshown, errors="ignore"))
            for table in (self.heads.head(top), nodes, edges)
        )
        heads.above, edges.below = [summary(self)], self_checks(self)
        return "\n".join(page.render(form) for page in (heads, nodes, edges))

    @property
    def digest(self) -> str:
        """Tells these effects from those of another score, counterpart or number of kept edges."""
        return hashlib.sha256(self._heads.tobytes() + repr(self.kept).encode()).hexdigest()

    def matrices(self, layer: int) -> Sequence[Matrix]:
        """The signed effects of each head, over all nodes of the run."""
        return self._results.values("effect", layer)

    def head_sizes(self, samples: np.ndarray) -> float:
        """The sum of the heads' effects in these samples, without their signs."""
        return float(np.abs(self._heads[samples]).sum())

    def edge_list(self, nodes: slice = slice(None)) -> np.ndarray:
        """The kept edges of some queries, as an array of `EDGE` in which nodes count over the run."""
        parts = []
        for layer in range(len(self._run.layers)):
            for head, matrix in enumerate(self.matrices(layer)):
                block = sparse.coo_array(matrix.block(nodes))
                edges = edge_list(layer, head, block.row + (nodes.start or 0), block.col, block.data)
                parts.append(edges[block.data != 0])
        return np.concatenate(parts)

    def leading_edges(self, count: int | None) -> pd.DataFrame:
        """The first rows of `edges`, without the work for the others."""
        edges = strongest_first(self.edge_list())[:count]
        (samples, queries), (_, keys) = self._in_samples(edges["query"]), self._in_samples(edges["key"])
        columns = {
            "sample": samples,
            "layer": edges["layer"],
            "head": edges["head"],
            "query": queries,
            "key": keys,
        }
        names = {f"{end}_name": self._names(edges[end]) for end in ("query", "key")}
        return pd.DataFrame(
            {**columns, **names, "effect": edges["value"], "attention": self._attention(edges)}
        )

    def _attention(self, edges: np.ndarray) -> np.ndarray:
        weights = np.zeros(len(edges), np.float32)
        heads = pd.DataFrame({"layer": edges["layer"], "head": edges["head"]}).groupby(["layer", "head"])
        for (layer, head), own in heads.indices.items():
            queries, keys = edges["query"][own], edges["key"][own]
            matrix = self._run.layers[layer].heads[head]
            for rows in split_rows(matrix.row_counts(), BLOCK_ENTRIES):
                if (inside := (rows.start <= queries) & (queries < rows.stop)).any():
                    weights[own[inside]] = matrix.block(rows)[queries[inside] - rows.start, keys[inside]]
        return weights

    def _in_samples(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self._run.graph.sample_starts
        samples = starts.searchsorted(nodes, side="right") - 1
        return samples, nodes - starts[samples]

    def _names(self, nodes: np.ndarray) -> np.ndarray:
        graph = self._run.graph
        if "name" in graph.node_data:
            return graph.names[nodes]
        return np.arange(graph.sample_sizes.max()).astype(str).astype(object)[self._in_samples(nodes)[1]]

    def _read(self, name: str) -> Any:
        return self._results.arrays[name][...]


def _correlation(checks: pd.DataFrame) -> float:
    pairs = checks[["effect", "measured"]]
    differ = len(pairs) > 2 and (pairs.std() > 1e-4 * pairs.abs().max()).all()
    return float(pairs["effect"].corr(pairs["measured"])) if differ else np.nan


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def _page(table: pd.DataFrame) -> Page:
    def cell(column: str, value: Any) -> str:
        return signed(value) if column in ("effect", "as_key", "as_query") else number(value)

    rows = [[cell(*item) for item in row.items()] for row in table.to_dict("records")]
    return Page(list(table.columns), rows)


def summary(found: Explanation) -> str:
    score, closed, counterpart = (
        number(found.scores[name].mean()) for name in ("score", "closed", "counterpart")
    )
    text = f"Effects on {found.score_name}, which is {score}"
    if len(found.scores) > 1:
        text += f" as a mean of {counted(len(found.scores), 'score')}"
    text += f". A closed edge {_CLOSED[found.closed_state]}, and with all closed the score is {closed}."
    whole = "the score"
    if found.closed_state == "counterpart":
        whole = f"the gap to the counterpart's {counterpart}"
    if np.isnan(found.attention_share):
        return text
    return f"{text} So attention's edges account for {percent(found.attention_share)} of {whole}."


def self_checks(found: Explanation, shown: str = "Totals are over all edges.") -> list[str]:
    """`shown` says what was added up, if not all edges were kept."""
    off = f"{percent(found.mismatch)} off the gap between open and closed"
    lines = [f"The effects add up: their total is {off}."]
    if found.mismatch > ADDS_UP:
        lines = [f"The effects do not add up: their total is {off}. Trust them less, or take more steps."]
    for noun, correlation, checks in (
        ("edge", found.agreement, found.checks[found.checks["query"].notna()]),
        ("head", found.head_agreement, found.checks[found.checks["query"].isna()]),
    ):
        if len(checks):
            same = int((np.sign(checks["effect"]) == np.sign(checks["measured"])).sum())
            line = f"Closed alone, strong {noun}s moved the score the estimated way"
            line += f" in {same} of {len(checks)} trials"
            lines.append(
                line + ("." if np.isnan(correlation) else f", with a correlation of {correlation:.2f}.")
            )
    if found.kept < 1:
        lines.append(f"The kept edges hold {percent(found.kept)} of all effects by size. {shown}")
    return lines

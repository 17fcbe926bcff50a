"""A circuit: the few edges that do the work."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from attngraph_store.support.text import counted

from ..formats.numbers import percent
from ..formats.page import Page
from ..runs.alignment import Alignment
from ..runs.run import Run


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """Edges that restore much of a score while all others are closed. `find_circuit` makes one.

    Attributes:
        edges: A table of the edges with their `effect`, the strongest first. `query` and `key` are places in
            `names`. For a task, the effect is a mean over the samples that the circuit was chosen on.
        names: The name of each node of the sample, or of each place that a task's samples share.
        restored: The share of the gap between closed and open gates that these edges restore. For a task, it
            is measured on the samples that the circuit was not chosen on.
        share_of_edges: Their share of a sample's edges.
        curve: A table of what each `share_of_edges` restores, if they are ranked by `effect`, by `attention`
            and by `chance`. `edges` is their number under the first ranking.
        sample: Its sample, or None for a task.
        chosen_on: The samples that it was chosen on.
        scored_on: The samples that `restored` and `curve` were measured on.
    """

    run: Run
    alignment: Alignment
    sample: int | None
    edges: pd.DataFrame
    restored: float
    share_of_edges: float
    curve: pd.DataFrame
    chosen_on: np.ndarray
    scored_on: np.ndarray

    @property
    def align(self) -> str | None:
        """What a task's samples were aligned by."""
        return None if self.sample is not None else self.alignment.by

    @property
    def names(self) -> np.ndarray:
        return (
            self.alignment.names
            if self.sample is None
            else self.run.only_sample(self.sample).input_graph.names
        )

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()

    def page(self) -> Page:
        summary = (
            f"A circuit of {counted(len(self.edges), 'edge')}, {percent(self.share_of_edges)} of all, "
            f"restores {self.restored:.2f} of the gap in score"
        )
        if self.sample is None:
            summary += f" on {counted(len(self.scored_on), 'sample')} that it was not chosen on."
        else:
            summary += " on the sample that it was chosen on."
        rows = [
            [str(edges), percent(share), *("-" if np.isnan(each) else f"{each:z.2f}" for each in restored)]
            for edges, share, *restored in self.curve.itertuples(index=False)
        ]
        return Page(["edges", "of all", "by effect", "by attention", "by chance"], rows, [summary])

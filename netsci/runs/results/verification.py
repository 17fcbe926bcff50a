"""The results of `verify` as users get them."""

from .pages import render_verification
from .tables import Results


class Verification(Results):
    """What `verify` found. `run.graph` gives its graphs, as the aggregates "influence" and "fitted".

    Attributes:
        accuracy: The accuracy with nothing knocked out, or NaN without classes and labels.
        score: The task's other metric or the user's own score, likewise, or NaN if there is none.
        knockouts: A table with a row for each intervention: the `accuracy` and `score` with their `_change`,
            on the test part or else on all labels; the share of all predictions that are `flipped`; how far
            the outputs `moved`, over their mean length; and the `p` against random nodes. A draw may hit
            the chosen nodes, so one node of a single sample of under 20 can seldom reach 0.05.
        deletion: A table with a row for each ranking and share of the nodes that were removed by it.
            Where nodes are marked as `motif`, two more rows remove those and as many others.
        influence: A table with a row for each aggregate and baseline, scored against the influence of node on
            node. Where predictions are about whole graphs, that is taken on the last node states.
        readout: The same table for the influence on predictions about whole graphs. For others it is empty.
        channels: A table of the fitted aggregate: the `weight` and `flow` of each head and other channel.
        rows: The nodes for which true influence was measured, numbered over the run. For a graph's
            prediction that is the node it is read from, or the graph's first node if it is pooled.
    """

    def __repr__(self) -> str:
        return render_verification(self, "text")

    def _repr_html_(self) -> str:
        return render_verification(self, "html")

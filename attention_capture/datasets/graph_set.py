"""Many small graphs with targets, as plain arrays that are cheap to send to a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UsageError, require_choice

from .dataset import PARTS, Encoded, digest_of, random_split

# Each metric implies a task: classes of graphs, classes of nodes, yes or no for graphs, and numbers.
METRICS = ("accuracy", "balanced_accuracy", "rocauc", "mae", "rmse")


@dataclass(frozen=True, eq=False, repr=False)
class GraphSet(Encoded):
    """`graph` lays the graphs end to end. Features are (count, columns): categories if whole, else values.

    `targets` holds a class for each graph (accuracy) or node (balanced_accuracy). For the other metrics it is
    (graphs, tasks), with NaN where a target is unknown. `parts` fixes the split; else it is 80/10/10 by seed.
    """

    name: str
    graph: InputGraph
    features: np.ndarray
    edge_features: np.ndarray | None
    targets: np.ndarray
    metric: str
    parts: np.ndarray | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("metric", self.metric, METRICS)
        if len(self.targets) != (self.graph.size if self.is_node_task else self.samples):
            raise UsageError(
                f"{self.name} needs a target for each {'node' if self.is_node_task else 'graph'}"
            )
        if not set(PARTS) <= set(self.split(0)):
            raise UsageError(f"{self.name} needs graphs for each of train, val and test")

    @classmethod
    def from_pyg(
        cls, name: str, graphs: Sequence[Any], *, metric: str = "accuracy", **options: Any
    ) -> "GraphSet":
        """A set of your own graphs.

        Args:
            name: What run files call it.
            graphs: PyG `Data` objects that have `x`, `edge_index`, `y` and perhaps `edge_attr`.
            metric: It implies the task: "accuracy" (a class for each graph), "balanced_accuracy" (for each
                node), "rocauc" (yes or no for each graph), "mae" or "rmse" (numbers).
            options: `parts`, which fixes each graph's part of the split, and a `recipe`.

        Returns:
            The `GraphSet`.
        """
        graphs = list(graphs)

        def joined(attribute: str) -> np.ndarray:
            parts = [np.asarray(data[attribute]) for data in graphs]
            return np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts])

        offsets = np.cumsum([0, *(len(data["x"]) for data in graphs)])
        edges = np.hstack([np.asarray(data["edge_index"]) + offsets[i] for i, data in enumerate(graphs)])
        targets = [np.asarray(data["y"]).ravel() for data in graphs]
        return cls(
            name,
            InputGraph(int(offsets[-1]), edges, offsets=offsets),
            joined("x"),
            joined("edge_attr") if "edge_attr" in graphs[0] else None,
            np.concatenate(targets) if "accuracy" in metric else np.array(targets, np.float32),
            metric,
            **options,
        )

    def __repr__(self) -> str:
        return f"<GraphSet {self.name}: {self.samples} graphs, {self.graph.size} nodes, {self.metric}>"

    @property
    def samples(self) -> int:
        return self.graph.samples

    @property
    def offsets(self) -> np.ndarray:
        assert self.graph.offsets is not None
        return self.graph.offsets

    @property
    def is_node_task(self) -> bool:
        return self.metric == "balanced_accuracy"

    @property
    def outputs(self) -> int:
        return self.targets.shape[1] if self.targets.ndim == 2 else int(self.targets.max()) + 1

    @cached_property
    def digest(self) -> str:
        """Tells whether two runs saw the same data."""
        parts = [self.offsets, self.graph.edges, self.features, self.edge_features, self.targets]
        fixed = None if self.parts is None else np.unique(self.parts, return_inverse=True)[1]
        return digest_of(part for part in (*parts, fixed) if part is not None)

    def split(self, seed: int) -> np.ndarray:
        """The set's fixed split, or a random 80/10/10 one that all variants share.

        Args:
            seed: Which random split.

        Returns:
            "train", "val" or "test" for each graph.
        """
        return random_split(self.samples, (8, 9), seed) if self.parts is None else self.parts

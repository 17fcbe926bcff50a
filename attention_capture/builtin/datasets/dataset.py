"""One graph with features and labels, as plain arrays that are cheap to send to a worker."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.records.glossary import Glossary
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UsageError

from .positional import encode_positions

PARTS = ("train", "val", "test")


def random_split(count: int, tenths: tuple[int, int], seed: int) -> np.ndarray:
    """The part of each item. `tenths` says where training ends and where validation does."""
    rank = np.random.default_rng(seed).permutation(count)
    return np.array(PARTS)[np.digitize(rank, [count * tenth // 10 for tenth in tenths])]


def digest_of(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        if array.dtype.kind in "OU":
            digest.update(json.dumps(array.tolist()).encode())
        else:
            digest.update(array.astype("<f4" if array.dtype.kind == "f" else "<i8").tobytes())
    return digest.hexdigest()


class Encoded:
    """Data whose absolute encodings are computed once, and then travel with it to workers."""

    graph: InputGraph

    @cached_property
    def known_positions(self) -> dict[tuple[str, int], np.ndarray]:
        return {}

    def positions(self, kind: str, width: int) -> np.ndarray | None:
        known = self.known_positions
        if kind != "none" and (kind, width) not in known:
            known[kind, width] = encode_positions(self.graph, kind, width)
        return known.get((kind, width))


@dataclass(frozen=True, eq=False)
class Dataset(Encoded):
    """One graph whose nodes are to be classified.

    Args:
        name: What run files call it.
        features: A (nodes, count) array, dense or sparse.
        labels: Each node's class, counted from 0, or -1 for none.
        edges: A (2, count) array, sources above targets.
        class_names: What run files call the classes.
        splits: A (count, nodes) array of "train", "val", "test" or "". By default each seed draws its own.
        node_data: Node attributes to carry into run files. `name` names the nodes.
        edge_data: The same for edges.
        recipe: The options of `Config` that `attngraph capture` starts from.
    """

    name: str
    features: sparse.csr_array
    labels: np.ndarray
    edges: np.ndarray
    _: KW_ONLY
    class_names: np.ndarray | None = None
    splits: np.ndarray | None = None
    node_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    edge_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)

    glossary = Glossary()  # only a published dataset names classes that its runs keep as numbers

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", sparse.csr_array(self.features, dtype=np.float32))
        object.__setattr__(
            self, "graph", InputGraph(self.size, self.edges, "out", self.node_data, self.edge_data)
        )
        if self.labels.shape != (self.size,) or self.labels.dtype.kind not in "iu":
            raise UsageError(
                f"{self.name} needs one class, counted from 0, for each of its {self.size} nodes"
            )
        # The last epoch is kept, so a split of the data's own needs no val.
        needed = PARTS if self.splits is None else ("train", "test")
        for seed, part in product(range(1 if self.splits is None else len(self.splits)), needed):
            if part not in self.split(seed):
                cause = (
                    "too few labelled nodes to split" if self.splits is None else "a split that is incomplete"
                )
                raise UsageError(f"{self.name} has {cause}: no labelled node is in {part}")

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {self.size} nodes, {self.edges.shape[1]} edges, {self.classes} classes>"
        )

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self.features.shape[0]

    @property
    def classes(self) -> int:
        """The number of classes."""
        return int(self.labels.max()) + 1

    @cached_property
    def digest(self) -> str:
        """Tells whether two runs saw the same data."""
        features = self.features
        own = [self.class_names, self.splits, *self.node_data.values(), *self.edge_data.values()]
        arrays = [features.data, features.shape, features.indptr, features.indices, self.labels, self.edges]
        return digest_of(arrays + [array for array in own if array is not None])

    def split(self, seed: int) -> np.ndarray:
        """The data's own splits in turn, or a random 40/30/30 one.

        Args:
            seed: Which split.

        Returns:
            "train", "val" or "test" for each node, and "" for an unlabelled one.
        """
        labelled, parts = self.labels >= 0, np.full(self.size, "", "U5")
        if self.splits is None:
            parts[labelled] = random_split(int(labelled.sum()), (4, 7), seed)
        else:
            parts[labelled] = self.splits[seed % len(self.splits), labelled]
        return parts

    def named(self, classes: np.ndarray) -> np.ndarray:
        """Classes as the data called them."""
        if self.class_names is None:
            return classes
        return np.where(
            classes >= 0, self.class_names[classes], "" if self.class_names.dtype.kind in "OU" else -1
        )

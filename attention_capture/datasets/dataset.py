"""One graph with features and labels, as plain arrays that are cheap to send to a worker."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.errors import UsageError
from attngraph_store.input_graph import InputGraph

from .positional import encode_positions

PARTS = ("train", "val", "test")


def random_split(count: int, tenths: tuple[int, int], seed: int) -> np.ndarray:
    """The part of each item. `tenths` says where training ends and where validation does."""
    rank = np.random.default_rng(seed).permutation(count)
    return np.array(PARTS)[np.digitize(rank, [count * tenth // 10 for tenth in tenths])]


def digest_of(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        digest.update(array.astype("<f4" if array.dtype.kind == "f" else "<i8").tobytes())
    return digest.hexdigest()


class Encoded:
    """Data whose absolute encodings are computed once, and then travel with it to workers."""

    graph: InputGraph

    def positions(self, kind: str, width: int) -> np.ndarray | None:
        known = vars(self).setdefault("_positions", {})
        if kind != "none" and (kind, width) not in known:
            known[kind, width] = encode_positions(self.graph, kind, width)
        return known.get((kind, width))


@dataclass(frozen=True, eq=False)
class Dataset(Encoded):
    """`features` is (nodes, count), `labels` holds classes from 0, and `edges` is (2, count)."""

    name: str
    features: sparse.csr_array
    labels: np.ndarray
    edges: np.ndarray
    recipe: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", sparse.csr_array(self.features, dtype=np.float32))
        object.__setattr__(self, "graph", InputGraph(self.size, self.edges))
        if self.labels.shape != (self.size,) or self.labels.dtype.kind not in "iu" or self.labels.min() < 0:
            raise UsageError(
                f"{self.name} needs one class, counted from 0, for each of its {self.size} nodes"
            )
        if self.size < 4:
            raise UsageError(f"{self.name} has {self.size} nodes, too few to split into train, val and test")

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {self.size} nodes, {self.edges.shape[1]} edges, {self.classes} classes>"
        )

    @property
    def size(self) -> int:
        return self.features.shape[0]

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def digest(self) -> str:
        """Tells whether two runs saw the same data."""
        features = self.features
        return digest_of(
            [features.data, features.shape, features.indptr, features.indices, self.labels, self.edges]
        )

    def split(self, seed: int) -> np.ndarray:
        """A random 40/30/30 split. It depends on the seed alone, so all variants share it."""
        return random_split(self.size, (4, 7), seed)

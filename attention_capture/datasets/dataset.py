"""One graph with features and labels, as plain arrays that are cheap to send to a worker."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from attngraph_store.errors import UsageError

from .positional import laplacian_encoding


@dataclass(frozen=True, eq=False)
class Dataset:
    """`features` is (nodes, count), `labels` holds classes from 0, and `edges` is (2, count)."""

    name: str
    features: sparse.csr_array
    labels: np.ndarray
    edges: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", sparse.csr_array(self.features, dtype=np.float32))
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
        digest = hashlib.sha256(self.features.data.astype("<f4").tobytes())
        for part in (
            self.features.shape,
            self.features.indptr,
            self.features.indices,
            self.labels,
            self.edges,
        ):
            digest.update(np.asarray(part, "<i8").tobytes())
        return digest.hexdigest()

    @cached_property
    def positional_encoding(self) -> np.ndarray:
        return laplacian_encoding(self.edges, self.size)

    def split(self, seed: int) -> np.ndarray:
        """A random 40/30/30 split. It depends on the seed alone, so all variants share it."""
        rank = np.random.default_rng(seed).permutation(self.size)
        return np.array(["train", "val", "test"])[
            np.digitize(rank, [self.size * 4 // 10, self.size * 7 // 10])
        ]

"""Measured rows to learn from, and how they change with the weights of one layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.combining import left_product
from ..core.workspace import Workspace
from ..runs.results.channels import Channels, Mixture
from ..runs.results.probing import SampleProbes


class StreamedLayer:
    """A layer of one sample, read again at each use."""

    def __init__(self, channels: Channels, workspace: Workspace) -> None:
        self._channels, self._workspace = channels, workspace

    def each_from(self, vectors: np.ndarray) -> np.ndarray:
        return self._channels.each_from(vectors, self._workspace)

    def mixed_from(self, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        flat = vectors.reshape(-1, vectors.shape[-1])
        product = left_product(flat, Mixture(self._channels, weights), self._workspace)
        return np.asarray(product).reshape(vectors.shape)


class HeldLayer:
    """The same for a small sample, with every channel in memory."""

    def __init__(self, channels: Channels, workspace: Workspace) -> None:
        self._dense = channels.each_from(np.eye(channels.prior.size), workspace)

    def each_from(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self._dense

    def mixed_from(self, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return vectors @ (weights @ self._dense.reshape(len(weights), -1)).reshape(self._dense.shape[1:])


@dataclass(frozen=True)
class Example:
    """The measured rows of one sample. `nodes` are their queries."""

    layers: Sequence[StreamedLayer | HeldLayer]
    probes: SampleProbes | None
    nodes: np.ndarray
    influence: np.ndarray

    @property
    def size(self) -> int:
        return self.influence.shape[1]

    def only(self, kept: np.ndarray) -> "Example":
        return replace(self, nodes=self.nodes[kept], influence=self.influence[kept])

    def first_vectors(self) -> np.ndarray:
        """What the product is multiplied with: one for each measured row, then one for each group."""
        vectors = (self.nodes[:, None] == np.arange(self.size)).astype(float)
        return vectors if self.probes is None else np.vstack([vectors, self.probes.group_vectors()])

    def through(self, vectors: np.ndarray, weights: Sequence[np.ndarray]) -> np.ndarray:
        """`vectors` times the product of the first layers, as many as there are `weights`."""
        for number in reversed(range(len(weights))):
            vectors = self.layers[number].mixed_from(vectors, weights[number])
        return vectors

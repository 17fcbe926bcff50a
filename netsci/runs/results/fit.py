"""What fitting finds, and the matrices that it gives for any sample of the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attngraph_store.matrices.matrix import Block, Matrix, Rows, row_numbers
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.reruns import Probes
from attngraph_store.records.schema import Layer, Record

from ...core.blocks import diagonal_of, values_of, with_values, working_type
from ...core.combining import left_product, multiply
from ...core.computed import compute_once
from ...core.workspace import Workspace
from .calibration import Calibrated, Predicted, Probed
from .channels import Channels, Mixture
from .probing import SampleProbes


@dataclass(frozen=True)
class Fit:
    """The numbers that define a fitted aggregate.

    `layers` are in the order in which they ran. `weights` has those of each one's channels, summing to 1.

    `coefficients` are the calibration's. `probes` cover all nodes of the run. Without them, the aggregate is
    the product of the mixed layers alone.
    """

    layers: tuple[int, ...]
    weights: Sequence[np.ndarray]
    coefficients: np.ndarray
    probes: Probes | None

    def mixtures(
        self, layers: Mapping[int, Layer], nodes: InputGraph, *, of_prior: bool = False
    ) -> list[Matrix]:
        """A matrix for each of these layers of one sample, which are given by number, from first to last.

        The gains scale whole entries of their product, so a path's share of an entry can be read off these.
        """
        mixtures: list[Matrix] = []
        for number, weights in zip(self.layers, self.weights, strict=True):
            if number in layers:
                mixtures.append(Mixture(Channels.of(layers[number], nodes, of_prior=of_prior), weights))
        return mixtures

    def matrix(self, sample: Record, nodes: slice, workspace: Workspace, *, of_prior: bool = False) -> Matrix:
        """The aggregate of one sample, which has these `nodes` of the run."""
        layers = dict(enumerate(sample.layers))
        product = multiply(self.mixtures(layers, sample.graph, of_prior=of_prior), workspace)
        if self.probes is None:
            return product
        return CalibratedProduct(product, SampleProbes.of(self.probes, nodes), self.coefficients, workspace)


class CalibratedProduct(Matrix):
    """Its rows sum to 1. Those of nodes without an output are empty."""

    def __init__(
        self, product: Matrix, probes: SampleProbes, coefficients: np.ndarray, workspace: Workspace
    ) -> None:
        self.size, self.is_sparse = product.size, product.is_sparse
        self._product, self._probes, self._coefficients = product, probes, coefficients
        self._workspace = workspace

    def row_counts(self) -> np.ndarray:
        return self._product.row_counts()

    def block(self, rows: Rows) -> Block:
        # Consecutive rows are asked for on the way through the whole matrix, and scattered ones alone.
        product = (self._computed if isinstance(rows, slice) else self._product).block(rows)
        numbers = row_numbers(rows, self.size)
        if isinstance(product, np.ndarray):
            counts, keys = np.full(len(numbers), self.size), np.tile(np.arange(self.size), len(numbers))
        else:
            counts, keys = np.diff(product.indptr), product.indices
        measured = Probed.of(self._probes, numbers, counts, keys)
        entries, on_self = values_of(product).astype(np.float64), diagonal_of(product, rows)
        on_others = measured.row_sums(np.where(measured.is_diagonal, 0, entries))
        predicted = Predicted(entries, on_self, on_others, *self._predicted_sums)
        corrected = Calibrated(predicted, measured, self._coefficients).entries
        corrected[measured.for_entries(self._probes.groups[numbers] < 0)] = 0
        return with_values(product, corrected.astype(working_type(self)))

    @cached_property
    def _computed(self) -> Matrix:
        return compute_once(self._product, self._workspace)

    @cached_property
    def _predicted_sums(self) -> tuple[np.ndarray, np.ndarray]:
        sums = np.asarray(left_product(self._probes.group_vectors(), self._product, self._workspace))
        by_group, by_key = self._probes.between_nodes(sums.astype(np.float64))
        return by_group.ravel(), by_key.ravel()

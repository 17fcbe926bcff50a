"""The true influence that `verify` measured. It has no prior of its own, so the prior's rollout stands in."""

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Induced, Matrix, Rows, SparseMatrix, row_numbers
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import log

from ...core.combining import left_product
from .rollout import roll_out
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    if selection.head is not None or not selection.is_whole_model:
        raise UsageError("influence is of the whole model, not of a layer or head")
    results, size = selection.verification(), selection.nodes.size
    truth, start = results._truth, results._truth.offsets[selection.sample]
    inside = (start <= results.rows) & (results.rows < start + size)
    rows = results.rows[inside] - start
    if not len(rows):
        raise UndefinedError(f"verify measured no influence in sample {selection.sample}: raise its `rows=`")
    weights = truth.weights
    if truth.samples > 1:
        weights = Induced(weights, np.arange(start, start + size))
    priors = selection.priors()
    prior = roll_out([priors[number] for number in results._task.layer_order] or priors, selection)
    if truth.is_pooled[inside].any():
        mean_prior = left_product(np.full((1, size), 1 / size), prior, selection.workspace)
        return Aggregated(
            RepeatedRow(weights.rows(rows)[0]), RepeatedRow(mean_prior[0]), rows, is_readout=True
        )
    if len(rows) == size:
        return Aggregated(weights, prior)
    if truth.samples == 1 and not results._task.of_samples:
        log.warning("influence was measured for %d nodes, and the other rows are empty", len(rows))
    return Aggregated(weights, _on_rows(prior.rows(rows), rows), rows, results._task.of_samples)


class RepeatedRow(Matrix):
    """A pooled readout belongs to no node more than to another, so every node gets its row."""

    def __init__(self, row: np.ndarray) -> None:
        self.size, self._row = len(row), row

    def block(self, rows: Rows) -> np.ndarray:
        return np.tile(self._row, (len(row_numbers(rows, self.size)), 1))


def _on_rows(values: np.ndarray, rows: np.ndarray) -> Matrix:
    """A square matrix whose other rows are empty."""
    places = sparse.eye_array(values.shape[1], format="csc")[:, rows]
    return SparseMatrix.from_scipy(places @ sparse.csr_array(values))

"""The two differentiable products on a fixed sparse pattern."""

import warnings
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class Pattern:
    """Where a sparse matrix has entries. Its transpose is sorted once here, not in every backward pass."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.long, device=device)

        self.shape = matrix.shape
        transposed = sparse.csr_array(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), self.shape
        ).tocsc()
        self.values = torch.tensor(matrix.data, dtype=torch.float32, device=device)
        self.indptr, self.columns = tensor(matrix.indptr), tensor(matrix.indices)
        self.rows = tensor(np.repeat(np.arange(self.shape[0]), np.diff(matrix.indptr)))
        self._transposed = tensor(transposed.indptr), tensor(transposed.indices), tensor(transposed.data)

    def times(self, values: Tensor, dense: Tensor) -> Tensor:
        """(the matrix that holds `values`) @ dense"""
        return _Times.apply(self, values, dense)

    def dot_products(self, left: Tensor, right: Tensor) -> Tensor:
        """left[i] . right[j] at each entry (i, j)"""
        return _DotProducts.apply(self, left, right)

    def sums(self, dense: Tensor) -> Tensor:
        """(the matrix that holds ones) @ dense. It is not differentiable."""
        return _weighted_sums(self.indptr, self.columns, None, dense)

    def transposed_sums(self, dense: Tensor) -> Tensor:
        indptr, rows, _ = self._transposed
        return _weighted_sums(indptr, rows, None, dense)

    def _times(self, values: Tensor, dense: Tensor) -> Tensor:
        return _weighted_sums(self.indptr, self.columns, values, dense)

    def _transposed_times(self, values: Tensor, dense: Tensor) -> Tensor:
        indptr, rows, order = self._transposed
        return _weighted_sums(indptr, rows, values.index_select(0, order), dense)

    def _dot_products(self, left: Tensor, right: Tensor) -> Tensor:
        where = torch.sparse_csr_tensor(
            self.indptr, self.columns, self.values, self.shape, device=left.device, check_invariants=False
        )
        return torch.sparse.sampled_addmm(where, left.detach(), right.detach().T, beta=0).values()


def _weighted_sums(indptr: Tensor, indices: Tensor, values: Tensor | None, dense: Tensor) -> Tensor:
    # On a CPU this is several times faster than torch.sparse.mm.
    table, weights = dense.detach().contiguous(), None if values is None else values.detach().contiguous()
    return F.embedding_bag(
        indices, table, indptr, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _Times(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, dense)
        return pattern._times(values, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, dense = ctx.saved_tensors
        for_values = ctx.pattern._dot_products(gradient, dense) if ctx.needs_input_grad[1] else None
        return None, for_values, ctx.pattern._transposed_times(values, gradient)


class _DotProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        return pattern._dot_products(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        return None, ctx.pattern._times(gradient, right), ctx.pattern._transposed_times(gradient, left)

"""Matrix products in all their spellings, read as `einsum` would write them."""

from dataclasses import dataclass
from string import ascii_letters

import numpy as np
from torch import Tensor

from .flows import Operation, as_array, is_plain
from .places import Places, as_rows, combined, compressed, merged, runs_over_features, varies, widened
from .spaces import GUESSED, Spaces, root_of

PRODUCTS = {"matmul", "rmatmul", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "sparse_mm", "spmm"}


@dataclass(frozen=True)
class Factor:
    """One tensor of a product, with a letter for each of its axes."""

    tensor: Tensor
    letters: str

    def axes(self, letters: str) -> list[int]:
        return [axis for axis, letter in enumerate(self.letters) if letter in letters]

    def length(self, letter: str) -> int:
        return self.tensor.shape[self.letters.index(letter)] if letter in self.letters else 1


@dataclass(frozen=True)
class Contraction:
    """A matrix product as `einsum` would write it: its factors, and the letters of its output."""

    factors: tuple[Factor, ...]
    output: str

    @property
    def summed(self) -> str:
        letters = dict.fromkeys("".join(factor.letters for factor in self.factors))
        return "".join(letter for letter in letters if letter not in self.output)


def product_of(operation: Operation) -> Contraction:
    if operation.name == "einsum":
        return _from_equation(operation.arguments[0], operation.operands)
    first = 1 if operation.name in ("addmm", "baddbmm") else 0
    left = operation.argument(first, "input", "mat1", "batch1")
    right = operation.argument(first + 1, "other", "mat2", "batch2", "vec")
    if operation.name == "rmatmul":
        left, right = right, left
    batch = ascii_letters[26 : 26 + max(left.ndim, right.ndim, 2) - 2]
    rows, columns = ("i" if left.ndim > 1 else ""), ("k" if right.ndim > 1 else "")
    factors = (
        Factor(left, f"{batch}{rows}j"[-left.ndim :]),
        Factor(right, f"{batch}j{columns}"[-right.ndim :]),
    )
    return Contraction(factors, batch + rows + columns)


def _from_equation(equation: str, tensors: list[Tensor]) -> Contraction:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    factors, most = [], 0
    for term, tensor in zip(inputs.split(","), tensors, strict=True):
        unnamed = tensor.ndim - len(term.replace("...", ""))
        most = max(most, unnamed)
        factors.append(Factor(tensor, term.replace("...", spare[len(spare) - unnamed :])))
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return Contraction(tuple(factors), output.replace("...", spare[len(spare) - most :]))


def relettered(ids: np.ndarray, letters: str, wanted: str) -> np.ndarray:
    """The same ids with their axes in the order of `wanted`. The other axes must have length 1."""
    order = [letters.index(letter) for letter in wanted if letter in letters]
    rest = [axis for axis in range(ids.ndim) if axis not in order]
    shape = [ids.shape[letters.index(letter)] if letter in letters else 1 for letter in wanted]
    return ids.transpose(order + rest).reshape(shape)


def nodes_summed_over(spaces: Spaces, places: Places, axes: list[int]) -> list[np.ndarray]:
    """The arrays in which these axes run over nodes."""
    return [ids for ids in places if varies(ids, axes) and not runs_over_features(spaces, ids, axes)]


def multiply(spaces: Spaces, operation: Operation) -> list[Places]:
    product, kept, mixed = product_of(operation), [], []
    is_of_data = all(operation.flow_of(factor.tensor).places for factor in product.factors)
    for factor in product.factors:
        axes = factor.axes(product.summed)
        for ids in operation.flow_of(factor.tensor).places:
            if not varies(ids, axes):
                kept.append(relettered(ids, factor.letters, product.output))
            elif runs_over_features(spaces, ids, axes):
                rows = merged(spaces, as_rows(spaces, ids) if is_of_data else ids, axes)
                kept.append(relettered(rows, factor.letters, product.output))
            else:
                mixed.append((factor, ids))
    if len({id(factor) for factor, _ in mixed}) == 1 and (stayed := _after_mixing(operation, product, mixed)):
        roots = {root_of(int(ids.min())) for ids in stayed}
        kept = [ids for ids in kept if root_of(int(ids.min())) in roots] + stayed
    elif not kept or len({id(factor) for factor, _ in mixed}) == 1:
        for factor, ids in mixed:
            kept.append(
                relettered(merged(spaces, ids, factor.axes(product.summed)), factor.letters, product.output)
            )
    if operation.name in ("addmm", "baddbmm"):
        kept += [widened(ids, len(product.output)) for ids in operation.flows[0].places]
    return [combined(spaces, kept)]


def _after_mixing(
    operation: Operation, product: Contraction, mixed: list[tuple[Factor, np.ndarray]]
) -> list[np.ndarray]:
    """Where the nodes are after a square matrix, such as an adjacency, was applied to them."""
    nodes = mixed[0][0]
    if len(product.factors) != 2 or len(product.summed) != 1:
        return []
    (matrix,), summed = (factor for factor in product.factors if factor is not nodes), product.summed
    own = [letter for letter in matrix.letters if letter in product.output and letter not in nodes.letters]
    if not own:
        return []
    letters = nodes.letters.replace(summed, own[-1])
    if (chosen := _one_hot(matrix, summed)) is not None:
        index = relettered(chosen, matrix.letters, product.output)
        arrays = [relettered(ids, letters, product.output) for _, ids in mixed]
        return [compressed(np.take_along_axis(ids, index, product.output.index(own[-1]))) for ids in arrays]
    if matrix.length(own[-1]) != matrix.length(summed):
        return []
    return [relettered(ids | GUESSED, letters, product.output) for _, ids in mixed]


def _one_hot(matrix: Factor, summed: str) -> np.ndarray | None:
    """Where each row has its 1, if the matrix only picks rows."""
    tensor, axis = matrix.tensor.detach(), matrix.letters.index(summed)
    if not is_plain(tensor) or not ((tensor != 0).sum(axis) == 1).all() or not (tensor.sum(axis) == 1).all():
        return None
    return as_array(tensor.argmax(axis, keepdim=True))

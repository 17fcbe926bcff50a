"""Batch norm and a linear map of some inputs side by side, without building the joined or the normed states.

The norm is a scale and a shift of each column, so it folds into the map's weights.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def normed_projection(parts: Sequence[Tensor], norm: nn.BatchNorm1d, project: nn.Linear) -> Tensor:
    """`project(norm(cat(parts, dim=1)))`, for parts of one shape. In training it updates the norm too."""
    if not norm.training or len(parts[0]) < 2:
        return project(norm(torch.cat(list(parts), dim=1)))
    weight, bias = project.weight * norm.weight, project.bias + project.weight @ norm.bias
    with torch.no_grad():
        means = [part.mean(0) for part in parts]
        variance = torch.cat(
            [(part - mean).square_().mean(0) for part, mean in zip(parts, means, strict=True)]
        )
        _update_statistics(norm, torch.cat(means), variance, len(parts[0]))
    return _OfStandardised.apply(weight, bias, torch.cat(means), (variance + norm.eps).rsqrt(), *parts)


def _update_statistics(norm: Any, mean: Tensor, variance: Tensor, count: int) -> None:
    norm.num_batches_tracked += 1
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)


class _OfStandardised(torch.autograd.Function):
    """A linear map of `(parts - mean) * scale`, whose gradient allows for those being the parts' own."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, mean: Tensor, scale: Tensor, *parts: Tensor
    ) -> Tensor:
        ctx.save_for_backward(weight, mean, scale, *parts)
        weights, means = (weight * scale).chunk(len(parts), dim=1), mean.chunk(len(parts))
        output = torch.addmm(bias, parts[0] - means[0], weights[0].T)
        for i in range(1, len(parts)):
            output.addmm_(parts[i] - means[i], weights[i].T)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, means, scales, *parts = ctx.saved_tensors
        for_bias, count = gradient.sum(0), len(gradient)
        gradient = gradient - for_bias / count  # what all rows share is taken out again with the mean
        for_weights, for_parts = [], []
        by_part = (whole.chunk(len(parts), dim=-1) for whole in (weight, means, scales))
        for part, own_weight, mean, scale in zip(parts, *by_part, strict=True):
            centred = part - mean
            for_weights.append((gradient.T @ centred) * scale)
            through_scale = (for_weights[-1] * own_weight).sum(0) * scale**2 / count
            direct = gradient @ (own_weight * scale)
            for_parts.append(direct.addcmul_(centred, through_scale, value=-1))
        return torch.cat(for_weights, dim=1), for_bias, None, None, *for_parts

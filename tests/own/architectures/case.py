"""A tiny model, with the weights that it says it applied."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass
class Case:
    """`own()` gives, for each layer in the run's order, an array of (heads, n, n) for each sample."""

    model: torch.nn.Module
    call: Callable
    own: Callable


def cropped(layers, real=None):
    if real is None:
        return [list(weights) for weights in layers]
    return [
        [each[:, kept][:, :, kept] for each, kept in zip(weights, real, strict=True)] for weights in layers
    ]


def from_windows(weights, side, window, shift):
    """(images x windows, heads, n, n) as a (heads, patches, patches) for each image."""
    patches = torch.arange(side * side).view(side, side).roll((-shift, -shift), (0, 1))
    windows = patches.unfold(0, window, window).unfold(1, window, window).reshape(-1, window * window)
    images = []
    for image in weights.split(len(windows)):
        images.append(torch.zeros(weights.shape[1], side * side, side * side))
        for members, matrix in zip(windows, image, strict=True):
            images[-1][:, members[:, None], members] = matrix
    return images


def swin_layers(weights):
    """Two stages of two layers, on 8 by 8 patches and then on 4 by 4."""
    shapes = [(8, 2, 0), (8, 2, 1), (4, 2, 0), (4, 2, 1)]
    return [from_windows(each, *shape) for each, shape in zip(weights, shapes, strict=True)]

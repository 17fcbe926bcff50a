"""Large matrix products on a CPU, by the faster of torch's two libraries.

`@` goes to MKL, which beats oneDNN on Intel processors and is half as fast on AMD's. torch offers oneDNN's
product and the processor's name only privately, so both are tried at first use, and `@` serves without them.

oneDNN compiles and keeps a kernel for each shape, so it does not pay on batches whose sizes vary.
"""

from functools import cache

import torch
from torch import Tensor

_SMALL_PRODUCT = 2**23  # multiplications
_TORCH_REFUSES = (AttributeError, LookupError, TypeError, RuntimeError)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for each head of (heads, rows, columns) tensors. It is not differentiable."""
    if not (left.is_cpu and left.numel() * right.shape[2] > _SMALL_PRODUCT and _prefers_onednn()):
        return left @ right
    try:
        heads = [_onednn_product(one, other) for one, other in zip(left, right, strict=True)]
    except _TORCH_REFUSES:
        return left @ right
    return torch.stack(heads) if len(heads) > 1 else heads[0][None]


@cache
def _prefers_onednn() -> bool:
    """Whether this is not an Intel processor, and oneDNN's operator gives a right product on it."""
    sample = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        is_intel = "Intel" in torch.cpu.get_capabilities()["cpu_name"]
        return not is_intel and torch.equal(_onednn_product(sample.T, sample), sample.T @ sample)
    except _TORCH_REFUSES:
        return False


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")

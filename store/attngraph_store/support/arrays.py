"""Users' arrays and tensors as NumPy's, without importing torch."""

from typing import Any

import numpy as np


def as_array(value: Any) -> np.ndarray:
    """It may be a tensor on any device, or a list of such. Half precision is widened to float32."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu().to_dense()
        is_half = tensor.is_floating_point() and tensor.itemsize < 4
        return (tensor.float() if is_half else tensor).numpy()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return np.array([as_array(item) for item in value])
    return np.asarray(value)

"""Which torch devices the built-in models run on."""

import torch

from attngraph_store.support.errors import UsageError


def require_supported(device: str) -> None:
    """What can be said without the device at hand, as when it is a worker's."""
    if str(device).partition(":")[0] == "mps":
        raise UsageError(
            "device 'mps' is not supported, as it lacks float64 and the sparse products that the models use: "
            "choose cpu or cuda"
        )


def require_device(device: str) -> None:
    require_supported(device)
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error

"""Hugging Face's accelerate, which may keep weights elsewhere and bring them to a device for each call."""

import torch
from torch import nn


def execution_devices(model: nn.Module) -> set[torch.device]:
    """Where offloaded modules run. Between calls, their weights are on the device "meta"."""
    hooks = [module._hf_hook for module in model.modules() if hasattr(module, "_hf_hook")]
    hooks += [inner for hook in hooks for inner in getattr(hook, "hooks", ())]
    places = {getattr(hook, "execution_device", None) for hook in hooks}
    return {torch.device(place) for place in places if place is not None}

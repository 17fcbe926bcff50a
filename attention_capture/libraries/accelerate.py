"""Hugging Face's accelerate, which may keep weights elsewhere and bring them to a device for each call."""

import torch
from torch import nn


def execution_devices(model: nn.Module) -> set[torch.device]:
    """Where offloaded modules run. Between calls, their weights are on the device "meta"."""
    hooks = [module._hf_hook for module in model.modules() if hasattr(module, "_hf_hook")]
    hooks += [inner for hook in hooks for inner in getattr(hook, "hooks", ())]
    places = {getattr(hook, "execution_device", None) for hook in hooks}
    return {torch.device(place) for place in places if place is not None}


class Offloaded(dict[str, tuple[nn.Module, str]]):
    """Where each offloaded parameter belongs, by its name. Every call puts a new tensor there."""

    def __init__(self, model: nn.Module) -> None:
        for name, parameter in model.named_parameters():
            if parameter.is_meta:
                owner, _, attribute = name.rpartition(".")
                self[name] = model.get_submodule(owner), attribute

    def name_of(self, tensor: torch.Tensor) -> str | None:
        if not isinstance(tensor, nn.Parameter):
            return None
        return next((name for name, (owner, key) in self.items() if owner._parameters[key] is tensor), None)

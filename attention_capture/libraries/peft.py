"""PEFT: the wrappers that put LoRA and its kin around a model."""

from torch import nn


def unwrapped(model: nn.Module) -> nn.Module:
    """The model within a `PeftModel`, whose own `base_model` is one more wrapper. Others stay as they are."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model  # type: ignore[operator]


def makes_prompts(module_name: str) -> bool:
    """Whether it gives soft prompts or prefixes. Its input only numbers them, and is no text."""
    return "prompt_encoder" in module_name.split(".")

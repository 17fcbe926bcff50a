"""timm: where a vision model embeds its patches, and what it calls the tokens that it adds."""

from torch import nn


def input_embeddings(model: nn.Module) -> list[nn.Module]:
    return [module for name, module in model.named_modules() if name.rpartition(".")[2] == "patch_embed"]


def token_role(parameter: str) -> str:
    """From a name such as `cls_token` or `reg_token`. Most other vision models name theirs alike."""
    name = parameter.rpartition(".")[2].lower()
    return "cls" if "cls" in name or "class" in name else "register" if "reg" in name else "extra"

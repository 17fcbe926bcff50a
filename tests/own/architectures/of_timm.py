"""Vision models of timm."""

import importlib.util
import sys
from functools import cache, partial
from unittest import mock

import torch

from .case import Case, cropped, swin_layers


@cache
def import_timm():
    """timm imports torchvision, for image transforms and frozen batch norms, which no model here uses.

    No torchvision on PyPI loads beside torch's CPU build, so placeholders stand in while timm is imported.
    """
    if importlib.util.find_spec("torchvision") is not None:
        return importlib.import_module("timm")
    parts = "ops ops.misc transforms transforms.functional datasets models models.feature_extraction utils"
    names = ["torchvision", *(f"torchvision.{part}" for part in parts.split())]
    placeholders = {name: mock.MagicMock(FrozenBatchNorm2d=type("Unused", (), {})) for name in names}
    placeholders["torchvision"].transforms.ToTensor = object
    sys.modules.update(placeholders)
    try:
        return importlib.import_module("timm")
    finally:
        for name in names:
            del sys.modules[name]


def timm_model(name, arrange=cropped, **options):
    """timm's own weights are those that enter its attention dropout, with its fused attention turned off."""
    model, images = (
        import_timm().create_model(name, **{"img_size": 32} | options).eval(),
        torch.randn(4, 3, 32, 32),
    )
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)

    def own():
        found = []
        for path, module in model.named_modules():
            module.fused_attn = False
            if path.endswith("attn_drop"):
                module.register_forward_hook(lambda _, __, weights: found.append(weights))
        model(images)
        return arrange(found)

    return Case(model, lambda: model(images), own)


def with_late_cls(layers):
    """[CLS] joins the 16 patches only for the last layers, and in CaiT it is then the only query."""
    early = [torch.nn.functional.pad(each, (1, 0, 1, 0)) if each.shape[-1] == 16 else each for each in layers]
    return cropped([torch.nn.functional.pad(each, (0, 0, 0, 17 - each.shape[-2])) for each in early])


VIT = {"patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4}
SWIN = {"embed_dim": 16, "depths": (2, 2), "num_heads": (4, 4), "window_size": 2, "arrange": swin_layers}
TIMM = {
    "beit": partial(timm_model, "beit_base_patch16_224", **VIT),
    "cait, class attention": partial(timm_model, "cait_xxs24_224", with_late_cls, **VIT | {"depth": 0}),
    "cait, talking heads": partial(timm_model, "cait_xxs24_224", depth_token_only=0, **VIT),
    "convit": partial(
        timm_model,
        "convit_tiny",
        patch_size=8,
        embed_dim=8,
        depth=3,
        local_up_to_layer=2,
        arrange=with_late_cls,
    ),
    "deit, distilled": partial(timm_model, "deit_tiny_distilled_patch16_224", **VIT),
    "eva02": partial(timm_model, "eva02_tiny_patch14_224", **VIT),
    "swin": partial(timm_model, "swin_tiny_patch4_window7_224", **SWIN),
    "swinv2": partial(timm_model, "swinv2_tiny_window8_256", **SWIN),
    "vit": partial(timm_model, "vit_tiny_patch16_224", **VIT),
    "vit with registers": partial(timm_model, "vit_small_patch14_reg4_dinov2", **VIT),
    "vit_relpos": partial(timm_model, "vit_relpos_small_patch16_224", **VIT),
    "xcit": partial(
        timm_model, "xcit_nano_12_p8_224", embed_dim=32, depth=2, cls_attn_layers=0, global_pool="avg"
    ),
}

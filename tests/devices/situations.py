"""Small models with random weights, and the ways in which people put a model on a GPU."""

import copy
import os
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import accelerate
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch_geometric.nn import GAT

import attention_capture as ac
import netsci

DEVICE = torch.device(os.environ["ATTNGRAPH_DEVICE"])
TOKENS = torch.tensor([[5, 6, 7, 8, 9, 10], [0, 0, 11, 12, 13, 14]])


@dataclass
class Subject:
    """A model with its input. `around()` is what the user has set while it runs."""

    model: nn.Module
    inputs: dict
    last_layer: str
    around: Callable = nullcontext

    def __call__(self):
        return logits_of(self.model(**self.inputs))

    def recorded(self, path, **options):
        with self.around(), ac.record(self.model) as recording:
            self()
        with self.around():
            return netsci.load(recording.save(path, overwrite=True, **options)), recording

    def to(self, device, dtype=torch.float32):
        self.model.to(device, dtype)
        return self.with_inputs_on(device, dtype)

    def with_inputs_on(self, device, dtype=torch.float32):
        self.inputs = {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in self.inputs.items()
        }
        return self


def logits_of(output):
    return getattr(output, "logits", output).float()


def require_close(found, expected, tolerance):
    for name, values in expected.items():
        if values is not None:
            allowed = tolerance * np.nanmax(np.abs(values))
            np.testing.assert_allclose(found[name], values, rtol=0, atol=allowed, err_msg=name)


def llama(kernel="sdpa", layers=2):
    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.2,
        attn_implementation=kernel,
    )
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS != 0).long()}
    return Subject(transformers.LlamaForCausalLM(config), inputs, f"model.layers.{layers - 1}")


def vit():
    config = transformers.Dinov2WithRegistersConfig(
        num_register_tokens=1,
        image_size=4,
        patch_size=2,
        hidden_size=16,
        mlp_ratio=1,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        attn_implementation="eager",
    )
    model = transformers.Dinov2WithRegistersForImageClassification(config)
    return Subject(model, {"pixel_values": torch.randn(2, 3, 4, 4)}, "classifier")


def t5():
    """Its encoder and decoder embed their tokens with one table."""
    config = transformers.T5Config(vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    inputs = {"input_ids": TOKENS[:1, :3], "decoder_input_ids": TOKENS[:1, 3:]}
    return Subject(transformers.T5ForConditionalGeneration(config), inputs, "decoder")


def gat():
    inputs = {"x": torch.randn(12, 4), "edge_index": torch.randint(12, (2, 40))}
    return Subject(GAT(4, 8, num_layers=2, out_channels=3, heads=2, act="tanh"), inputs, "convs.1")


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", batch_first=True)
    inputs = {"src": torch.randn(2, 6, 8), "src_key_padding_mask": TOKENS.flip(1) == 0}
    return Subject(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), inputs, "layers.1")


MODELS = {
    "llama": llama,
    "eager llama": lambda: llama("eager"),
    "vit": vit,
    "t5": t5,
    "gat": gat,
    "encoder": encoder,
}


def made(name):
    torch.manual_seed(0)
    subject = MODELS[name]()
    subject.model.eval()
    return subject


def _spread(subject):
    """The last layer on a second GPU, and all else on the first."""
    if torch.get_device_module(DEVICE).device_count() < 2:
        pytest.skip("there is only one GPU")
    untied = copy.deepcopy(subject.model.get_submodule(subject.last_layer))
    subject.model.set_submodule(subject.last_layer, untied)
    places, outer = {}, ""
    for step in subject.last_layer.split("."):
        children = subject.model.get_submodule(outer.rstrip(".")).named_children()
        places |= {outer + name: f"{DEVICE.type}:0" for name, _ in children if name != step}
        outer += f"{step}."
    accelerate.dispatch_model(subject.model, places | {subject.last_layer: f"{DEVICE.type}:1"})


@contextmanager
def _with_tf32():
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


# Each with the gap to the CPU that it is allowed, as a share of the largest value.
SITUATIONS = {
    **dict.fromkeys(["plain", "no float64", "default device", "offload", "two devices"], 1e-3),
    **dict.fromkeys(["float16", "tf32"], 0.02),
    **dict.fromkeys(["bfloat16", "autocast", "autocast on the CPU"], 0.2),
}


@contextmanager
def placed(subject, situation, request):
    """The emulated device has float64 only in the situation "plain"."""
    with ExitStack() as undo:
        if DEVICE.type == "emulated" or situation == "no float64":
            hardware = request.getfixturevalue("hardware")
            hardware.has_float64, hardware.has_tf32 = situation == "plain", situation == "tf32"
        if situation == "offload":
            accelerate.cpu_offload(
                subject.with_inputs_on(DEVICE).model,
                DEVICE,
                offload_buffers=True,
                preload_module_classes=["MultiheadAttention"],
            )
        elif situation == "two devices":
            _spread(subject.with_inputs_on(DEVICE))
        elif situation == "autocast on the CPU":
            subject.around = lambda: torch.autocast("cpu", torch.bfloat16)
        elif situation in ("bfloat16", "float16"):
            subject.to(DEVICE, getattr(torch, situation))
        else:
            subject.to(DEVICE)
        if situation == "default device":
            torch.set_default_device(DEVICE)
            undo.callback(torch.set_default_device, None)
        elif situation == "autocast":
            subject.around = lambda: torch.autocast(DEVICE.type, torch.bfloat16)
        elif situation == "tf32" and DEVICE.type == "cuda":
            undo.enter_context(_with_tf32())
        yield subject

"""Tiny language models, and what one plain eager pass over a text alone gives."""

import copy

import numpy as np
import torch
import transformers
from own.architectures.of_transformers import SIZES


def tiny(kind, implementation="sdpa", **options):
    known = transformers.AutoConfig.for_model(kind).to_dict()
    tokens = {"pad_token_id": 0, "eos_token_id": None, "bos_token_id": 1, "decoder_start_token_id": 1}
    sizes = {name: size for name, size in SIZES.items() if name in known}
    config = transformers.AutoConfig.for_model(kind, **sizes | tokens | options)
    auto = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    return auto.from_config(config, attn_implementation=implementation).eval()


def eager(model):
    twin = copy.deepcopy(model).float()
    twin.set_attn_implementation("eager")
    return twin


def matrices_of(output):
    """For each layer of a run, (heads, n, n) over its own nodes, from a pass over one text."""
    if "attentions" in output:
        return [weights[0].numpy() for weights in output.attentions]
    layers = [weights[0].numpy() for weights in (*output.encoder_attentions, *output.decoder_attentions)]
    for weights in output.cross_attentions:
        layers.append(np.pad(weights[0].numpy(), ((0, 0), (weights.shape[3], 0), (0, weights.shape[2]))))
    return layers


@torch.no_grad()
def alone(model, text, **inputs):
    name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
    return matrices_of(eager(model)(**{name: torch.as_tensor(text)[None]}, **inputs, output_attentions=True))


def node_data(run, sample):
    return run.input_graph.sample(sample).node_data


def assert_saved(run, sample, expected, first_layer=0, tolerance=1e-5):
    assert run.layers == first_layer + len(expected)
    for layer, weights in enumerate(expected, first_layer):
        saved = [run.graph(layer=layer, head=head, sample=sample).to_numpy() for head in range(len(weights))]
        np.testing.assert_allclose(saved, weights, atol=tolerance)

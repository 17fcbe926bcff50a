"""Models of Hugging Face, from a config."""

import copy
from functools import partial

import torch
import transformers

from .case import Case, cropped, swin_layers

NAMES_BY_SIZE = {
    2: """num_hidden_layers encoder_layers decoder_layers num_layers num_decoder_layers n_layer n_layers
        num_key_value_heads num_experts_per_tok""",
    4: """num_attention_heads encoder_attention_heads decoder_attention_heads num_heads n_head n_heads
        num_local_experts""",
    8: "head_dim d_kv d_head patch_size",
    32: """hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim intermediate_size d_ff
        encoder_ffn_dim decoder_ffn_dim ffn_dim hidden_dim d_inner moe_intermediate_size image_size""",
    60: "vocab_size",
    0.2: "initializer_range init_std",
}
SIZES = {name: size for size, names in NAMES_BY_SIZE.items() for name in names.split()}
# As many sentences as heads, and as long as a head is wide, so that sizes give nothing away.
REAL = torch.arange(8) < torch.tensor([[8], [5], [7], [8]])


def from_config(kind, **options):
    known = transformers.AutoConfig.for_model(kind).to_dict()
    sizes = {name: size for name, size in SIZES.items() if name in known}
    tokens = {name: 1 for name in known if name.endswith("token_id")}
    config = transformers.AutoConfig.for_model(kind, **sizes | tokens | options)
    return transformers.AutoModel.from_config(config).eval()


def eager_output(model, inputs):
    eager = transformers.AutoModel.from_config(copy.deepcopy(model.config), attn_implementation="eager")
    eager.load_state_dict(model.state_dict())
    return eager.eval()(**inputs, output_attentions=True)


def text_model(kind, **options):
    model = from_config(kind, **options)
    inputs = {"input_ids": torch.randint(3, 60, (4, 8)), "attention_mask": REAL.long()}
    return Case(model, lambda: model(**inputs), lambda: cropped(eager_output(model, inputs).attentions, REAL))


def other_model(kind, inputs=None, **options):
    model, inputs = from_config(kind, **options), inputs or {"pixel_values": torch.randn(4, 3, 32, 32)}
    return Case(model, lambda: model(**inputs), lambda: cropped(eager_output(model, inputs).attentions))


def two_sequences(kind, inputs=None, **options):
    model, real = from_config(kind, **options), None if inputs else REAL
    inputs = inputs or {"input_ids": torch.randint(3, 60, (4, 8)), "attention_mask": REAL.long()}
    if kind != "detr":
        inputs["decoder_input_ids"] = torch.randint(3, 60, (4, 8))

    def in_square(weights, sample):
        weights = weights if real is None else weights[:, :, real[sample]]
        return torch.nn.functional.pad(weights, (0, weights.shape[1], weights.shape[2], 0))

    def own():
        output = eager_output(model, inputs)
        cross = [[in_square(each, s) for s, each in enumerate(layer)] for layer in output.cross_attentions]
        return cropped(output.encoder_attentions, real) + cropped(output.decoder_attentions) + cross

    return Case(model, lambda: model(**inputs), own)


def softmaxes(call):
    """What each softmax gave, for models that do not return all their weights."""
    found = []

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if getattr(function, "__name__", "") == "softmax":
                found.append(result)
            return result

    with Listener():
        call()
    return found


def swin(kind):
    model = from_config(kind, patch_size=4, embed_dim=16, depths=[2, 2], num_heads=[4, 4], window_size=2)
    inputs = {"pixel_values": torch.randn(4, 3, 32, 32)}
    return Case(
        model, lambda: model(**inputs), lambda: swin_layers(softmaxes(lambda: eager_output(model, inputs)))
    )


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    return two_sequences(
        "detr", {"pixel_values": torch.randn(4, 3, 32, 32)}, backbone_config=backbone, num_queries=16
    )


def whisper():
    return two_sequences(
        "whisper", {"input_features": torch.randn(4, 8, 16)}, num_mel_bins=8, max_source_positions=8
    )


def wav2vec2():
    convolutions = {
        "conv_dim": (8, 8),
        "conv_stride": (4, 4),
        "conv_kernel": (4, 4),
        "num_conv_pos_embeddings": 4,
    }
    return other_model(
        "wav2vec2", {"input_values": torch.randn(4, 128)}, num_conv_pos_embedding_groups=2, **convolutions
    )


TEXT_MODELS = """albert bert bloom deberta deberta-v2 distilbert electra esm gemma gpt2 gpt_bigcode gpt_neox
    falcon llama mixtral mpnet mpt olmo opt phi qwen2 qwen3 roberta roformer stablelm xlm xlnet"""
TRANSFORMERS = {
    **{kind: partial(text_model, kind) for kind in TEXT_MODELS.split()},
    "gemma2": partial(text_model, "gemma2", sliding_window=3, attn_logit_softcapping=None),
    "gpt_neo": partial(text_model, "gpt_neo", attention_types=[[["global", "local"], 1]], window_size=3),
    "gpt_oss": partial(text_model, "gpt_oss", sliding_window=3),
    "gptj": partial(text_model, "gptj", rotary_dim=4),
    "longformer": partial(text_model, "longformer", attention_window=4),
    "mistral": partial(text_model, "mistral", sliding_window=3),
    "modernbert": partial(text_model, "modernbert", local_attention=4),
    **{kind: partial(two_sequences, kind) for kind in ("bart", "marian", "pegasus", "t5")},
    "whisper": whisper,
    "detr": detr,
    "wav2vec2": wav2vec2,
    **{
        kind: partial(other_model, kind)
        for kind in ("beit", "clip_vision_model", "deit", "dinov2", "dinov2_with_registers", "vit")
    },
    **{kind: partial(swin, kind) for kind in ("swin", "swinv2")},
}

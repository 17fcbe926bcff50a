"""Hugging Face's transformers: the names of its arguments, its caches, tokenizers and outputs."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

TOKEN_IDS = ("input_ids", "decoder_input_ids")
PADDING_MASK = "attention_mask"
FEATURES = ("inputs_embeds",)
GENERATE = "generate"
EMBEDDED = (*FEATURES, "decoder_inputs_embeds")
POSITIONS = ("position_ids", "decoder_position_ids", "cache_position")
LEGACY_CACHES = ("past_key_values", "past_key_value", "past")  # tuples of keys and values
MEL_SECONDS = 0.01  # from one column of Whisper's `input_features` to the next
_WAVE_RATE = 16_000  # samples a second, in the `input_values` of wav2vec 2.0 and its kin
_TORCH_KERNELS = ("eager", "sdpa", "flex_attention")
_BROKEN = "\ufffd"  # what a tokenizer gives for some of the bytes of a character
_TOKENIZERS = WeakKeyDictionary[nn.Module, Any]()  # loading one takes longer than a short pass


def name_of(model: nn.Module) -> str | None:
    """What the model was loaded from."""
    return getattr(model, "name_or_path", None)


def is_in(model: nn.Module) -> bool:
    """Whether any part of it is a model of this library."""
    return any(name_of(module) is not None for module in model.modules())


def class_names(model: nn.Module) -> list[str]:
    """Those of a model that classifies, in the order of its logits."""
    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    return [str(names[number]) for number in sorted(names)]


def is_cache(value: Any) -> bool:
    return hasattr(value, "get_seq_length")


def is_paged(keywords: Mapping[str, Any]) -> bool:
    """Whether `generate` hands its work to a thread of its own, and waits for that."""
    return keywords.get("cache_implementation") == "paged"


def end_stream(keywords: Mapping[str, Any]) -> None:
    """After a `generate` that failed. Whoever reads its streamer would wait for ever."""
    if (streamer := keywords.get("streamer")) is not None:
        streamer.end()


def length_of(cache: Any) -> int | None:
    """How many tokens it has taken. None for one that does not count them, such as a recurrent state."""
    with suppress(ValueError, NotImplementedError):
        return int(cache.get_seq_length())
    return None


def frame_seconds(model: nn.Module) -> dict[str, float]:
    """From one frame of an audio encoder to the next, by the name of the argument that holds the audio."""
    found = {}
    for config in (getattr(module, "config", None) for module in model.modules()):
        if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
            found["input_features"] = 2 * MEL_SECONDS
        elif strides := getattr(config, "conv_stride", None):
            found["input_values"] = math.prod(strides) / _WAVE_RATE
    return found


def is_one_operation(module: nn.Module) -> bool:
    """Its own forms of a linear map, an activation and a norm, which are to a model what torch's are."""
    source, name = type(module).__module__, type(module).__name__
    is_norm = source.startswith("transformers.") and name.endswith(("RMSNorm", "LayerNorm"))
    return not module._modules and (
        is_norm or source in ("transformers.pytorch_utils", "transformers.activations")
    )


def is_decoder(module: nn.Module) -> bool:
    return vars(module).get("is_decoder") is True


def closed_kernel(running: Sequence[nn.Module]) -> tuple[str, str] | None:
    """The innermost module's attention kernel, if it is not torch's, and what can replace it."""
    for module in reversed(running):
        if name := getattr(getattr(module, "config", None), "_attn_implementation", None):
            has_sdpa = [each._supports_sdpa for each in running if hasattr(each, "_supports_sdpa")]
            return None if name in _TORCH_KERNELS else (name, "sdpa" if all(has_sdpa[-1:]) else "eager")
    return None


def body_of(model: nn.Module) -> nn.Module:
    """The module that gives the last states, below any head."""
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return model.get_decoder()  # type: ignore[operator]
    return getattr(model, "base_model", model)


def last_states(output: Any) -> Any:
    """Of a module's output, which may be a `ModelOutput`, a tuple or the states themselves."""
    if isinstance(output, Mapping):
        return output.get("last_hidden_state", output)
    return output[0] if isinstance(output, list | tuple) and output else output


def input_embeddings(model: nn.Module) -> list[nn.Module]:
    """The module that the model declares, with the other tables of the same tokens.

    Those share its weights or, as offloading unties them, are declared by a part of the model in its shape.
    """
    declared = []
    for module in model.modules():
        with suppress(AttributeError, NotImplementedError):
            declared.append(module.get_input_embeddings())  # type: ignore[operator]
    if not declared:
        return []
    weight = getattr(declared[0], "weight", None)

    def is_alike(table: nn.Module) -> bool:
        if weight is None or not isinstance(table, nn.Embedding):
            return False
        return table.weight is weight or (table in declared and table.weight.shape == weight.shape)

    return [module for module in model.modules() if module is declared[0] or is_alike(module)]


def modules_around(model: nn.Module, embeddings: Sequence[nn.Module]) -> list[nn.Module]:
    """Those that add positions or tokens to these embeddings, as `ViTEmbeddings` adds [CLS]."""
    return [
        module
        for module in model.modules()
        if type(module).__name__.endswith("Embeddings")
        and any(part in embeddings for part in module.children())
    ]


def tokenizer_of(model: nn.Module, highest_id: int) -> Any:
    """The one that came with the model, if it is on this machine, and else None."""
    if "transformers" in sys.modules and name_of(model):
        with suppress(OSError, ValueError, TypeError):
            if model not in _TOKENIZERS:
                load = sys.modules["transformers"].AutoTokenizer.from_pretrained
                _TOKENIZERS[model] = load(name_of(model), local_files_only=True, trust_remote_code=False)
            if len(_TOKENIZERS[model]) > highest_id:
                return _TOKENIZERS[model]
    return None


def token_names(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """Each token as the vocabulary spells it."""
    return [str(name) for name in tokenizer.convert_ids_to_tokens(ids)]


def cls_id(tokenizer: Any) -> int | None:
    return getattr(tokenizer, "cls_token_id", None)


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """Each token as it reads. Tokens that share the bytes of one character all show that character."""
    alone = {token: tokenizer.decode([token]) for token in set(ids)}
    texts, start = [alone[token] for token in ids], 0
    while start < len(ids):
        stop = start + 1
        if _BROKEN in texts[start]:
            for end in range(start + 2, min(start + 6, len(ids)) + 1):
                if _BROKEN not in (together := tokenizer.decode(ids[start:end])):
                    texts[start:end], stop = [together] * (end - start), end
                    break
        start = stop
    return [
        text.strip() or text.replace("\n", "↵").replace("\t", "⇥").replace(" ", "␣") or "␣" for text in texts
    ]

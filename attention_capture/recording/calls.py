"""One running call of a module, and what can be read off its arguments."""

import re
from dataclasses import dataclass, field
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from .eager import EagerAttention
from .lineage import tensors_in
from .message_passing import edge_array

_ATTENTION_CLASS = re.compile(r"(?i:attention|attn)|GAT|^(AGNN|FA|HAN|HGT|PointTransformer)Conv")
_INPUT_AXES = {"input_ids": 2, "attention_mask": 2, "batch": 1}


@dataclass
class Call:
    """`accounted_for` turns true once attention within it was recorded, or named as left out."""

    name: str
    module: nn.Module
    arguments: dict[str, Any]
    in_decoder: bool
    eager: EagerAttention = field(default_factory=EagerAttention)
    accounted_for: bool = False

    @classmethod
    def of(cls, name: str, module: nn.Module, positional: Any, keywords: Any, in_decoder: bool) -> "Call":
        names = (*_parameter_names(type(module).forward), *map(str, range(len(positional))))
        in_decoder = (
            in_decoder
            or name.rpartition(".")[2] == "decoder"
            or isinstance(module, nn.TransformerDecoderLayer)
            or getattr(module, "is_decoder", False) is True
        )
        return cls(name, module, dict(zip(names, positional, strict=False)) | keywords, in_decoder)

    @property
    def looks_like_attention(self) -> bool:
        return bool(_ATTENTION_CLASS.search(type(self.module).__name__))

    @property
    def positions(self) -> int | None:
        """How many nodes or tokens the module was given, going by its first tensor."""
        first = next(tensors_in(self.arguments), None)
        if first is None or first.ndim > 3 or {"k", "key"} & self.arguments.keys():
            return None
        return first.shape[:-1].numel() if first.is_floating_point() else first.numel()

    def note_inputs(self, known: dict[str, np.ndarray]) -> None:
        """Add the tokens, padding and graph that this call was given, unless an earlier call had them."""
        given = dict(self.arguments)
        for value in self.arguments.values():
            if isinstance(value, Data):
                given |= {"edge_index": value.edge_index, "batch": value.batch}
        for name, value in given.items():
            if name in known or not isinstance(value, Tensor):
                continue
            if name == "edge_index" and (value.layout != torch.strided or value.shape[:-1] == (2,)):
                known[name] = edge_array(value)
            elif _INPUT_AXES.get(name) == value.ndim:
                known[name] = value.long().numpy(force=True).copy()


@cache
def _parameter_names(forward: Any) -> tuple[str, ...]:
    parameters = list(signature(forward).parameters.values())[1:]
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)

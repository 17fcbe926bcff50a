"""Prompts that come as no token ids: embeddings, learned prefixes, and images in the place of tokens."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ..libraries import transformers
from ..tracing.flows import Flow, Operation, as_array
from ..tracing.places import finest
from ..tracing.spaces import NOWHERE, is_node, plain, root_of, space_of
from ..tracing.tracer import Tracer
from .calls import ModuleCall
from .inputs import Inputs

PLACEHOLDER_WRITES = ("masked_scatter", "setitem", "index_put", "index_copy")


class EmbeddedPrompts:
    """Follows tokens that are embedded before the model is called, so that their nodes keep their names."""

    def __init__(self, model: nn.Module, tracer: Tracer) -> None:
        self._model, self._tracer = model, tracer
        self._tokens: dict[int, np.ndarray] = {}  # by the first id of their space
        self._filled: dict[int, list[np.ndarray]] = {}  # placeholders, by the space of their tokens
        self._made_outside = set[int]()  # spaces of tokens that were embedded outside the model's calls

    @cached_property
    def _tables(self) -> list[nn.Module]:
        return transformers.input_embeddings(self._model)

    def looked_up(self, operation: Operation, calls: list[ModuleCall], inputs: Inputs) -> None:
        """`calls` are those of the modules that are running."""
        (index, table), output = operation.operands[:2], operation.outputs[0]
        if not index.numel() or all(getattr(module, "weight", None) is not table for module in self._tables):
            return
        if all(call.module in self._tables for call in calls):
            space = self._tracer.spaces.new((*index.shape, 1), "input")
            self._tracer.place(output, (space.ids(),))
            self._made_outside.add(space.first)
        ids = finest(self._tracer.flow(output).places)
        if ids is None or ids.size != index.numel() or not is_node(ids).all():
            return
        if np.array_equal(ids.ravel(), self._tracer.spaces.of(int(ids.min())).ids().ravel()):
            self._name(inputs, ids.ravel(), as_array(index).flatten())

    def _name(self, inputs: Inputs, ids: np.ndarray, tokens: np.ndarray) -> None:
        inputs.tokens.append((ids, tokens))
        self._tokens[int(ids[0])] = tokens

    def written(self, operation: Operation, inputs: Inputs) -> None:
        if operation.name == "index_copy":
            _start_prefix(self._tracer, operation)
        elif (pairs := _placeholders(operation)) is not None and pairs.size:
            inputs.placeholders.append(pairs)
            self._filled.setdefault(space_of(int(pairs[1, 0])), []).append(pairs)

    def start(self, call: ModuleCall, inputs: Inputs) -> None:
        """Each row gets a new id whatever it was made of, as in a replay. `inputs` keeps what it was."""
        tracer = self._tracer
        for name, tensor in call.arguments.items():
            if not isinstance(tensor, Tensor) or isinstance(tensor, nn.Parameter):
                continue
            old = finest(tracer.flow(tensor).places)
            if name in transformers.EMBEDDED and tensor.ndim == 3:
                space = tracer.spaces.new((*tensor.shape[:2], 1), "input", name)
                space.holds_floats = True
                if old is not None:
                    self._note(
                        inputs, np.broadcast_to(plain(old[..., :1]), space.shape).ravel(), space.ids().ravel()
                    )
                flow = Flow(tracer.shared((space.ids(),)), tracer.ancestry(tensor), tracer.spaces.pass_number)
                tracer.flows.set(tensor, flow)
            elif old is not None and self._made_outside and int(space_of(old.min())) in self._made_outside:
                tracer.place(tensor, ())  # it starts as any other input does

    def _note(self, inputs: Inputs, old: np.ndarray, new: np.ndarray) -> None:
        tokens = np.full(len(new), -1)
        for space in self._tracer.spaces.among(old):
            inside = space_of(old) == space.first
            for rows, filled in self._filled.get(space.first, ()):
                places = filled.searchsorted(old).clip(max=len(filled) - 1)
                inputs.placeholders.append(np.stack([rows[places], new])[:, filled[places] == old])
            if space.first in self._tokens and (not space.is_attended or space.name in transformers.EMBEDDED):
                tokens[inside] = self._tokens[space.first][old[inside] - space.first]
            elif space.kind == "token" and not space.is_attended:
                if not space.is_unexplained:
                    inputs.soft_tokens.append(new[inside])
            else:
                inputs.placeholders.append(np.stack([old[inside], new[inside]]))
        if (tokens >= 0).any():
            self._name(inputs, new, tokens)


def _start_prefix(tracer: Tracer, operation: Operation) -> None:
    """Learned keys that are written into an empty static cache are tokens, as in one that grows."""
    cache, learned = operation.outputs[0], operation.flows[-1]
    is_first_write = not any(flow.places for flow in operation.flows)
    if (
        is_first_write
        and learned.parameter is not None
        and cache.ndim == 4
        and operation.argument(1, "dim") == 2
    ):
        index, ids = as_array(operation.operands[1]), np.full((len(cache), 1, cache.shape[2], 1), NOWHERE)
        ids[:, 0, index, 0] = tracer.spaces.new((len(cache), len(index)), "token", learned.parameter).ids()
        tracer.place(cache, (ids,))


def _placeholders(operation: Operation) -> np.ndarray | None:
    """For a write by a mask: (2, count) ids of another input's rows, above the tokens that they fill."""
    target, value = operation.operands[0], operation.operands[-1]
    masks = [each for each in operation.operands if each.dtype == torch.bool]
    tokens, rows = finest(operation.flows[0].places), finest(operation.flows[-1].places)
    if tokens is None or rows is None or len(masks) != 1 or target.ndim != 3 or value.ndim < 2:
        return None
    if tokens.shape[-1] > 1 or rows.shape[-1] > 1 or np.isin(root_of(rows), root_of(tokens)).any():
        return None
    mask = as_array(masks[0][..., 0] if masks[0].ndim == 3 else masks[0])
    if mask.shape == target.shape[:2]:
        filled = np.broadcast_to(plain(tokens[..., 0]), mask.shape)[mask]
        written = np.broadcast_to(plain(rows[..., 0]), value.shape[:-1]).ravel()[: len(filled)]
        if len(written) == len(filled):
            pairs = np.stack([written, filled])
            return pairs[:, is_node(pairs).all(axis=0)]
    return None

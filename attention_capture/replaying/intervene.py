"""`intervene`: run any model with parts of its attention knocked out."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import UsageError, require_count, require_index
from attngraph_store.support.text import by_reason

from ..libraries import transformers
from ..recording.adapters import Options
from ..recording.saving.tokens import token_ids, tokenizer_of
from .choices import as_flat_list, chosen_heads
from .rewriting import Plan, Site, rewriting
from .sites import changed_weights


@contextmanager
def intervene(
    model: nn.Module,
    *,
    masked_keys: NodeChoice | None = None,
    silenced: Sequence[tuple[int, int]] = (),
    prior: bool = False,
    layers: int | Iterable[int] | None = None,
    tokenizer: Any = None,
    adapters: Mapping[Any, Any] | None = None,
    same_nodes: bool | None = None,
) -> Iterator[None]:
    """Knock out parts of the attention in every call of `model` inside the `with` block.

    Layers, heads and keys are numbered as in a recording of the model. Each call runs the model twice: first
    as it is, to learn where its attention and its padding are.

    Args:
        model: Any torch module that `record` can read. It is as before once the block ends.
        masked_keys: The keys that no query may see; their share goes to the others. Give indices, which count
            within each sample without its padding, or tokens by name, or a true/false mask: one over all real
            nodes of the call, one that fits every sample, or a list with one for each sample.
        silenced: The (layer, head) pairs whose output is zero.
        prior: Set the content logits to zero, which leaves the mask and the bias.
        layers: The layers in which `masked_keys` and `prior` act. By default, all.
        tokenizer: As in `record`, for keys that are given by name.
        adapters: As in `record`. Each needs its `output` function here.
        same_nodes: As in `record`.

    Returns:
        A context manager. Gradients flow through the changed attention.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"intervene takes a torch module, not a {type(model).__name__}")
    if not isinstance(prior, bool | np.bool_):
        raise UsageError(f"prior is true or false, not {prior!r:.40}: choose its layers with layers=")
    keys = _Keys(masked_keys, model, tokenizer)
    heads = list(silenced) if isinstance(silenced, Iterable) else silenced
    chosen = None if layers is None else as_flat_list(layers)
    plan, change, unreached = None, Change(), dict[str, str]()

    def rewrite(site: Site) -> Tensor | None:
        nonlocal plan, change
        assert session.plan is not None
        if session.plan is not plan:
            plan = session.plan
            for layer in chosen or ():
                require_index("layer", layer, len(plan.heads))
            change = Change(keys.mask(plan), None, bool(prior), chosen_heads(heads, plan.heads))
            unreached.update(unrecorded(plan))
        return changed_weights(site, change, session.plan.sizes, layers=chosen)

    with rewriting(model, rewrite, options=Options(adapters or {}, same_nodes)) as session:
        yield
    if plan is not None:
        keys.require_all_met()
    if unreached:
        warnings.warn(f"the intervention did not reach {by_reason(unreached)}", stacklevel=3)


def unrecorded(plan: Plan) -> dict[str, str]:
    """The modules that mix nodes out of reach of an intervention, each with the reason."""
    return {mixer.name: mixer.reason for mixer in plan.layout.passes[0].mixers} | plan.layout.left_out


class _Keys:
    """An index or a name may be missing from some calls, as they differ in length, but not from all."""

    def __init__(self, keys: NodeChoice | None, model: nn.Module, tokenizer: Any) -> None:
        self._items = [] if keys is None else as_flat_list(keys)
        self._model, self._tokenizer = model, tokenizer
        first = self._items[0] if self._items else 0
        self._is_mask, self._are_names = isinstance(first, bool | list | tuple), isinstance(first, str)
        if self._are_names and not all(isinstance(item, str) for item in self._items):
            raise UsageError("masked_keys holds names and other things: give one kind")
        if not self._is_mask and not self._are_names:
            self._items = [require_count("a key's index", item, least=0) for item in self._items]
        self._unmet = set() if self._is_mask else set(self._items)

    def mask(self, plan: Plan) -> np.ndarray | None:
        if not self._items:
            return None
        if self._is_mask:
            return _spread_mask(self._items, plan.sizes)
        found = self._names(plan) if self._are_names else np.concatenate([np.arange(n) for n in plan.sizes])
        self._unmet -= set(found.tolist())
        return np.isin(found, self._items)

    def require_all_met(self) -> None:
        if self._unmet:
            raise UsageError(f"no sample had the key {min(self._unmet)!r}, so it was never masked")

    def _names(self, plan: Plan) -> np.ndarray:
        ids = token_ids(plan.layout)
        if self._tokenizer is None and ids.max() >= 0:
            self._tokenizer = tokenizer_of(self._model, int(ids.max()))
        if self._tokenizer is None:
            raise UsageError("this model's nodes have no names: give indices, a mask or its tokenizer")
        names = np.full(len(ids), "", object)
        names[ids >= 0] = transformers.token_names(self._tokenizer, ids[ids >= 0].tolist())
        return names


def _spread_mask(items: list[Any], sizes: Sequence[int]) -> np.ndarray:
    if isinstance(items[0], bool):
        masks = [items] * len(sizes) if set(sizes) == {len(items)} else [items]
    else:
        masks = [as_flat_list(mask) for mask in items]
        if [len(mask) for mask in masks] != list(sizes):
            raise UsageError(
                f"a mask for each sample needs the lengths {list(sizes)!s:.60}, without padding, "
                f"and has {[len(mask) for mask in masks]!s:.60}"
            )
    marks = [mark for mask in masks for mark in mask]
    if not all(isinstance(mark, bool) for mark in marks):
        raise UsageError("a mask holds only true and false; give indices in one flat list")
    return np.isin(np.arange(sum(sizes)), chosen_nodes(marks, np.arange(sum(sizes))))

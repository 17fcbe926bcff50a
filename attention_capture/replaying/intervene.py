"""`intervene`: run any model with parts of its attention knocked out, rewritten or patched."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import UsageError, require_count, require_index
from attngraph_store.support.text import by_reason

from ..libraries import transformers
from ..recording.adapters import Options
from ..recording.saving.tokens import tokenizer_of
from ..sites import Site
from .choices import as_flat_list, chosen_heads, places_in_samples
from .engine import intervening
from .knockouts import mask_keys, silence_heads, to_prior
from .patching import Patches
from .rerun import Rerun, module_of


@contextmanager
def intervene(
    model: nn.Module | Rerun,
    *,
    rewrite: Callable[[int, Tensor], Tensor] | None = None,
    masked_keys: NodeChoice | None = None,
    silenced: Sequence[tuple[int, int]] = (),
    closed: Iterable[Sequence[int]] = (),
    patched: Iterable[Sequence[int]] = (),
    averaged: Sequence[tuple[int, int]] = (),
    against: Callable[[], Any] | Rerun | None = None,
    prior: bool = False,
    layers: int | Iterable[int] | None = None,
    tokenizer: Any = None,
    adapters: Mapping[Any, Any] | None = None,
    same_nodes: bool | None = None,
) -> Iterator[None]:
    """Change the attention in every call of `model` inside the `with` block.

    Layers, heads, samples and nodes are numbered as in a recording of the block. Each call runs your model
    twice: first as it is, to learn where its attention and its padding are. In `generate()` only the prompt
    runs twice, and new tokens count on from it.

    Args:
        model: Any model that `record` can read. It is as before once the block ends.
        rewrite: Called as `rewrite(layer, weights)` with the layer's number and its weights, which are
            (batch, heads, queries, keys), or (edges, heads). It returns the weights to apply, in that shape.
            They are not normalised again. It comes after `prior` and `masked_keys`, and before the others.
        masked_keys: The keys that no query may see; their share goes to the others. Give indices, which count
            within each sample without its padding, or tokens by name, or a true/false mask: one over all real
            nodes of the call, one that fits every sample, or a list with one for each sample.
        silenced: The (layer, head) pairs whose output is zero.
        closed: The edges whose messages are dropped, each as (layer, head, query, key) for every sample, or
            as (sample, layer, head, query, key). The other weights of their rows stay as they are.
        patched: The heads, as (layer, head), and the edges that carry the counterpart's messages in place of
            their own. A generated token that the counterpart lacks keeps its own.
        averaged: The (layer, head) pairs whose output is their mean output over all queries of `against`.
        against: The other inputs for `patched` and `averaged`: a function that runs the model on them, such
            as `lambda: model(other_ids)`, or a replay or rebuilt model. For `patched`, its samples pair up
            with the block's in turn, which are numbered from 0 again after its last. Each pair needs the same
            number of nodes, but not the same padding.
        prior: Set the content logits to zero, which leaves the mask and the bias.
        layers: The layers in which `rewrite`, `masked_keys` and `prior` act. By default, all.
        tokenizer: As in `record`, for keys that are given by name.
        adapters: As in `record`. Each needs its `output` function here.
        same_nodes: As in `record`.

    Returns:
        A context manager. Gradients flow through the changed attention.
    """
    model = module_of(model, "intervene")
    if rewrite is not None and not callable(rewrite):
        raise UsageError(f"rewrite must be a function of a layer and its weights, not {rewrite!r:.40}")
    if not isinstance(prior, bool | np.bool_):
        raise UsageError(f"prior is true or false, not {prior!r:.40}: choose its layers with layers=")
    keys = _Keys(masked_keys, model, tokenizer)
    heads = list(silenced) if isinstance(silenced, Iterable) else silenced
    chosen = None if layers is None else as_flat_list(layers)
    options = Options(adapters or {}, same_nodes)
    patches = Patches(closed, patched, averaged)
    patches.learn(model, against, options)
    graph, change, unreached = None, Change(), dict[str, str]()

    def intervention(site: Site) -> Site:
        nonlocal graph, change
        if site.graph is not graph:  # a new call
            graph = site.graph
            for layer in chosen or ():
                require_index("layer", layer, len(engine.heads))
            change = Change(keys.mask(graph), None, bool(prior), chosen_heads(heads, engine.heads))
            patches.require_heads(engine.heads)
            unreached.update(engine.unreached)
        if chosen is None or site.layer in chosen:
            site = mask_keys(to_prior(site, change), change)
            site = site if rewrite is None else _rewritten(site, rewrite)
        return silence_heads(patches(site), change)

    with intervening(model, intervention, options=options) as engine:
        yield
    if graph is not None:
        keys.require_all_met()
        patches.require_all_met()
    if unreached:
        warnings.warn(f"the intervention did not reach {by_reason(unreached)}", stacklevel=3)


def _rewritten(site: Site, rewrite: Callable[[int, Tensor], Tensor]) -> Site:
    own = site.weights()
    new = rewrite(site.layer, own.clone())  # it may write into them
    if not isinstance(new, Tensor) or not new.is_floating_point() or new.shape != own.shape:
        given = f"{new.dtype} of shape {tuple(new.shape)}" if isinstance(new, Tensor) else type(new).__name__
        raise UsageError(
            f"rewrite must return a tensor of floats in the shape of its weights, {tuple(own.shape)}, "
            f"and for layer {site.layer} it returned {given}"
        )
    return site.with_weights(new.to(own))


class _Keys:
    """The keys to mask. An index or a name may be missing from some calls, but not from all."""

    def __init__(self, keys: NodeChoice | None, model: nn.Module, tokenizer: Any) -> None:
        self._items = [] if keys is None else as_flat_list(keys)
        self._model, self._tokenizer = model, tokenizer
        first = self._items[0] if self._items else 0
        self._is_mask, self._are_names = isinstance(first, bool | list | tuple), isinstance(first, str)
        if self._are_names and not all(isinstance(item, str) for item in self._items):
            raise UsageError("masked_keys holds names and other things: give one kind")
        if not self._is_mask and not self._are_names:
            self._items = [require_count("a key's index", item, least=0) for item in self._items]
        self._seen: set[Any] = set()

    def mask(self, graph: InputGraph) -> np.ndarray | None:
        if not self._items:
            return None
        if self._is_mask:
            return _spread_mask(self._items, graph.sample_sizes.tolist())
        found = self._names(graph) if self._are_names else places_in_samples(graph)
        self._seen.update(found.tolist())
        return np.isin(found, self._items)

    def require_all_met(self) -> None:
        if not self._is_mask and (unmet := set(self._items) - self._seen):
            key = min(unmet)
            near = [name for name in sorted(self._seen) if key.strip() in name] if self._are_names else []
            hint = f"; is {min(near, key=len)!r} meant?" if near else ""
            raise UsageError(f"no sample had the key {key!r}, so it was never masked{hint}")

    def _names(self, graph: InputGraph) -> np.ndarray:
        if "name" in graph.node_data:
            return graph.names
        ids = graph.node_data.get("token_id", np.full(graph.size, -1))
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

"""Which of a file's arrays are the attention, and in what order its layers come."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import log
from attngraph_store.support.text import natural_order

from .checks import GENERATION_STEPS, NONE_RETURNED
from .sources import Array

_NOT_LAYERS = re.compile(r"(?i)(head|sample|batch|sentence|graph|example|epoch|step|seed)s?[\W_]*$")
_STACKS = re.compile("encoder|decoder|cross")


def chosen_by(arrays: Mapping[str, Array], keys: Sequence[str]) -> dict[str, Array]:
    """A key is a name, a group of names, or a pattern with *."""
    names = []
    for key in keys:
        patterns = (key, f"{key}[./]*", f"*.{key}")
        found = [key] if key in arrays else [n for n in arrays if any(fnmatchcase(n, p) for p in patterns)]
        if not found:
            raise UsageError(f"no array goes by {key!r}: there are {listing(arrays)}")
        names += sorted(found, key=natural_order)
    return {name: arrays[name] for name in names}


def refuse_generation_steps(arrays: Mapping[str, Array]) -> None:
    """Past the prompt, a step has one query and many keys. Without this, the prompt would pass for all."""
    families = Counter(re.sub(r"\d+", "0", name) for name in arrays)
    for name, array in arrays.items():
        is_step = array.kind == "f" and len(array.shape) == 4 and array.shape[-2] == 1 < array.shape[-1]
        if is_step and families[re.sub(r"\d+", "0", name)] > 1:
            raise AttngraphError(f"{name} has shape {array.shape}, with a single query. {GENERATION_STEPS}")


def edge_layers(
    arrays: Mapping[str, Array], chosen: Mapping[str, Array] | None
) -> dict[str, tuple[Array, Array]]:
    """PyG's pairs of edge_index and weights, by the name of the weights. Empty if there are none."""
    indexes = {
        n: a for n, a in arrays.items() if a.kind in "iu" and a.shape[:-1] == (2,) and not _is_tokens(n)
    }
    lengths, among = {index.shape[1:] for index in indexes.values()}, chosen or arrays
    weights = {n: a for n, a in among.items() if _may_be_on_edges(a) and a.shape[:1] in lengths}
    if not weights or any(_is_square(array) and name not in weights for name, array in among.items()):
        return {}
    weights = weights if chosen else _as_layers(weights)
    picked = [array for name, array in (chosen or {}).items() if name in indexes]
    ordered = picked or list(_as_layers(indexes).values())
    if len(ordered) == 1:  # all layers share it
        ordered *= len(weights)
    if [index.shape[1] for index in ordered] != [array.shape[0] for array in weights.values()]:
        raise UsageError(
            f"cannot pair each edge_index with its weights: choose with `keys=` from {listing(arrays)}"
        )
    return {name: (index, array) for index, (name, array) in zip(ordered, weights.items(), strict=True)}


def _may_be_on_edges(array: Array) -> bool:
    """(edges,) or (edges, heads), or with a last axis of length 1 as DGL gives them."""
    return array.kind == "f" and math.prod(array.shape[2:]) == 1


def square_layers(arrays: Mapping[str, Array], chosen: Mapping[str, Array] | None) -> dict[str, Array]:
    candidates = {name: array for name, array in (chosen or arrays).items() if _is_square(array)}
    hint = f". {NONE_RETURNED}" if {"logits", "last_hidden_state"} & set(arrays) else ""
    if not candidates or (chosen and len(candidates) < len(chosen)):
        raise AttngraphError(
            f"attention must be decimal numbers whose last two axes have one length, as in (heads, n, n), "
            f"and there is: {listing(chosen or arrays)}{hint}"
        )
    if all(_is_one_head_on_edges(array) for array in candidates.values()):
        raise AttngraphError(
            f"{listing(candidates)} looks like DGL's weights on edges: save their edge_index of shape "
            "(2, edges) with them. For heads over a single node, add an axis in front"
        )
    layers = candidates if chosen else _as_layers(candidates)
    stacks = {tuple(_STACKS.findall(name.lower())) for name in layers}
    if len(stacks) > 1:
        raise UsageError(
            f"encoder, decoder and cross attention are not one chain: import each with its own `keys=`, "
            f"from {listing(layers)}"
        )
    if "cross" in stacks.pop():
        log.warning("cross attention is read as if its queries and keys were the same nodes")
    if not chosen and len(layers) < len(arrays):
        log.info("not attention: %s", listing({n: a for n, a in arrays.items() if n not in layers}))
    return layers


def _is_square(array: Array) -> bool:
    return (
        array.kind == "f" and len(array.shape) > 1 and array.shape[-1] == array.shape[-2] and all(array.shape)
    )


def _is_one_head_on_edges(array: Array) -> bool:
    """(count, 1, 1) might be heads over a single node, but their weights would all be 1."""
    return array.shape[1:] == (1, 1) and array.shape[0] > 1 and not (array.read(...) == 1).all()


def _is_tokens(name: str) -> bool:
    return name.endswith(("attention_mask", "_ids"))


def _as_layers(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Several arrays are layers only if their names differ in nothing but one number."""
    names = sorted(arrays, key=natural_order)
    parts = [natural_order(name) for name in names]
    if len(names) > 1:
        differing = [place for place, same in enumerate(zip(*parts, strict=False)) if len(set(same)) > 1]
        numbered = len({len(each) for each in parts}) == 1 and len(differing) == 1 and differing[0] % 2
        if not numbered or _NOT_LAYERS.search(str(parts[0][differing[0] - 1])):
            raise UsageError(
                f"say with `keys=` which arrays are the layers, first to last: {listing(arrays)}"
            )
    return {name: arrays[name] for name in names}


def listing(arrays: Mapping[str, Array]) -> str:
    shown = [f"{name} {array.shape}".strip() for name, array in arrays.items()]
    return ", ".join([*shown[:8], "..."] if len(shown) > 8 else shown)

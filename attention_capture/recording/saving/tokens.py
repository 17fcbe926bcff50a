"""What the model's own inputs say about its nodes: tokens, added tokens, patches, frames and types."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...libraries import timm, transformers
from ...tracing.spaces import Spaces, space_of
from .layout import Layout


def token_ids(layout: Layout) -> np.ndarray:
    """-1 for a node that is no token."""
    tokens = np.full(len(layout.ids) + 1, -1)  # the last place takes the padding
    for forward in layout.passes:
        for ids, values in reversed(forward.inputs.tokens):  # so the outermost module has the last word
            tokens[layout.numbers(ids)] = values
    return tokens[:-1]


def tokenizer_of(model: Any, highest_id: int) -> Any:
    tokenizer = transformers.tokenizer_of(model, highest_id)
    if tokenizer is None and transformers.is_in(model):  # a model of the user's own may have none
        message = "nodes are named by token id: for tokens, pass record(model, tokenizer=...)"
        warnings.warn(message, stacklevel=6)
    return tokenizer


def token_roles(spaces: Spaces, layout: Layout) -> np.ndarray:
    """For each token that the model added, "cls", "register" or "extra". For other nodes it is empty."""
    roles = np.full(len(layout.ids), "", object)
    for space in spaces.among(layout.ids):
        if space.kind == "token":
            roles[space_of(layout.ids) == space.first] = timm.token_role(space.name)
    is_alone = np.bincount(layout.samples, roles != "")[layout.samples] == 1
    roles[is_alone & (roles == "extra")] = "cls"
    for ids in (ids for forward in layout.passes for ids in forward.inputs.soft_tokens):
        roles[np.isin(layout.ids, ids)] = "extra"
    return roles


def parts(layout: Layout) -> np.ndarray:
    """ "answer" for each token that the model generated, and "prompt" for all other nodes."""
    answers = [text.ids[text.is_answer] for text in layout.texts if text.is_answer is not None]
    return np.where(np.isin(layout.ids, np.concatenate([layout.ids[:0], *answers])), "answer", "prompt")


def windows(layout: Layout) -> np.ndarray:
    """(2, samples): the clip that each sample was cut from, or -1, and the column at which it was."""
    found = np.array([[-1], [0]]).repeat(len(layout.sizes), axis=1)
    for text in layout.texts:
        if text.window is not None and (node := layout.numbers(text.ids[-1:])[0]) >= 0:
            found[:, layout.samples[node]] = text.window
    return found


def frame_times(spaces: Spaces, layout: Layout, seconds: Mapping[str, float]) -> np.ndarray:
    """The second of its clip at which each frame of audio lies, and NaN for other nodes."""
    times = np.full(len(layout.ids), np.nan)
    cells = spaces.origins(layout.ids, stop_at="grid")
    for space in spaces.among(cells):
        if space.kind == "grid" and len(space.shape) == 3 and space.name in seconds:
            inside = space_of(cells) == space.first
            times[inside] = space.coordinates(cells[inside])[2] * seconds[space.name]
    return times + windows(layout)[1, layout.samples] * transformers.MEL_SECONDS


def image_numbers(spaces: Spaces, layout: Layout) -> np.ndarray:
    """Which of its sample's images each patch is of, and -1 for other nodes."""
    numbers, origins = np.full(len(layout.ids), -1), spaces.origins(layout.ids)
    for root in spaces.among(origins) if layout.texts else ():
        if root.kind == "input" and len(root.shape) >= 4:
            inside = space_of(origins) == root.first
            images = (origins[inside] - root.first) // math.prod(root.shape[-3:])
            ranks = np.unique(np.stack([layout.samples[inside], images]), axis=1, return_inverse=True)[
                1
            ].ravel()
            numbers[inside] = ranks - ranks[layout.samples[inside].searchsorted(layout.samples[inside])]
    return numbers


def patch_places(spaces: Spaces, layout: Layout) -> np.ndarray:
    """(2, nodes): the row and column of each patch in its grid, and -1 for other nodes."""
    places = np.full((2, len(layout.ids)), -1)
    for space in spaces.among(layout.ids):
        inside = space_of(layout.ids) == space.first
        cells = spaces.origins(layout.ids[inside], stop_at="grid")
        source = spaces.of(int(cells[0]))
        if space.kind == "token" or len(source.shape) != 4 or (space_of(cells) != source.first).any():
            continue
        coordinates = source.coordinates(cells)
        axes = [2, 3]
        if source.kind != "grid":  # the model cut the patches out of the image itself
            first = coordinates[:, layout.samples[inside] == layout.samples[inside][0]]
            axes = np.flatnonzero(np.ptp(first, axis=1)).tolist()
        if space is source:
            places[:, inside] = coordinates[2:]
        elif len(axes) == 2:
            places[:, inside] = [np.unique(coordinates[axis], return_inverse=True)[1] for axis in axes]
    return places


def node_types(spaces: Spaces, layout: Layout) -> np.ndarray:
    """Empty unless the layers on edges run over several sets of nodes, which the model's inputs then name."""
    types = np.full(len(layout.ids), "", object)
    on_edges = [layer for layer in layout.layers if not layer.is_dense]
    ends = {"source": [each.keys for each in on_edges], "target": [each.queries for each in on_edges]}
    found = [
        space
        for space in spaces.among(np.concatenate([types[:0].astype(int), *ends["source"], *ends["target"]]))
        if space.kind != "token"
    ]
    if len({space.node_type for space in found}) < 2 and not any(layer.is_cross for layer in on_edges):
        return types
    for space in found:
        name = space.node_type or space.name
        if not name or sum((other.node_type or other.name) == name for other in found) > 1:
            name = space.node_type or ("source" if space.first in space_of(ends["source"][0]) else "target")
        types[space_of(layout.ids) == space.first] = name
    return types

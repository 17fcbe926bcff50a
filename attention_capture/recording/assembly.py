"""Recorded passes as one run, whose attention is read from the spool as it is written."""

from collections.abc import Mapping
from collections.abc import Sequence as Items
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from attngraph_store.matrices.joined import Piece, join_pieces
from attngraph_store.records.input_graph import InputGraph, label_column
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

from .annotations import as_array, for_each_node, for_each_pass, input_edges, token_ids, tokenizer_of
from .layout import Sequence, lay_out, sequence_of
from .message_passing import CONVOLUTIONS
from .passes import Padded, Pass

Layout = dict[str, Sequence]

_OTHER_NODES = "it runs over other nodes than the first layer: record its part of the model alone"
_MOVED = "its nodes were rolled or flipped, so they are not in the first layer's order"


def assemble(
    passes: Items[Pass],
    model: nn.Module,
    tokenizer: Any,
    left_out: Mapping[str, str],
    given: Mapping[str, Any],
) -> Record:
    """`given` holds the options of `Recording.save`."""
    left_out, kept = dict(left_out), [each for each in passes if _outline(each) == _outline(passes[0])]
    if len(kept) < len(passes):
        left_out[f"{len(passes) - len(kept)} of {len(passes)} passes"] = (
            "their layers differ from the first's"
        )
    batches = for_each_pass("batch", given["batch"], len(kept), 1)
    layouts, size = [], 0
    for forward, mask, batch in zip(kept, _masks(given["attention_mask"], kept), batches, strict=True):
        layouts.append(lay_out(forward, size, mask, batch))
        size += sum(len(sequence.numbers) for sequence in layouts[-1].values())
    graph = _input_graph(layouts, size, model, tokenizer, given)
    layers = []
    for stack, chain in kept[0].stacks().items():
        for first in chain:
            where, number = sequence_of(first, kept[0]), kept[0].layers.index(first)
            calls = [
                (layout.get(where), each.layers[number].attention)
                for layout, each in zip(layouts, kept, strict=True)
            ]
            fits = all(sequence is not None and sequence.fits(attention) for sequence, attention in calls)
            if fits and not first.moved:
                sequence = where if "sequence" in graph.node_data else None
                layers.append(_layer(first.name, stack, sequence, calls, graph))
            else:
                left_out[first.name] = _MOVED if fits else _OTHER_NODES
                stack = f"{stack} after {first.name}"  # the chain is broken here
    versions = {name: version(name) for name in ("attngraph", "torch", "torch-geometric")}
    name = getattr(model, "name_or_path", None) or type(model).__name__
    return Record(graph, layers, {"model": str(name), "left_out": left_out, "versions": versions})


def _outline(forward: Pass) -> list[tuple[str, int]]:
    return [(layer.name, layer.attention.heads) for layer in forward.layers]


def _masks(mask: Any, passes: Items[Pass]) -> list[Any]:
    """One mask may also hold the lines of all passes, one below the other."""
    masks = for_each_pass("attention_mask", mask, len(passes), 2)
    lines = [len(first.real) for each in passes if isinstance(first := each.layers[0].attention, Padded)]
    if len(passes) > 1 and masks[0] is not None and masks[0] is masks[1] and len(masks[0]) == sum(lines):
        return np.split(as_array(mask), np.cumsum(lines)[:-1])
    return masks


def _layer(name: str, stack: str, sequence: str | None, calls: Items[Any], graph: InputGraph) -> Layer:
    heads, padded = calls[0][1].heads, isinstance(calls[0][1], Padded)
    weights, priors = (
        [piece for nodes, attention in calls for piece in nodes.pieces(attention, getattr(attention, part))]
        for part in ("weights", "prior")
    )
    shared = padded and all(attention.prior.shape[1] == 1 for _, attention in calls)
    kind = _plain_kind(priors) if shared else None
    prior = Prior(kind) if kind else Prior("stored", heads=join_pieces(priors, graph.size, heads))
    return Layer(name, join_pieces(weights, graph.size, heads), prior, stack, sequence)


def _plain_kind(priors: Items[Piece]) -> str | None:
    kinds = ["uniform", "causal"]
    for piece in priors:
        prior = piece.values(0).reshape(len(piece.rows), -1)
        for kind in list(kinds):
            pattern = np.tri(len(prior)) if kind == "causal" else np.ones(prior.shape)
            if not np.allclose(prior, pattern / pattern.sum(axis=1, keepdims=True), rtol=1e-5, atol=0):
                kinds.remove(kind)
    return next(iter(kinds), None)


def _input_graph(
    layouts: Items[Layout], size: int, model: nn.Module, tokenizer: Any, given: Mapping[str, Any]
) -> InputGraph:
    inputs = [layout["encoder"] for layout in layouts]
    numbers = np.concatenate([sequence.numbers for sequence in inputs])
    sizes = np.concatenate([sum(sequence.sizes for sequence in layout.values()) for layout in layouts])
    node_data, sample_data = {}, {}
    if len(numbers) < size:
        node_data["sequence"] = np.where(np.isin(np.arange(size), numbers), "encoder", "decoder")
    if given["node_names"] is None or len(numbers) < size:
        node_data |= _tokens(layouts, size, model, tokenizer)
    if given["node_names"] is not None:
        names = node_data.setdefault("name", _positions(layouts, size))
        names[numbers] = [str(name) for name in for_each_node("node_names", given["node_names"], inputs)]
    if (labels := given["labels"]) is not None:
        if len(labels) == len(sizes) < len(numbers) and np.ndim(labels[0]) == 0:
            sample_data["target"] = label_column(as_array(labels))
        else:
            known = label_column(for_each_node("labels", labels, inputs))
            is_text = known.dtype == object
            node_data["label"] = np.full(size, "" if is_text else -1, np.result_type(known.dtype, np.int8))
            node_data["label"][numbers] = known
    edges = input_edges(inputs, for_each_pass("edge_index", given["edge_index"], len(layouts), 2))
    gathers = any(isinstance(m, CONVOLUTIONS) and m.flow == "source_to_target" for m in model.modules())
    offsets = np.cumsum([0, *sizes]) if len(sizes) > 1 else None
    direction = given["direction"] or ("in" if gathers else "out")
    graph = InputGraph(size, edges, direction, node_data, offsets=offsets, sample_data=sample_data)
    if edges is not None:
        graph.sample_edges(0)  # refuses an edge between two samples
    return graph


def _positions(layouts: Items[Layout], size: int) -> np.ndarray:
    names = np.empty(size, object)
    for layout in layouts:
        for sequence in layout.values():
            names[sequence.numbers] = [str(place) for count in sequence.sizes for place in range(count)]
    return names


def _tokens(layouts: Items[Layout], size: int, model: nn.Module, tokenizer: Any) -> dict[str, np.ndarray]:
    ids = np.full(size, -1)
    for layout in layouts:
        for sequence in layout.values():
            if (found := token_ids(sequence)) is not None:
                ids[sequence.numbers] = found
    known, names = ids >= 0, _positions(layouts, size)
    if not known.any():
        return {}
    tokenizer = tokenizer_of(model, int(ids.max())) if tokenizer is None else tokenizer
    tokens = (
        ids[known].tolist() if tokenizer is None else tokenizer.convert_ids_to_tokens(ids[known].tolist())
    )
    names[known] = [str(token) for token in tokens]
    is_cls = ids == getattr(tokenizer, "cls_token_id", None)
    return {"name": names, "token_id": ids} | ({"extra_token": is_cls} if is_cls.any() else {})

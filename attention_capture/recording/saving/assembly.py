"""Recorded passes as one run, whose attention is read from the spool as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from attngraph_store.matrices.factored import FactoredMatrix
from attngraph_store.matrices.joined import join_pieces
from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

from ...finding import reasons
from ...finding.found import Lines
from ...spool import Spool, Spooled
from ...tracing.spaces import Spaces
from ..passes import Factors, Pass
from .annotations import Annotations, as_array, for_each_pass
from .chains import gaps_in
from .input_graph import input_graph, sequence_names
from .layers import Part, RecordedLayer, episodes, layers_of
from .layout import Layout, lay_out
from .pieces import Block, Cutter, plain_prior, prior_of


@dataclass
class Arrangement:
    """The layouts of the passes that go into the run, and what the user must be told."""

    layouts: list[Layout]
    left_out: dict[str, str]
    warnings: list[str]


def arrange(spaces: Spaces, passes: Sequence[Pass], mask: Any = None, batch: Any = None) -> Arrangement:
    groups = episodes(spaces, [forward for forward in passes if forward.calls])
    outlines = [_outline(layers_of(group)) for group in groups]
    kept = [group for group, outline in zip(groups, outlines, strict=True) if outline == outlines[0]]
    given = zip(kept, _masks(mask, kept), for_each_pass("batch", batch, len(kept), 1), strict=True)
    layouts = [lay_out(spaces, *each) for each in given]
    layouts = [each for each in layouts if _shape(each) == _shape(layouts[0])]
    left_out = dict(layouts[0].left_out)
    if len(layouts) < len(groups):
        left_out[f"{len(groups) - len(layouts)} of {len(groups)} passes"] = reasons.OTHER_LAYERS
    warnings = gaps_in(layouts[0].layers)
    if any(map(_shares_a_cache, layouts)):
        warnings.append(reasons.SHARED_CACHE)
    return Arrangement(layouts, left_out, warnings)


def _outline(layers: Sequence[RecordedLayer]) -> list[tuple[str, int, bool]]:
    return [(layer.name, layer.heads, layer.is_cross) for layer in layers]


def _shape(layout: Layout) -> tuple[Any, ...]:
    return _outline(layout.layers), [layout.sequence_of(layer) for layer in layout.layers]


def _masks(mask: Any, groups: Sequence[Sequence[Pass]]) -> list[Any]:
    """One mask may also hold the lines of all passes, one below the other."""
    masks = for_each_pass("attention_mask", mask, len(groups), 2)
    firsts = [group[0].calls[0].attention.nodes for group in groups]
    lines = [len(nodes.keys) for nodes in firsts if isinstance(nodes, Lines)]
    if len(groups) > 1 and masks[0] is not None and masks[0] is masks[1] and len(masks[0]) == sum(lines):
        return np.split(as_array(mask), np.cumsum(lines)[:-1])
    return masks


def _shares_a_cache(layout: Layout) -> bool:
    last = layout.passes[-1].calls[0].attention.nodes
    if len(layout.passes) == 1 or not isinstance(last, Lines):
        return False
    return len(np.unique(layout.samples[layout.numbers(last.queries).max(axis=1)])) < len(last.queries)


def assemble(
    spaces: Spaces,
    spool: Spool,
    arrangement: Arrangement,
    model: nn.Module,
    tokenizer: Any,
    given: Annotations,
) -> Record:
    layouts = arrangement.layouts
    starts = np.cumsum([0, *(len(layout.ids) for layout in layouts)])
    cutters = [Cutter(layout, start, spool) for layout, start in zip(layouts, starts, strict=False)]
    graph, names = input_graph(spaces, layouts, model, tokenizer, given), sequence_names(spaces, layouts[0])
    layers = []
    for number, first in enumerate(layouts[0].layers):
        calls = [(cutter, layout.layers[number]) for cutter, layout in zip(cutters, layouts, strict=True)]
        sequence = names[layouts[0].sequence_of(first)] if len(names) > 1 and not first.is_cross else None
        heads, prior = _matrices(calls, graph.size)
        layers.append(Layer(first.name, heads, prior, first.stack, sequence, first.is_cross))
    provenance = {
        "model": str(getattr(model, "name_or_path", None) or type(model).__name__),
        "left_out": arrangement.left_out,
        "versions": {name: version(name) for name in ("attngraph", "torch", "torch-geometric")},
    }
    if passing := _message_passing(model, layouts[0]):
        provenance["message_passing"] = passing
    if arrangement.warnings:
        provenance["warnings"] = arrangement.warnings
    return Record(graph, layers, provenance)


def _message_passing(model: nn.Module, layout: Layout) -> list[str]:
    """The names of the PyG layers that pass messages with no attention, as the local half of GPS does."""
    attending = {f"{call.name}." for layer in layout.layers for part in layer.parts for call in part.calls}
    return [
        name
        for name, module in model.named_modules()
        if any(kind.__name__ == "MessagePassing" for kind in type(module).__mro__)
        and name
        and not any(caller.startswith(f"{name}.") for caller in attending)
    ]


def _matrices(calls: Sequence[tuple[Cutter, RecordedLayer]], size: int) -> tuple[list[Matrix], Prior]:
    heads, parts = calls[0][1].heads, [part for _, layer in calls for part in layer.parts]
    pieces = [cutter.pieces(layer) for cutter, layer in calls]
    is_assumed = any(call.attention.is_prior_assumed for part in parts for call in part.calls)
    blocks = [
        (part, block)
        for cutter, layer in calls
        for part in layer.parts
        if isinstance(part.nodes, Lines)
        for block in cutter.blocks(part.nodes)
    ]
    kind = _plain_kind(blocks) if all(layer.is_dense for _, layer in calls) else None
    if kind is None:
        stored = join_pieces([piece for _, priors in pieces for piece in priors], size, heads)
        prior = Prior("stored", heads=stored, assumed=is_assumed)
    else:
        prior = Prior(kind, assumed=is_assumed)
    factors = parts[0].calls[0].attention.weights
    is_one_line = len(blocks) == len(parts[0].calls) == 1 and blocks[0][1].is_line
    if isinstance(factors, Factors) and is_one_line and len(blocks[0][1].rows) == size and kind is not None:
        queries, keys = _ByHead(factors.queries, heads), _ByHead(factors.keys, heads)
        return [
            FactoredMatrix(queries, keys, head, is_causal=kind == "causal") for head in range(heads)
        ], prior
    return join_pieces([piece for weights, _ in pieces for piece in weights], size, heads), prior


def _plain_kind(blocks: Sequence[tuple[Part, Block]]) -> str | None:
    """ "uniform" or "causal", if that is the prior of every head in every sample."""
    kinds = ["uniform", "causal"]
    for part, block in blocks:
        if not block.is_whole:
            return None
        for attention in (call.attention for call in part.calls):
            if isinstance(attention.prior, Spooled) and attention.prior.shape[1] > 1:
                return None
            if isinstance(attention.prior, str) and block.is_line and len(block.rows) > 1:
                kinds = [kind for kind in kinds if kind == attention.prior]
                continue
            prior = block.crop(prior_of(attention, block.line, 0))
            kinds = [
                kind for kind in kinds if np.allclose(prior, plain_prior(kind, len(prior)), rtol=1e-5, atol=0)
            ]
        if not kinds:
            return None
    return kinds[0]


class _ByHead:
    """The only line of spooled factors, sliced as `[head, rows]`."""

    def __init__(self, spooled: Spooled, heads: int) -> None:
        self._spooled, self.shape = spooled, (heads, *spooled.shape[2:])

    def __getitem__(self, key: Any) -> np.ndarray:
        head, rows = key
        return self._spooled.read(0, head)[rows]

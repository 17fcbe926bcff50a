"""Reconcile what is about to be saved with what ran. What does not balance is refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.text import by_reason, counted

from ...finding import reasons
from ...libraries import transformers
from ...sites import Lines
from ...tracing.spaces import Spaces, is_node
from ..passes import Attention, Pass
from .arrangement import Arrangement
from .chains import gaps_in
from .layout import Layout
from .sight import seen

_PADDING, _LEARNED, _NO_NODES, _SINKS = "padding", "learned keys", "keys that are no nodes", "learned sinks"
_MOST_NAMED = 3


@dataclass
class Account:
    """What a run says of itself. `remainders` names, by layer, what gets the weight that its rows lack."""

    left_out: dict[str, str]
    warnings: list[str]
    remainders: dict[str, str] = field(default_factory=dict)


def balance(
    spaces: Spaces,
    passes: Sequence[Pass],
    found: Arrangement,
    *,
    has_edges: bool,
    has_mask: bool,
    assume: bool,
) -> Account:
    """`has_edges` and `has_mask` say whether the user gave these to `save`."""
    layouts = found.layouts
    _require_every_pass(passes)
    _require_same_layers(layouts)
    if not assume:
        _require_no_guess(layouts)
    account = Account(dict(layouts[0].left_out), gaps_in(layouts[0].layers))
    first, divided, restarted, remainders = 0, list[int](), list[int](), dict[str, set[str]]()
    for layout in layouts:
        _require_each_layer_once(spaces, layout)
        if layout.has_unclear_padding:
            raise AttngraphError(
                "every line of a batch has keys that no query may see, and no input says whether they are "
                "padding or nodes: give save() the real positions as `attention_mask=`"
            )
        divided += [] if has_edges else _divided(layout, first)
        restarted += (first + _restarted(layout)).tolist()
        for name, remainder in _remainders(spaces, layout):
            remainders.setdefault(name, set()).add(remainder)
        first += len(layout.sizes)
    account.remainders = {name: " and ".join(sorted(kinds)) for name, kinds in remainders.items()}
    on_padding = [] if has_mask else [name for name, kinds in remainders.items() if _PADDING in kinds]
    account.warnings += _warnings(found, divided, restarted, on_padding)
    return account


def _warnings(
    found: Arrangement, divided: list[int], restarted: list[int], on_padding: list[str]
) -> Iterator[str]:
    for reason in dict.fromkeys(found.omitted.values()):
        numbers = sorted(number for number, own in found.omitted.items() if own == reason)
        yield (
            f"of the {found.given} samples given, the run lacks {_some('sample', numbers)}: {reason}. "
            "The attribute `index` has the number that each saved sample had among them"
        )
    if found.cut:
        yield (
            f"the run lacks {counted(found.cut, 'continuation')} that the model read and that its key-value "
            "cache then dropped, as with rejected drafts or pruned beams"
        )
    if divided:
        yield (
            f"the mask cuts {_some('sample', divided)} into parts that never meet, as in a disconnected "
            "graph. If they are samples of their own, give save() their `batch=`"
        )
    if restarted:
        yield (
            f"position ids start again within {_some('sample', restarted)}, as in packed documents, but the "
            "model attended across them. They are saved as the one text that it read"
        )
    if on_padding:
        yield f"no mask hides the padding from {_some('layer', on_padding)}, so rows there lack its share"


def _some(noun: str, items: Sequence[object]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return f"{noun}{'s' if len(items) > 1 else ''} {', '.join(map(str, items[:_MOST_NAMED]))}{more}"


def _require_every_pass(passes: Sequence[Pass]) -> None:
    """A module that could be read in one pass must be read in all that ran it."""
    recorded = {call.name for forward in passes for call in forward.calls}
    for number, forward in enumerate(passes):
        missing = recorded - {call.name for call in forward.calls}
        if lost := {mixer.name: mixer.reason for mixer in forward.mixers if mixer.name in missing}:
            raise AttngraphError(
                f"pass {number} of the {len(passes)} lacks layers that others have: {by_reason(lost)}"
            )


def _require_same_layers(layouts: Sequence[Layout]) -> None:
    def outline(layout: Layout) -> list[tuple[str, int, bool, int]]:
        return [(each.name, each.heads, each.is_cross, layout.sequence_of(each)) for each in layout.layers]

    wanted, sample = outline(layouts[0]), 0
    for layout in layouts:
        if (own := outline(layout)) != wanted:
            differing = sorted({name for name, *_ in set(own) ^ set(wanted)})
            what = _some("layer", differing) if differing else "the order of their layers"
            raise AttngraphError(
                f"samples 0 and {sample} differ in {what}, and all samples of a run have the same layers: "
                "record each kind of pass in a with block of its own"
            )
        sample += len(layout.sizes)


def _require_no_guess(layouts: Sequence[Layout]) -> None:
    """Two inputs that are kept apart are no guess: the block between them is right either way."""
    calls = (
        call for layout in layouts for layer in layout.layers for part in layer.parts for call in part.calls
    )
    doubts = {
        call.name: doubt for call in calls for doubt in call.doubts if doubt != reasons.TWO_INPUTS_APART
    }
    if doubts:
        raise AttngraphError(
            f"the run would rest on a guess about {by_reason(doubts)}. Only if you know the guess to be "
            "right, save with `assume=True`"
        )


def _require_each_layer_once(spaces: Spaces, layout: Layout) -> None:
    """A module may be applied again to its nodes' states. On new tokens it is the next step of a loop."""
    firsts: dict[str, set[int]] = {}
    for layer in layout.layers:
        module = layer.parts[0].calls[0].name
        own = [
            spaces.of(first) for first in layer.query_spaces - firsts.setdefault(module, layer.query_spaces)
        ]
        are_new_tokens = len(own) == len(layer.query_spaces) and all(
            space.kind == "input" and not space.holds_floats for space in own
        )
        if are_new_tokens and layer.is_dense and module in layer.after:
            raise AttngraphError(
                f"{module} ran again within one pass, on tokens that came from its own output, and would be "
                "saved as several layers: record the module that this loop calls"
            )


def _divided(layout: Layout, first: int) -> list[int]:
    """The samples whose mask is a disconnected graph. Plain blocks may be anything, and are refused."""
    numbers = layout.numbers(np.fromiter(layout.divided, np.int64))
    samples = []
    for node, is_plain in zip(numbers.tolist(), layout.divided.values(), strict=True):
        if node >= 0:
            samples.append(first + int(layout.samples[node]))
            if is_plain:
                raise AttngraphError(
                    f"sample {samples[-1]} falls into blocks that never meet, and no input says whether "
                    "they are packed documents, padding or one text: give save() the real positions as "
                    "`attention_mask=`, or the sample of each node as `batch=`"
                )
    return list(dict.fromkeys(samples))


def _restarted(layout: Layout) -> np.ndarray:
    """The samples in which the position ids go back to their first."""
    forward = layout.passes[0]
    positions, nodes = forward.inputs.marks.get(transformers.POSITIONS[0]), forward.calls[0].attention.nodes
    samples = set[int]()
    if positions is not None and positions.shape == nodes.queries.shape and isinstance(nodes, Lines):
        for line, own in zip(layout.numbers(nodes.queries), positions, strict=True):
            owners, own = layout.samples[line[line >= 0]], own[line >= 0]
            starts_again = (own[1:] == own[:1]) & (np.diff(own) < 0) & (np.diff(owners) == 0)
            samples.update(owners[1:][starts_again].tolist())
    return np.array(sorted(samples), int)


def _remainders(spaces: Spaces, layout: Layout) -> Iterator[tuple[str, str]]:
    """Each layer with each kind of key that it attends to and that is no node of the run."""
    known: dict[object, set[str]] = {}
    for layer in layout.layers:
        kinds = set[str]()
        for attention in (call.attention for part in layer.parts for call in part.calls):
            if isinstance(attention.nodes, Lines):
                key = id(attention.nodes), attention.prior
                if key not in known:
                    known[key] = _unsaved_keys(spaces, layout, attention, layer.name)
                kinds |= known[key] | ({_SINKS} if attention.has_sink else set())
        yield from ((layer.name, kind) for kind in kinds)


def _unsaved_keys(spaces: Spaces, layout: Layout, attention: Attention, name: str) -> set[str]:
    keys, asking = attention.nodes.keys, layout.numbers(attention.nodes.queries) >= 0
    is_unsaved = layout.numbers(keys) < 0
    if not (asking := asking & is_unsaved.any(1, keepdims=True)).any() or attention.stated_prior:
        return set()
    ids = keys[is_unsaved & seen(attention, asking)]
    kinds = set() if is_node(ids).all() else {_NO_NODES}
    if (is_padding := np.isin(ids, layout.padded)).any():
        kinds.add(_PADDING)
    for space in spaces.among(ids[~is_padding]):
        if space.kind != "token":
            raise AttngraphError(
                f"{name} attends to tokens that are no part of the text that it reads, such as the filler or "
                "the drafts of earlier steps: record one pass of the model over the whole text"
            )
        kinds.add(_LEARNED)
    return kinds

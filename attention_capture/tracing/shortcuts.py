"""Give a result its flow at once, where a like call was followed before.

Most calls are of a kind that every layer and every pass repeats, and that only hands nodes on. On a short
text, following each of them in full would take a third as long as the model itself.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from . import moves, rules
from .flows import Flow, Operation, is_plain
from .places import Places
from .products import nodes_summed_over, product_of
from .tracer import ALIASES, LARGEST_SHARED, VIEWS, Tracer

_BY_SHAPES = (
    rules.elementwise,
    rules.unmoved,
    rules.on_features,
    rules.reduce,
    moves.reshape,
    moves.broadcast,
)
_TENSORS = {Tensor, nn.Parameter}
_PLAIN = {int, float, bool, str, type(None), type(...), torch.Size, torch.dtype, torch.device}
_MOST_LASTING_IDS, _MOST_LASTING_CALLS = 2**20, 2**15


class _UnlikeAnyError(Exception):
    """A call has an argument that a signature cannot describe."""


@dataclass(frozen=True, eq=False)
class _Form:
    """Places, as one object for all that are equal. It `lasts` if its ids count from a pass's first input."""

    places: Places
    lasts: bool


_NO_PLACES = _Form((), True)


class Shortcuts:
    """The calls whose results' places follow from their signature.

    A signature has the function, its plain arguments, and the shapes and forms of its tensors.
    """

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._flow_of = tracer, tracer.flows.get
        self._lasting_forms: dict[Hashable, _Form] = {}
        self._lasting: dict[Hashable, tuple[list[_Form], bool]] = {}
        self._lasting_ids = 0
        self.begin_pass()

    def begin_pass(self) -> None:
        if self._lasting_ids > _MOST_LASTING_IDS or len(self._lasting) > _MOST_LASTING_CALLS:
            self._lasting_forms, self._lasting, self._lasting_ids = {}, {}, 0
        self._first_id = self._tracer.spaces.next_id
        self._of_this_pass: dict[Hashable, tuple[list[_Form], bool]] = {}
        self._forms: dict[int, tuple[_Form, Places]] = {id(()): (_NO_PLACES, ())}  # by the id of the places
        self._places: dict[_Form, Places] = {_NO_PLACES: ()}
        self._missed: tuple[Any, ...] | None = None

    def follow(self, function: Any, arguments: Any, keywords: Any, result: Any) -> list[int] | None:
        """If a like call was learned, give the result its flow and return the ancestry of each operand."""
        parts: list[Any] = [function]
        flows: list[Flow] = []
        outputs, self._missed = result if type(result) is tuple else (result,), None
        try:
            self._describe(arguments, parts, flows)
            if keywords:
                parts += keywords
                self._describe(keywords.values(), parts, flows)
            signature = (*parts, len(outputs), outputs[0].shape, outputs[0].dtype)
        except (_UnlikeAnyError, AttributeError, RuntimeError):  # a nested tensor has no shape
            return None
        if (known := self._lasting.get(signature) or self._of_this_pass.get(signature)) is None:
            self._missed = signature
            return None
        tracer, ancestries, ancestry, parameter = self._tracer, [], 0, None
        number = tracer.spaces.pass_number
        for flow in flows:
            ancestries.append(own := flow.ancestry if flow.pass_number == number else 0)
            ancestry |= own
            if parameter is None:
                parameter = flow.parameter
        for output, form in zip(outputs, known[0], strict=True):
            places = self._places.get(form)
            tracer.flows.set(
                output, Flow(self._placed(form) if places is None else places, ancestry, number, parameter)
            )
        if known[1] and torch.is_inference_mode_enabled():
            tracer.note_view(outputs[0], arguments[0])
        return ancestries

    def _describe(self, values: Any, parts: list[Any], flows: list[Flow]) -> None:
        for value in values:
            kind = type(value)
            if kind in _TENSORS:
                flow = self._flow_of(value)
                if flow is None or flow.trail is not None or flow.gathers or flow.doubt:
                    raise _UnlikeAnyError
                flows.append(flow)
                known = self._forms.get(id(flow.places))
                parts += (
                    kind,
                    value.shape,
                    known[0] if known else self._form(flow.places),
                    flow.parameter is None,
                )
            elif kind in _PLAIN:
                parts.append(value)
            elif kind is tuple or kind is list:
                parts += kind, len(value)
                self._describe(value, parts, flows)
            elif kind is slice:
                parts += kind, *map(_index, (value.start, value.stop, value.step))
            else:
                raise _UnlikeAnyError

    def _form(self, places: Places) -> _Form:
        if known := self._forms.get(id(places)):
            return known[0]
        if any(not 0 < ids.size <= LARGEST_SHARED for ids in places):
            raise _UnlikeAnyError
        form, spaces, first = _Form(places, False), self._tracer.spaces, self._first_id
        if first < spaces.next_id and (space := spaces.of(first)).kind == "input":
            own = tuple(ids - first for ids in places)
            if all(ids.min() >= 0 and ids.max() < space.size for ids in own):
                key = (space.shape, space.has_features, *((ids.shape, ids.tobytes()) for ids in own))
                self._lasting_ids += 0 if key in self._lasting_forms else sum(ids.size for ids in own)
                form = self._lasting_forms.setdefault(key, _Form(own, True))
        # The places are kept, or their id could come back as that of others.
        self._forms[id(places)] = form, places
        self._places.setdefault(form, places)
        return form

    def _placed(self, form: _Form) -> Places:
        places = self._places[form] = self._tracer.shared(tuple(ids + self._first_id for ids in form.places))
        self._forms[id(places)] = form, places
        return places

    def learn(self, operation: Operation) -> None:
        """The call that `follow` has just missed was followed in full, and met no attention."""
        signature, self._missed = self._missed, None
        if signature is None or self._tracer.offloaded or not self._goes_by_shapes(operation):
            return
        flows = [self._tracer.flow(output) for output in operation.outputs]
        if any(flow.trail is not None or flow.gathers or flow.doubt for flow in flows):
            return
        with suppress(_UnlikeAnyError):
            forms = [self._form(flow.places) for flow in flows]
            lasts = all(each.lasts for each in (*forms, *signature) if isinstance(each, _Form))
            (self._lasting if lasts else self._of_this_pass)[signature] = forms, operation.name in VIEWS

    def _goes_by_shapes(self, operation: Operation) -> bool:
        results = operation.result if type(operation.result) is tuple else (operation.result,)
        if operation.name in ALIASES or operation.writes or len(results) != len(operation.outputs):
            return False
        if not operation.operands:  # as the empty tensors with which a cache starts
            return not any(output.numel() for output in operation.outputs)
        if not all(map(is_plain, operation.operands)):
            return False
        rule = rules.rule_for(operation.function, operation.name)
        if rule is rules.multiply:
            return self._is_linear_map(operation)
        if rule is moves.join:  # a constant that is joined to nodes becomes a new token
            pairs = zip(operation.operands, operation.flows, strict=True)
            return all(flow.places or not tensor.numel() for tensor, flow in pairs)
        return rule in _BY_SHAPES or (rule is moves.move and len(operation.operands) == 1)

    def _is_linear_map(self, operation: Operation) -> bool:
        """Whether a parameter multiplies the features of learned states, and mixes no nodes."""
        product = product_of(operation)
        flows = [operation.flow_of(factor.tensor) for factor in product.factors]
        return (
            any(isinstance(factor.tensor, nn.Parameter) for factor in product.factors)
            and all(flow.parameter is not None for flow in operation.flows)
            and not any(
                nodes_summed_over(self._tracer.spaces, flow.places, factor.axes(product.summed))
                for factor, flow in zip(product.factors, flows, strict=True)
            )
        )


def _index(bound: Any) -> int | None:
    if bound is None or type(bound) is int:
        return bound
    raise _UnlikeAnyError

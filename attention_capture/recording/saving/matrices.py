"""A recorded layer as the matrices of a run, with each sample in the encoding that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from attngraph_store.hdf5.encodings import encoding_of, prior_by_rule
from attngraph_store.matrices.factored import FactoredMatrix
from attngraph_store.matrices.halves import FLOAT32, common_type
from attngraph_store.matrices.joined import SparseRows, join_pieces
from attngraph_store.matrices.matrix import Matrix, Rows
from attngraph_store.matrices.rule import Rule
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.priors import PLAIN_PRIORS, Prior, widest_prior
from attngraph_store.support.errors import AttngraphError

from ...finding.logits import SHORTEST_FACTORED
from ...spool import Spooled
from ..passes import Attention, Factors, SpooledPairs
from .layers import LayerPart, RecordedLayer
from .pieces import Cutter, Share, has_one_prior, in_row_order
from .steps import Stepped


class _Read(Matrix):
    """A dense matrix whose rows come from a function."""

    def __init__(self, size: int, read: Callable[[Rows], np.ndarray]) -> None:
        self.size, self._read = size, read

    def block(self, rows: Rows) -> np.ndarray:
        return self._read(rows)


class _OfLine:
    """The queries or keys at some places of one line, as (heads, nodes, width). Sliced as `[head, nodes]`."""

    def __init__(self, spooled: Spooled, line: int, places: np.ndarray) -> None:
        self.shape, self.dtype = (spooled.shape[1], len(places), spooled.shape[3]), spooled.dtype
        self._spooled, self._line, self._places = spooled, line, places

    def __getitem__(self, key: tuple[int, slice]) -> np.ndarray:
        return self._spooled.read(self._line, key[0], rows=self._places[key[1]])


@dataclass(frozen=True, eq=False)
class _Weights:
    """A layer's attention in one sample's share of a line. `nodes` are those of the sample in the run.

    Only the `heads` are saved, and the queries that are `chosen`. Methods count heads within `heads`.
    """

    part: LayerPart
    share: Share
    nodes: range
    heads: Sequence[int]
    chosen: np.ndarray

    @cached_property
    def saved(self) -> Share:
        return self.share.only(self.chosen)

    @cached_property
    def calls(self) -> list[Attention]:
        """Those that have the heads."""
        return list({id(call): call for call, _ in map(self.part.call_of, self.heads)}.values())

    @cached_property
    def prior_kinds(self) -> set[str]:
        return set.intersection(*(self.share.plain_kinds(call.attention) for call in self.part.calls))

    @cached_property
    def is_whole_sample(self) -> bool:
        return self.share.is_whole and len(self.share.rows) == len(self.nodes)

    @cached_property
    def rule(self) -> Rule | None:
        """That of every head's mask, with its place in the sample. None if there is no such rule."""
        rule, rows, columns = self._rule_of_mask(), self.share.rows, self.share.columns
        if rule is None or self.is_whole_sample:
            return rule
        if not all(len(each) and each[-1] - each[0] + 1 == len(each) for each in (rows, columns)):
            return None
        first, start = int(rows[0]) - self.nodes.start, int(columns[0]) - self.nodes.start
        return replace(rule, block=(first, first + len(rows), start, start + len(columns)))

    def _rule_of_mask(self) -> Rule | None:
        if self.prior_kinds:
            return Rule(is_causal="uniform" not in self.prior_kinds)
        rules = {self.share.rule(call.attention) for call in self.part.calls}
        return rules.pop() if len(rules) == 1 else None

    @cached_property
    def is_factored(self) -> bool:
        """Factors must give the weights by a rule, and take less room."""
        factors = [each for call in self.calls if isinstance(each := call.weights, Factors)]
        rows, columns, heads = len(self.saved.rows), len(self.share.columns), len(self.heads)
        if len(factors) < len(self.calls) or max(rows, columns) < SHORTEST_FACTORED:
            return False
        if len({(each.keys.shape[-1], each.scale, each.cap) for each in factors}) > 1:
            return False
        vectors = heads * rows + sum(each.keys.shape[1] for each in factors) * columns
        room = vectors * factors[0].keys.shape[-1] * factors[0].keys.dtype.itemsize
        return room < 4 * heads * rows * columns and len(self.share.keys) == columns and self.rule is not None

    def encoding(self, *, of_prior: bool) -> str:
        if self.rule is None or not (of_prior or self.is_factored):
            return "dense"
        return encoding_of(self.rule, has_factors=not of_prior)

    @property
    def weight_type(self) -> np.dtype:
        """Half precision, if the model's own weights are saved as they are."""
        kept = [call.weights for call in self.calls if call.weights is not None]
        is_summed = len(self.share.keys) > len(self.share.columns)
        return common_type(FLOAT32 if is_summed or isinstance(each, Factors) else each.dtype for each in kept)

    def weights(self, head: int, rows: Rows) -> np.ndarray:
        return self.saved.weights(*self._of_head(head), rows)

    def prior(self, head: int, rows: Rows) -> np.ndarray:
        return self.saved.prior(*self._of_head(head), rows)

    def matrix(self, head: int) -> Matrix:
        if not self.is_factored:
            return _Read(len(self.nodes), partial(self.weights, head))
        attention, own_head = self._of_head(head)
        factors, own_head = attention.weights, attention.place_of(own_head)
        assert isinstance(factors, Factors)
        rule = replace(self._rule_of(head), scale=factors.scale, cap=factors.cap)
        queries, keys = self._factors[id(factors)]
        return FactoredMatrix(
            queries, keys, own_head, None, rule, factors.key_heads[own_head], len(self.nodes)
        )

    def prior_matrix(self, head: int) -> Matrix:
        if self.rule is None:
            return _Read(len(self.nodes), partial(self.prior, head))
        return prior_by_rule(self._rule_of(head), len(self.nodes))

    @cached_property
    def _factors(self) -> dict[int, tuple[_OfLine, _OfLine]]:
        """A query that was not kept has another's vector here. The file takes only the chosen ones."""
        share = self.share
        return {
            id(each): (
                _OfLine(each.queries, share.line, share.kept_places(call).clip(0)),
                _OfLine(each.keys, share.line, share.keys),
            )
            for call in self.calls
            if isinstance(each := call.weights, Factors)
        }

    def _rule_of(self, head: int) -> Rule:
        assert self.rule is not None
        return replace(self.rule, slope=self.share.slope(*self._of_head(head)))

    def _of_head(self, head: int) -> tuple[Attention, int]:
        return self.part.call_of(self.heads[head])

    def as_sparse(self, read: Callable[[int, Rows], np.ndarray]) -> list[SparseRows]:
        return self.saved.as_sparse(read, self.calls)


def _require_kept(name: str, part: LayerPart, heads: Sequence[int], share: Share | None = None) -> None:
    """What was kept is what seemed to be wanted while the model ran."""
    for call, head in map(part.call_of, heads):
        lacks_rows = share is not None and call.kept_rows is not None and share.kept_places(call).min() < 0
        if lacks_rows or not call.has_head(head):
            raise AttngraphError(
                f"the chosen part of {name} was not kept, since the layers or the nodes were numbered "
                "otherwise while the model ran. Choose `layers=` by their modules' names, and `queries=` "
                "by a mask"
            )


def layer_matrices(
    calls: Sequence[tuple[Cutter, RecordedLayer]], bounds: np.ndarray, chosen: Sequence[int]
) -> tuple[list[Matrix], Prior]:
    """The `chosen` heads of a layer and their prior, from its calls by layout. `bounds` are by sample."""
    heads, parts = len(chosen), [(cutter, part) for cutter, layer in calls for part in layer.parts]
    dense: dict[int, list[_Weights]] = {}  # by sample
    pieces, prior_pieces = [], []
    for cutter, part in parts:
        if isinstance(part.nodes, SpooledPairs):
            _require_kept(calls[0][1].name, part, chosen)
            weights, prior = cutter.on_edges(part, part.nodes, chosen)
            pieces.append(weights)
            prior_pieces.append(prior)
            continue
        for share in cutter.shares(part.nodes):
            sample = int(bounds.searchsorted(share.rows[0], "right")) - 1
            each = _Weights(part, share, range(*bounds[sample : sample + 2]), chosen, cutter.chosen_in(share))
            if each.chosen.any():
                _require_kept(calls[0][1].name, part, chosen, each.saved)
            dense.setdefault(sample, []).append(each)
    all_kinds = (each.prior_kinds for shares in dense.values() for each in shares)
    kinds = set() if pieces else set(PLAIN_PRIORS).intersection(*all_kinds)

    whole: dict[int, _Weights | Stepped] = {}  # by sample, where it need not be sparse
    for sample, shares in dense.items():
        first = shares[0]
        if len(shares) == 1 and ((first.is_whole_sample and first.chosen.all()) or first.is_factored):
            whole[sample] = first
            continue
        if len(shares) > 1 and all(len(each.part.calls) == 1 and each.chosen.all() for each in shares):
            steps = [(each.share, each.part.calls[0].attention) for each in shares]
            if (text := Stepped.of(steps, first.nodes, chosen)) is not None:
                whole[sample] = text
                continue
        for each in (each for each in shares if each.chosen.any()):
            pieces += each.as_sparse(each.weights)
            prior_pieces += each.as_sparse(each.prior)

    def joined(count: int, rows: list[SparseRows], *, of_prior: bool) -> list[Matrix]:
        names = ["sparse"] * (len(bounds) - 1)
        for sample, own in whole.items():
            names[sample] = own.encoding(of_prior=of_prior)
        rest = join_pieces(in_row_order(rows), int(bounds[-1]), count) if "sparse" in names else []
        if not whole:
            return rest
        if of_prior:
            return by_sample(
                bounds, count, lambda head, sample: whole[sample].prior_matrix(head), names, rest
            )
        dtype = common_type(each.weight_type for each in whole.values() if not each.is_factored)
        return by_sample(
            bounds, count, lambda head, sample: whole[sample].matrix(head), names, rest, None, dtype
        )

    matrices = joined(heads, pieces, of_prior=False)
    if stated := [own for _, part in parts if (own := part.calls[0].attention.stated_prior)]:
        return matrices, widest_prior(stated)
    is_assumed = any(call.attention.is_prior_assumed for _, part in parts for call in part.calls)
    if kinds:
        return matrices, Prior(max(kinds), assumed=is_assumed)  # of the two, "uniform"
    is_shared = all(len(part.calls) == 1 and has_one_prior(part.calls[0].attention) for _, part in parts)
    stored = joined(1 if is_shared else heads, prior_pieces, of_prior=True)
    return matrices, Prior("stored", heads=stored, assumed=is_assumed)

"""Where attention goes among nodes that have an order, such as tokens, or a place, such as patches."""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from attngraph_store.support.errors import UndefinedError

from .. import lazy_pandas as pd
from ..core.blocks import reciprocal, row_of_each_entry
from ..core.graph import Graph
from ..core.stripes import Stripe, Tally, row_tally
from ..core.tallies import Tallied
from ..core.undefined import require
from .by_row import ByRow, ShareExtremes, distance_extremes
from .column import Column
from .cross import require_same_nodes

NO_ROLE = "none"
# The first that holds names a head: its share, and the least that this must be. A repeated token is only
# sometimes a cue, and those heads rest on the first token when it is not, so less is asked of them.
_ROLES = {
    "previous token": ("previous_share", 0.5),
    "induction": ("induction_share", 0.25),
    "duplicate token": ("duplicate_share", 0.25),
    "first token": ("first_share", 0.5),
}
TIMES_THE_PRIOR = 2
_LUCK = 0.05  # the most that noise may have a chance of reaching a share
_NEARBY = 0.5  # of the prior's distance
LEAST_SHARES = {role: least for role, (_, least) in _ROLES.items()}
ROLE_MEASURES = {role: name for role, (name, _) in _ROLES.items()} | {"nearby patches": "patch_distance"}


def _sums(stripe: Stripe, factor: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each row's sum of its weights times `factor(queries, keys)`, whose arguments broadcast."""
    block, queries = stripe.weights, stripe.queries.astype(np.int32)
    if isinstance(block, np.ndarray):
        keys = np.arange(stripe.keys.start, stripe.keys.stop, dtype=np.int32)
        return np.vecdot(block, factor(queries[:, None], keys[None]).astype(block.dtype))
    owners = row_of_each_entry(block)
    return np.bincount(owners, block.data * factor(queries[owners], block.indices), len(queries))


def has_order(has_input_graph: bool, is_causal: bool, attributes: Container[str]) -> bool:
    """The numbers of a graph's nodes mean nothing, but a text keeps its order when it is given a parse."""
    return not has_input_graph or is_causal or "token_id" in attributes


def _require_order(graph: Graph) -> None:
    require_same_nodes(graph)
    if not has_order(graph.has_input_graph, graph.origin.is_causal, graph.node_data):
        raise UndefinedError("the nodes of a graph have no order")
    if graph.origin.nodes is not None:
        raise UndefinedError("nodes were removed from the order")


def _place_terms(graph: Graph, key_of: Callable[[np.ndarray], np.ndarray]) -> Tally:
    _require_order(graph)

    def of_stripe(stripe: Stripe) -> list[np.ndarray]:
        counts = (stripe.queries > 0) & (stripe.row_sums > 0)
        return [stripe.at(key_of(stripe.queries)) * reciprocal(stripe.row_sums) * counts, counts]

    return row_tally(of_stripe)


_first_terms = Tallied(_place_terms, (np.zeros_like,))
_previous_terms = Tallied(_place_terms, (lambda queries: queries - 1,))


def token_codes(node_data: Mapping[str, np.ndarray], size: int) -> np.ndarray:
    """A number for each node, which is equal for equal tokens."""
    tokens = node_data.get("token_id", node_data.get("name"))
    if tokens is None:
        raise UndefinedError("the tokens are not known")
    codes = pd.factorize(tokens.ravel())[0].reshape(tokens.shape)
    # A node without a token, such as a patch among words, or a register, repeats no other.
    is_token = node_data.get("token_role", "") != "register"
    if "token_id" in node_data:
        is_token &= tokens >= 0
    return np.where(is_token, codes, -1 - np.arange(size)).astype(np.int32)


def _came_before(tokens: np.ndarray) -> np.ndarray:
    order, repeats = np.argsort(tokens, kind="stable"), np.zeros(tokens.shape, bool)
    is_as_last = np.diff(np.take_along_axis(tokens, order, axis=-1)) == 0
    np.put_along_axis(repeats, order[..., 1:], is_as_last, axis=-1)
    return repeats


@Tallied
def _repeat_terms(graph: Graph) -> Tally:
    """For each row: its share on its token's earlier places, that just after them, and whether it counts."""
    _require_order(graph)
    tokens = token_codes(graph.node_data, graph.size)
    repeats = _came_before(tokens)

    def is_earlier(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return (tokens[..., keys] == tokens[..., queries]) & ((keys >= 0) & (keys < queries))

    def of_stripe(stripe: Stripe) -> list[np.ndarray]:
        scale = reciprocal(stripe.row_sums)
        on_them = _sums(stripe, is_earlier)
        after_them = _sums(stripe, lambda queries, keys: is_earlier(queries, keys - 1))
        return [on_them * scale, after_them * scale, repeats[..., stripe.rows] & (scale > 0)]

    return row_tally(of_stripe)


@Tallied
def _distance_terms(graph: Graph) -> Tally:
    if not {"patch_row", "patch_column"} <= set(graph.node_data):
        raise UndefinedError("the nodes are no patches on a grid")
    down, across = graph.node_data["patch_row"], graph.node_data["patch_column"]

    def are_patches(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return (down[..., queries] >= 0) & (down[..., keys] >= 0)

    def distance(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        squares = [(place[..., queries] - place[..., keys]).astype(float) ** 2 for place in (down, across)]
        return np.sqrt(sum(squares)) * are_patches(queries, keys)

    def of_stripe(stripe: Stripe) -> list[np.ndarray]:
        on_patches = _sums(stripe, are_patches)
        return [_sums(stripe, distance) * reciprocal(on_patches), on_patches > 0]

    return row_tally(of_stripe)


_NO_LATER_QUERY, _NO_REPEAT = "no query but the first attends", "no token comes twice"
_MEASURES = {
    "first_share": ByRow(_first_terms, _NO_LATER_QUERY),
    "previous_share": ByRow(_previous_terms, _NO_LATER_QUERY),
    "duplicate_share": ByRow(
        _repeat_terms, _NO_REPEAT, lambda totals: totals[0] / totals[2], ShareExtremes(0, 2)
    ),
    "induction_share": ByRow(
        _repeat_terms, _NO_REPEAT, lambda totals: totals[1] / totals[2], ShareExtremes(1, 2)
    ),
    "patch_distance": ByRow(_distance_terms, "no patch attends to a patch", extremes=distance_extremes),
}


def _role_of_values(values: Mapping[str, Any], is_clear: Callable[[str], Any]) -> Any:
    """From the other columns and their priors, of which any may be absent, None or NaN.

    `is_clear` says of a role whether its share is more than luck.
    """
    holds = {}
    for role, (name, least) in _ROLES.items():
        share, prior = _beside_prior(values, name)
        holds[role] = (share >= least) & (share >= TIMES_THE_PRIOR * prior) & is_clear(role)
    distance, prior = _beside_prior(values, "patch_distance")
    holds["nearby patches"] = (distance <= _NEARBY * prior) & (prior > 0)
    return np.select(np.broadcast_arrays(*holds.values()), list(holds), NO_ROLE)


def _beside_prior(values: Mapping[str, Any], name: str) -> tuple[np.ndarray, np.ndarray]:
    return np.array(values.get(name), float), np.array(values.get(f"{name}_prior"), float)


def _role_of_means(means: Mapping[str, Any], of_samples: Container[str]) -> str | None:
    def is_clear(role: str) -> bool:
        """In some sample alone, or by the interval over all."""
        name = ROLE_MEASURES[role]
        low = means.get(f"{name}_low")
        return role in of_samples or (low is not None and low > means[f"{name}_prior"])

    return None if means.get("first_share") is None else str(_role_of_values(means, is_clear))


def _role(graph: Graph) -> np.ndarray:
    _require_order(graph)
    values, rows = {}, {}
    for name, measure in _MEASURES.items():
        with suppress(UndefinedError), np.errstate(all="ignore"):
            totals, of_prior = (measure.terms(subject).sum(axis=-1) for subject in (graph, graph.prior))
            values[name], values[f"{name}_prior"] = measure.combine(totals), measure.combine(of_prior)
            rows[name] = totals[-1]
    require(np.isfinite(values["first_share"]), _NO_LATER_QUERY)

    def is_clear(role: str) -> np.ndarray:
        """By Hoeffding's bound on the chance that so many rows reach this mean, however sharp they are."""
        share, prior = np.clip(_beside_prior(values, ROLE_MEASURES[role]), 0, 1)
        divergence = special.rel_entr(share, prior) + special.rel_entr(1 - share, 1 - prior)
        return np.exp(-rows.get(ROLE_MEASURES[role], 0) * divergence) <= _LUCK

    return _role_of_values(values, is_clear)


_MEANINGS = {
    "first_share": "share of attention to the first token",
    "previous_share": "share of attention to the token just before",
    "duplicate_share": "share that a repeated token gives its earlier places",
    "induction_share": "share that it gives the places just after those",
    "patch_distance": "mean distance attended, in patches",
}
_TALLIES = _first_terms, _previous_terms, _repeat_terms, _distance_terms
COLUMNS = [
    *(
        Column(name, meaning, _MEASURES[name], tallies=_TALLIES, bundles=True)
        for name, meaning in _MEANINGS.items()
    ),
    Column(
        "role",
        "what those shares make of it, such as induction",
        _role,
        kind=str,
        baseline=False,
        shown="if defined",
        identifies=True,
        of_means=_role_of_means,
        of_row_sums=True,
        tallies=_TALLIES,
        bundles=True,
    ),
]

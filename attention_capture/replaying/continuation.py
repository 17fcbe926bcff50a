"""The nodes of calls that continue each other, as those of `generate()` do through a key-value cache."""

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import AttngraphError

from ..recording.passes import Inputs
from ..sites import Lines, Pairs
from ..tracing.spaces import is_node
from .choices import places_in_samples

FILLED_BEFORE = (
    "attention cannot be changed in a call whose key-value cache was filled outside the with block, or "
    "before another text: run the prompt inside the block too"
)
_OTHER_LINES = (
    "attention can be changed during generation only while each sample is one line of the batch, "
    "which beam search in an encoder-decoder model breaks"
)


class Continuation:
    """Each line of the batch is a sample, and a new token follows the last one that it attends to.

    `graph` holds the tokens so far, numbered as one pass over the whole text would have them. `opening` is
    true for the real positions of the first attention call that is still to come.
    """

    graph: InputGraph

    def __init__(self, samples: int, opening: np.ndarray | None = None) -> None:
        self._opening, self._tokens = opening, [list[int]() for _ in range(samples)]
        self._ids, self._samples, self._places = np.empty((3, 0), np.int64)

    @classmethod
    def after(cls, graph: InputGraph, ids: np.ndarray) -> "Continuation":
        """It goes on from a pass whose nodes had these ids."""
        continued, samples = cls(graph.samples), np.repeat(np.arange(graph.samples), graph.sample_sizes)
        continued._add(ids, samples, places_in_samples(graph), graph.node_data["token_id"])
        return continued

    def numbers(self, ids: np.ndarray) -> np.ndarray:
        """From ids to the nodes of `graph`. Padding is -1."""
        places, samples = self._of(ids, self._places), self._of(ids, self._samples)
        return np.where(places < 0, -1, self.graph.sample_starts[samples] + places)

    def meet(self, nodes: Lines | Pairs, inputs: Inputs, mask: np.ndarray | None, has_past: bool) -> None:
        """Take in the queries of an attention call, if they are new.

        `mask` is the call's padding mask, which ends in them. It `has_past` if its cache is not empty.
        """
        queries = nodes.queries
        if np.isin(queries, self._ids).any():
            return
        if not isinstance(nodes, Lines) or len(queries) != len(self._tokens):
            raise AttngraphError(_OTHER_LINES)
        mask = mask if self._opening is None else self._opening
        is_real = is_node(queries) & (True if mask is None else mask[:, -queries.shape[1] :])
        last = self._of(nodes.keys, self._places).max(axis=1)
        if has_past and (last < 0).any():
            raise AttngraphError(FILLED_BEFORE)
        # A decoder's first token sees no earlier one, and follows the encoder's.
        firsts = np.where(last < 0, [len(tokens) for tokens in self._tokens], last + 1)
        places = firsts[:, None] + is_real.cumsum(axis=1) - 1
        tokens = dict[int, int]()
        for ids, values in reversed(inputs.tokens):  # so the outermost module has the last word
            tokens.update(zip(ids.tolist(), values.tolist(), strict=True))
        ids, self._opening = queries[is_real], None
        self._add(
            ids, is_real.nonzero()[0], places[is_real], np.array([tokens.get(i, -1) for i in ids.tolist()])
        )

    def _add(self, ids: np.ndarray, samples: np.ndarray, places: np.ndarray, tokens: np.ndarray) -> None:
        for sample, place, token in zip(samples.tolist(), places.tolist(), tokens.tolist(), strict=True):
            self._tokens[sample][place:] = [token]  # any later ones were cut from the cache
        table = np.hstack([[self._ids, self._samples, self._places], [ids, samples, places]])
        self._ids, self._samples, self._places = table[:, table[0].argsort()]
        offsets = np.cumsum([0, *map(len, self._tokens)])
        node_data = {"token_id": np.concatenate(self._tokens)}
        self.graph = InputGraph(int(offsets[-1]), node_data=node_data, offsets=offsets)

    def _of(self, ids: np.ndarray, column: np.ndarray) -> np.ndarray:
        """A column's value for each id, and -1 for one that is not known."""
        found = self._ids.searchsorted(ids)
        return np.where(np.append(self._ids, -1)[found] == ids, np.append(column, -1)[found], -1)

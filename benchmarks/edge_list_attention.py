"""SAT with attention as message passing over each graph's complete edge list, which is its authors' way."""

import numpy as np
import torch
from torch_geometric.nn import PNAConv
from torch_geometric.utils import scatter, softmax

from attention_capture.builtin.models.dropout import dropout
from attention_capture.builtin.models.extractors import Extractor
from attention_capture.builtin.models.many_graphs import ManyGraphModel
from attention_capture.builtin.models.pna import Pna
from attention_capture.builtin.models.scopes import Scope


class EdgeListScope(Scope):
    def __init__(self, graph, device):
        super().__init__(graph, slice(None), device)
        sizes = np.diff(graph.offsets)
        keys_a_query = np.repeat(sizes, sizes)
        queries = np.repeat(np.arange(graph.size), keys_a_query)
        shifts = np.repeat(graph.offsets[:-1], sizes) - (np.cumsum(keys_a_query) - keys_a_query)
        self.queries, self.keys = (
            torch.tensor(queries),
            torch.tensor(np.arange(len(queries)) + shifts[queries]),
        )

    def attend(self, queries, projection, rate):
        logits = (queries.index_select(0, self.queries) * projection.keys.index_select(0, self.keys)).sum(2)
        weights = dropout(softmax(logits, self.queries, num_nodes=len(queries)), rate)
        messages = weights[..., None] * projection.values.index_select(0, self.keys)
        return scatter(messages, self.queries, dim_size=len(queries))


class EdgeListModel(ManyGraphModel):
    def scope(self, batch):
        return EdgeListScope(batch.graph, self.device)


class StockExtractor(Extractor):
    def project_joined(self, parts):
        return self.project(self.norm(torch.cat(parts, dim=1)))


class StockModel(EdgeListModel):
    """With PyG's `PNAConv` on a state for every edge, and torch's own batch norm."""

    def __init__(self, config, data, device):
        super().__init__(config, data, device)
        stock = {Pna: PNAConv, Extractor: StockExtractor}
        for part in self.modules():
            part.__class__ = stock.get(type(part), type(part))

    def _edge_states(self, batch):
        return None if self.embed_edges is None else self.embed_edges(batch.edge_features), None

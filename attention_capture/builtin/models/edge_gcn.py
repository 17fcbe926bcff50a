"""The GCN with edge features that OGB's baselines and SAT use on ogbg-ppa and ogbg-code2."""

import torch
from torch import Tensor, nn


class EdgeGcn(nn.Module):
    """A GCN layer that adds edge features to its messages.

    With h = Wx and d = 1 + degree: relu(h_i + root) / d_i + the sum of relu(h_j + We_ij) / sqrt(d_i d_j).
    Message m carries `edge_attr[edge_rows[m]]`.
    """

    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__()
        self.linear, self.encode_edges = nn.Linear(width, width), nn.Linear(edge_width, width)
        self.root = nn.Parameter(torch.randn(width))

    def forward(self, states: Tensor, edge_index: Tensor, edge_attr: Tensor, edge_rows: Tensor) -> Tensor:
        neighbors, receivers = edge_index
        states, edges = self.linear(states), self.encode_edges(edge_attr).index_select(0, edge_rows)
        degrees = 1 + torch.bincount(receivers, minlength=len(states))[:, None].to(states.dtype)
        weights = (degrees[neighbors] * degrees[receivers]).rsqrt()
        messages = (states.index_select(0, neighbors).add_(edges)).relu_() * weights
        return ((states + self.root).relu_() / degrees).index_add_(0, receivers, messages)

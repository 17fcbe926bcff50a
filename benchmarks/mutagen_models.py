"""The small models of Mutagenicity that `mutagens.py` explains. Each is trained once and kept in a folder."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, GPSConv, global_mean_pool

from .measuring import attngraph

SEEDS = range(3)
SAT_EPOCHS, GPS_EPOCHS = 30, 15
ELEMENTS = 14


class Gps(nn.Module):
    """Two layers of four heads, each beside a GIN convolution."""

    def __init__(self, width=32):
        super().__init__()
        self.embed, self.predict = nn.Linear(ELEMENTS, width), nn.Linear(width, 2)
        self.layers = nn.ModuleList(GPSConv(width, _gin(width), heads=4) for _ in range(2))

    def forward(self, x, edge_index, batch=None):
        states = self.embed(x)
        for layer in self.layers:
            states = layer(states, edge_index, batch)
        return self.predict(global_mean_pool(states, batch))


def _gin(width):
    return GINConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))


def molecules(data, samples):
    """As PyG's graphs, with one-hot elements and each atom's `motif`."""
    graphs = []
    for sample in samples:
        atoms, graph = slice(*data.offsets[sample : sample + 2]), data.graph.sample(sample)
        x = F.one_hot(torch.as_tensor(data.features[atoms, 0]), ELEMENTS).float()
        edges, motif = torch.tensor(graph.edges).long(), torch.tensor(graph.node_data["motif"])
        graphs.append(Data(x, edges, y=int(data.targets[sample]), motif=motif))
    return graphs


def sat_run(folder, seed):
    """The published model for fewer epochs. The file holds the test molecules."""
    path = folder / "sat" / f"mutagenicity-sat-2L8H-seed{seed}.h5"
    if not path.exists():
        options = "--variant", "sat", "--epochs", SAT_EPOCHS, "--seeds", seed + 1
        attngraph("capture", "mutagenicity", *options, "-o", path.parent)
    return path


def gps(folder, data, seed):
    """The model of the epoch with the best validation accuracy, on the split that SAT has for this seed."""
    torch.manual_seed(seed)
    model, path = Gps(), folder / f"gps-seed{seed}.pt"
    if not path.exists():
        torch.save(_trained(model, data, data.split(seed)), path)
    model.load_state_dict(torch.load(path))
    return model.eval()


def _trained(model, data, split):
    train, val = (molecules(data, (split == part).nonzero()[0]) for part in ("train", "val"))
    optimizer, best, weights = torch.optim.AdamW(model.parameters(), 3e-3), -1, None
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, GPS_EPOCHS)
    for _ in range(GPS_EPOCHS):
        model.train()
        for batch in DataLoader(train, 32, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
            optimizer.step()
        schedule.step()
        if (score := accuracy(model.eval(), val)) > best:
            best, weights = score, {name: value.clone() for name, value in model.state_dict().items()}
    return weights


@torch.no_grad()
def accuracy(model, graphs):
    batches = DataLoader(graphs, 32)
    right = sum((model(b.x, b.edge_index, b.batch).argmax(1) == b.y).sum().item() for b in batches)
    return right / len(graphs)

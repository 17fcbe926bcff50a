"""Which atoms make a mutagen? Effects beside four other answers, on SAT and on a GPS."""

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer

import attention_capture
import netsci
from attention_capture.builtin.batches import Batcher

from . import mutagen_models as models
from .measuring import show

MUTAGEN, MOLECULES, REMOVED = 0, 40, 0.2  # the class, how many are explained, and the share of their atoms
GRADIENTS, DRAWS = 32, 10


class Masked(nn.Module):
    """A model on some molecules. It takes a factor for each atom's features, and gives the logits."""

    def __init__(self, logits):
        super().__init__()
        self._logits = logits

    def forward(self, mask, edge_index=None):
        return self._logits(mask)


def run(folder):
    data = attention_capture.load_dataset("mutagenicity")
    report([measure(folder, data, name, seed) for name in ("SAT", "GPS") for seed in models.SEEDS])


def measure(folder, data, name, seed):
    """A row for each method, and one about the model."""
    saved, model, masked, about = {"SAT": _sat, "GPS": _gps}[name](folder, data, seed)
    chosen, rng = _chosen(saved), np.random.default_rng(seed)
    molecules = saved.sample_data["index"][chosen]
    together, motifs = masked(molecules), [each.motif.numpy() for each in models.molecules(data, molecules)]
    ends = np.cumsum([len(motif) for motif in motifs])
    scores, share = _by_attention(saved, model, chosen)
    for method, function in (
        ("GNNExplainer", _gnn_explainer),
        ("integrated gradients", _integrated_gradients),
    ):
        scores[method] = np.split(function(together, ends[-1]), ends[:-1])
    scores["the atom is N or O"] = [_is_n_or_o(data, each, rng) for each in molecules]
    draws = [("chance", [rng.random(len(motif)) for motif in motifs]) for _ in range(DRAWS)]
    rows = [
        {"model": name, "method": method, "seed": seed, **_judged(found, motifs, together)}
        for method, found in [*scores.items(), *draws]
    ]
    return rows, [name, seed, *about, len(chosen), f"{share:.2f}"]


def report(measured):
    rows = [row for own, _ in measured for row in own]
    by_seed = pd.DataFrame(rows).groupby(["model", "method", "seed"], sort=False).mean()
    table = [
        [*names, *(f"{own[column].mean():.2f} ± {own[column].std():.2f}" for column in own)]
        for names, own in by_seed.groupby(["model", "method"], sort=False)
    ]
    show("Mutagens: mean and standard deviation over seeds", ["model", "method", *by_seed], table)
    headings = ["model", "seed", "weights", "test accuracy", "molecules", "attention's share"]
    show("The models", headings, [about for _, about in measured])


def _sat(folder, data, seed):
    path = models.sat_run(folder, seed)
    saved, rebuilt = netsci.load(path), attention_capture.rebuild(path)
    model = rebuilt.module
    batcher = Batcher(data, model.config, torch.device("cpu"))

    def masked(molecules):
        batch = batcher.take(np.array(molecules))

        def logits(mask):
            factors = mask.new_ones(len(batch.nodes), 1).index_put((torch.tensor(batch.nodes >= 0),), mask)
            with model.embed.register_forward_hook(lambda _, __, embedded: embedded * factors):
                return model(batch)

        return Masked(logits)

    return saved, rebuilt, masked, _about(model, saved.provenance["scores"]["test_accuracy"])


def _gps(folder, data, seed):
    """Only the test molecules that could be chosen are recorded."""
    model, tested = (
        models.gps(folder, data, seed).requires_grad_(False),
        np.flatnonzero(data.split(seed) == "test"),
    )
    graphs = models.molecules(data, tested)
    kept = [place for place, each in enumerate(graphs) if each.y == MUTAGEN and each.motif.any()]
    batch = Batch.from_data_list([graphs[place] for place in kept])
    with attention_capture.record(model) as recording:
        predictions = model(batch.x, batch.edge_index, batch.batch).argmax(1)
    known = {"index": tested[kept], "target": batch.y, "prediction": predictions}
    path = recording.save(
        folder / f"gps-seed{seed}.h5", node_data={"motif": batch.motif}, sample_data=known, overwrite=True
    )

    def masked(molecules):
        some = Batch.from_data_list(models.molecules(data, molecules))
        return Masked(lambda mask: model(some.x * mask, some.edge_index, some.batch))

    replay = recording.replay(logits=lambda output: output)
    return netsci.load(path), replay, masked, _about(model, models.accuracy(model, graphs))


def _about(model, accuracy):
    return sum(weight.numel() for weight in model.parameters()), f"{accuracy:.3f}"


def _chosen(saved):
    """The first test mutagens that have an NO2 or NH2 group, and that the model knows for mutagens."""
    known, nodes = saved.sample_data, saved.input_graph
    has_motif = np.logical_or.reduceat(nodes.node_data["motif"], nodes.sample_starts)
    return np.flatnonzero(has_motif & (known["target"] == MUTAGEN) & (known["prediction"] == MUTAGEN))[
        :MOLECULES
    ]


def _by_attention(saved, model, chosen):
    """A score for each atom, and the share of the lead that attention's edges account for."""
    last = [netsci.readout_attention(saved.graph(layer=saved.layers - 1, sample=each)) for each in chosen]
    scores = {"last-layer attention": [row[~np.isnan(row)] for row in last]}
    for closed in ("mean", "zero"):
        found = netsci.explain(saved, model, target=MUTAGEN, closed=closed, checks=0, overwrite=True)
        nodes = found.nodes.groupby("sample")["as_key"]
        effects = [nodes.get_group(s).to_numpy()[~np.isnan(row)] for s, row in zip(chosen, last, strict=True)]
        scores = {f"effects, closed to {closed}": effects} | scores
    own = found.scores.iloc[chosen]
    return scores, 1 - own["closed"].sum() / own["score"].sum()


def _gnn_explainer(masked, atoms):
    """PyG's defaults, on one batch. It has no mask on edges, since SAT's messages do not pass through PyG."""
    torch.manual_seed(0)
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explain = Explainer(masked, GNNExplainer(), "model", config, node_mask_type="object")
    return explain(torch.ones(atoms, 1), torch.empty(2, 0, dtype=torch.long)).node_mask[:, 0].numpy()


def _integrated_gradients(masked, atoms):
    """Of the class's lead, from features of zero."""
    total = 0
    for step in range(GRADIENTS):
        mask = torch.full((atoms, 1), (step + 0.5) / GRADIENTS, requires_grad=True)
        logits = masked(mask)
        total += torch.autograd.grad((logits[:, MUTAGEN] - logits[:, 1 - MUTAGEN]).sum(), mask)[0]
    return total[:, 0].numpy() / GRADIENTS


def _is_n_or_o(data, molecule, rng):
    """Ties are broken at random."""
    elements = data.graph.sample(molecule).names
    return np.isin(elements, ["N", "O"]) + rng.random(len(elements)) / 2


@torch.no_grad()
def _judged(scores, motifs, masked):
    """Fidelity is as in PyG: the share of predictions that flip without the top atoms, and with only them."""
    margins = [own[motif, None] - own[~motif] for own, motif in zip(scores, motifs, strict=True)]
    auroc = np.mean([(1 + np.sign(each)).mean() / 2 for each in margins])
    is_top = np.concatenate([np.argsort(-own).argsort() < np.ceil(REMOVED * len(own)) for own in scores])
    top = torch.tensor(is_top[:, None], dtype=torch.float32)
    without, alone = ((masked(mask).argmax(1) != MUTAGEN).float().mean().item() for mask in (1 - top, top))
    return {"motif AUROC": auroc, "fidelity+": without, "fidelity-": alone}

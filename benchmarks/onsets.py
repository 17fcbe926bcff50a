"""The model of docs/tutorials/training.md over more seeds: its dates against its loss, and two controls."""

import re
import warnings
from pathlib import Path

import numpy as np
import torch

import netsci
from attention_capture import Tracker
from netsci.layers.onsets import DATES

from .measuring import show

SEEDS, STEPS, EVERY = 8, 500, 25
TUTORIAL, TOY = Path(__file__).parents[1] / "docs/tutorials/training.md", {}
exec(re.search(r"# toy.py\n(.*?)```", TUTORIAL.read_text(), re.S)[1], TOY)


def trained(folder, seed, batch=TOY["sequences"], rate=0.01):
    """Its onsets, and its loss at every step."""
    torch.manual_seed(seed)
    model, losses = TOY["Toy"](), []
    optimizer = torch.optim.Adam(model.parameters(), rate)
    track = Tracker(model, lambda: model(**TOY["probe"]), folder, seed=seed)
    for step in range(STEPS + 1):
        loss = model(batch(32))["loss"]
        losses.append(loss.item())
        if step % EVERY == 0:
            track(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return netsci.onsets(folder), np.array(losses)


def run(folder):
    warnings.filterwarnings("ignore", "nodes are named by token id")
    rows = []
    for seed in range(SEEDS):
        table, losses = trained(folder / f"onsets-{seed}", seed)
        guessing, last = np.log(32), losses[-50:].mean()
        fallen = (guessing - np.convolve(losses, np.ones(9) / 9, "same")[:-4]) / (guessing - last)
        marks = [np.flatnonzero(fallen < share).max() + 1 for share in (0.1, 0.5, 0.9)]
        dates = table[table["finding"] == "induction"][list(DATES[:4])].min()
        rows.append([seed, *marks, *dates])
    show("Steps", ["seed", "loss 10% down", "50%", "90%", *DATES[:4]], rows)
    controls = {
        "no repeats": {"batch": lambda count: torch.randint(32, (count, 24))},
        "a learning rate of 1e-5": {"rate": 1e-5},
    }
    rows = []
    for number, (name, options) in enumerate(controls.items()):
        for seed in range(3):
            table = trained(folder / f"onsets-control{number}-{seed}", seed, **options)[0]
            rows.append(
                [name, seed, ", ".join(table.dropna(subset=list(DATES), how="all")["finding"]) or "nothing"]
            )
    show("Controls", ["trained with", "seed", "dated"], rows)

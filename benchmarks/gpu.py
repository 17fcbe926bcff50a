"""Training and recording on a GPU. Data and weights are random, so nothing is downloaded."""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch
import transformers

from attention_capture import Config, planted_graph, record
from attention_capture.builtin.training.one_graph import train
from attention_capture.devices import require_device

from .measuring import show
from .recording import WORK
from .stock_model import train_stock


def training(device, nodes=2700, epochs=99):
    """By default, on a graph of Cora's size."""
    dataset, rows = planted_graph(nodes), []
    for variant in ("sl", "dlb", "dl"):
        config = Config(variant=variant, layers=2, heads=2, epochs=epochs)
        seconds = []
        for trainer in (train_stock, train):
            trainer(replace(config, epochs=1), dataset, device)  # the encoding, and the GPU's first calls
            seconds.append(_seconds(partial(trainer, config, dataset, device), device))
        stock, ours = seconds
        rows.append([f"{variant.upper()} 2L2H", f"{stock:.2f} s", f"{ours:.2f} s", f"{stock / ours:.1f}x"])
    show(
        f"Training on {device}, {nodes} nodes, {epochs} epochs",
        ["run", "stock", "attngraph", "speed-up"],
        rows,
    )


def recording(device, folder, work=WORK, rounds=5, **shape):
    """By default, of a model of distilgpt2's shape."""
    model, rows = transformers.GPT2Model(transformers.GPT2Config(**{"n_layer": 6} | shape)).eval(), []

    def plain(texts):
        for ids in texts:
            model(ids[None])

    def recorded(texts):
        with record(model) as found:
            plain(texts)
        found.save(folder / "recorded.h5", node_names=texts.tolist(), overwrite=True)

    for dtype, (name, size) in product((torch.float32, torch.bfloat16), work.items()):
        model.to(device, dtype)
        texts = torch.randint(model.config.vocab_size, size, generator=torch.Generator().manual_seed(0)).to(
            device
        )
        with torch.no_grad():
            recorded(texts)
            alone, both = (
                statistics.median(_seconds(partial(each, texts), device) for _ in range(rounds))
                for each in (plain, recorded)
            )
        rows.append([name, dtype, f"{alone:.3f} s", f"{both:.3f} s", f"{both / alone:.1f}"])
    show(
        f"Recording on {device}, median of {rounds}",
        ["input", "type", "forward", "record and save", "passes"],
        rows,
    )


def _seconds(work, device):
    torch.zeros(1, device=device).item()  # waits for all that the GPU was asked to do
    start = time.perf_counter()
    work()
    torch.zeros(1, device=device).item()
    return time.perf_counter() - start


if __name__ == "__main__":
    require_device(sys.argv[1])
    training(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        recording(sys.argv[1], Path(scratch))

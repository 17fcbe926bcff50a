"""SAT on molecules: an epoch against the authors' way, preprocessing, and a report on all."""

import json
import sys
import time

from .measuring import attngraph, measure, show

# The stock k-subgraph model takes minutes an epoch, so it is timed on every tenth graph.
_CASES = (("mutagenicity", "subtree", 1), ("zinc", "subtree", 1), ("zinc", "subgraph", 10))
_TURNS = 4


def run(folder):
    epochs(folder)
    options = ("--variant", "sat", "--epochs", 2, "--split", "all", "--overwrite")
    attngraph("capture", "mutagenicity", *options, "-o", folder / "molecules")
    show(
        "Many graphs",
        ["run", "report"],
        [["all 4337 of Mutagenicity", attngraph("report", folder / "molecules")]],
    )


def epochs(_):
    rows = []
    for name, extractor, every in _CASES:
        times = json.loads(measure(__name__, name, extractor, every).output)
        speed = f"{times['stock'] / times['ours']:.1f}x"
        seconds = [f"{value:.1f} s" for value in times.values()]
        rows.append([name, extractor, f"1/{every}" if every > 1 else "all", *seconds, speed])
    headings = ["RWPE, all graphs", "subgraphs, all graphs", "epoch, stock", "epoch, ours", "speed-up"]
    show("SAT by each dataset's recipe", ["dataset", "extractor", "graphs", *headings], rows)


def time_steps(name, extractor, every):
    import numpy as np
    import torch

    from attention_capture import grid, load_dataset
    from attention_capture.builtin.batches import Batcher
    from attention_capture.builtin.models.many_graphs import ManyGraphModel
    from attention_capture.builtin.models.structure import Structure
    from attention_capture.builtin.training.many_graphs import SetTrainer

    from .edge_list_attention import StockModel

    def seconds(work, *arguments):
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    def extract_subgraphs():
        batcher = Batcher(data, config, cpu)
        for samples in np.array_split(np.arange(data.samples), data.samples // config.batch_size):
            _ = Structure(batcher.take(samples).graph, config.k, cpu).subgraphs

    data, cpu = load_dataset(name), torch.device("cpu")
    [config] = grid(["sat"], recipe=data.recipe, extractor=extractor)
    times = {
        "rwpe": seconds(data.positions, "rwpe", config.position_width),
        "subgraphs": seconds(extract_subgraphs),
    }
    models = {"stock": StockModel, "ours": ManyGraphModel}
    trainers = {side: SetTrainer(model(config, data, cpu), data) for side, model in models.items()}
    parts = trainers["ours"].parts
    for side, trainer in trainers.items():
        trainer.model(trainer.batcher.take(np.arange(9))).sum().backward()  # torch's lazy imports
        times[side] = 0
    for turn in range(_TURNS):  # the sides take turns, so that a slow spell of the machine falls on both
        for side, trainer in trainers.items():
            trainer.parts = {part: samples[::every][turn::_TURNS] for part, samples in parts.items()}
            times[side] += seconds(trainer.run_epoch, 1)
    return times


if __name__ == "__main__":
    print(json.dumps(time_steps(sys.argv[1], sys.argv[2], int(sys.argv[3]))))

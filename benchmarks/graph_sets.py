"""SAT on molecules: an epoch against the authors' way of attending, preprocessing, and a report on all."""

import json
import sys
import time

from .measuring import attngraph, measure, show


def run(folder):
    rows = []
    for name in ("mutagenicity", "zinc"):
        times = json.loads(measure(__name__, name).output)
        speed = f"{times['edge list'] / times['ours']:.1f}x"
        rows.append([name, *(f"{seconds:.1f} s" for seconds in times.values()), speed])
    headings = ["dataset", "RWPE, all graphs", "subgraphs, all graphs", "epoch, edge list", "epoch, ours"]
    show("SAT by each dataset's recipe", [*headings, "speed-up"], rows)
    options = ("--variant", "sat", "--epochs", 2, "--split", "all", "--overwrite")
    attngraph("capture", "mutagenicity", *options, "-o", folder / "molecules")
    show(
        "Many graphs",
        ["run", "report"],
        [["all 4337 of Mutagenicity", attngraph("report", folder / "molecules")]],
    )


def time_steps(name):
    import numpy as np
    import torch

    from attention_capture import grid, load_dataset
    from attention_capture.batches import Batcher
    from attention_capture.models.many_graphs import ManyGraphModel
    from attention_capture.models.structure import Structure
    from attention_capture.training.many_graphs import SetTrainer

    from .edge_list_attention import EdgeListModel

    def seconds(work, *arguments):
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    def extract_subgraphs():
        batcher = Batcher(data, config, cpu)
        for samples in np.array_split(np.arange(data.samples), data.samples // config.batch_size):
            _ = Structure(batcher.take(samples).graph, config.k, cpu).subgraphs

    data, cpu = load_dataset(name), torch.device("cpu")
    [config] = grid(["sat"], recipe=data.recipe)
    times = {
        "rwpe": seconds(data.positions, "rwpe", config.position_width),
        "subgraphs": seconds(extract_subgraphs),
    }
    for side, model in (("edge list", EdgeListModel), ("ours", ManyGraphModel)):
        trainer = SetTrainer(model(config, data, cpu), data)
        trainer.model(trainer.batcher.take(np.arange(9))).sum().backward()  # torch's lazy imports
        times[side] = seconds(trainer.run_epoch, 1)
    return times


if __name__ == "__main__":
    print(json.dumps(time_steps(sys.argv[1])))

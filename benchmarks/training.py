"""Whole trainings against the published recipe on stock `nn.MultiheadAttention`."""

import json
import sys
import time
from itertools import product

from .measuring import measure, show


def run(folder):
    rows = []
    for size, variant in product((1, 2), ("sl", "dlb", "dl")):
        stock, ours = (measure(__name__, side, "cora", variant, size) for side in ("stock", "ours"))
        (stock_time, stock_accuracy), (time_, accuracy) = json.loads(stock.output), json.loads(ours.output)
        rows.append(
            [
                f"Cora {variant.upper()} {size}L{size}H",
                f"{stock_time:.1f} s",
                f"{time_:.2f} s",
                f"{stock_time / time_:.1f}x",
                f"{stock_accuracy:.3f} / {accuracy:.3f}",
            ]
        )
        print(*rows[-1], file=sys.stderr)
    show("Training, 99 epochs", ["run", "stock", "attngraph", "speed-up", "accuracy, stock / ours"], rows)


def time_one(side, name, variant, size):
    """The data, the encoding and torch's lazy imports are ready on both sides before the clock starts."""
    from dataclasses import replace

    from attention_capture import Config, load_dataset, planted_graph
    from attention_capture.builtin.training.one_graph import train

    from .stock_model import train_stock

    def train_ours(config, dataset):
        return train(config, dataset).scores["test_accuracy_best_val"]

    trainer = train_stock if side == "stock" else train_ours
    config, dataset = Config(variant=variant, layers=size, heads=size), load_dataset(name)
    dataset.positions(*config.encoding)
    trainer(replace(config, epochs=1), planted_graph(20))
    start = time.perf_counter()
    accuracy = trainer(config, dataset)
    return time.perf_counter() - start, accuracy


if __name__ == "__main__":
    print(json.dumps(time_one(*sys.argv[1:4], int(sys.argv[4]))))

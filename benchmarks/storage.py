"""What long texts take on disk and in memory, against one such text."""

import sys
from pathlib import Path

from attngraph_store.support.resources import format_size

from .measuring import attngraph, measure, show
from .texts import MODEL, token_ids

TOKENS, COUNTS = 1000, (1, 2, 8)
WAYS = {"each": "a pass each", "padded": "one padded batch", "imported": "imported weights"}


def run(folder):
    rows = []
    for way, name in WAYS.items():
        for count in COUNTS:
            path = folder / f"{way}-{count}x{TOKENS}.h5"
            saving = measure("benchmarks.storage", path, way, count)
            report = attngraph("report", path, "--only", "self_loops", "--jobs", 1)
            size = path.stat().st_size
            if count == 1:
                one = size
            rows.append([name, count, format_size(size), f"{size / (count * one):.3f}", saving, report])
            path.unlink()
    headings = ["texts given as", "texts", "file", "over as many single texts", "record and save", "report"]
    show(f"Texts of {TOKENS:,} tokens on {MODEL}", headings, rows)


def save_texts(path, way, count):
    """In a padded batch, each text is a token shorter than the one before."""
    import torch
    import transformers

    from attention_capture import record

    kernel = "eager" if way == "imported" else "sdpa"
    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation=kernel).eval()
    ids = token_ids(count, TOKENS)
    with torch.no_grad():
        if way == "imported":
            return _import(path, model, ids)
        with record(model) as recording:
            if way == "padded":
                model(ids, attention_mask=torch.arange(TOKENS) < TOKENS - torch.arange(count)[:, None])
            else:
                for text in ids:
                    model(text[None])
    return recording.save(path)


def _import(path, model, ids):
    import h5py

    import netsci

    source, config = path.with_suffix(".hdf5"), model.config
    with h5py.File(source, "w") as file:
        shape = (len(ids), config.n_layer, config.n_head, TOKENS, TOKENS)
        weights = file.create_dataset("attention", shape, "f4")
        for number, text in enumerate(ids):
            for layer, heads in enumerate(model(text[None], output_attentions=True).attentions):
                weights[number, layer] = heads[0].numpy()
    netsci.import_attention(source, axes=["batch", "layer", "head"], mask="causal").save(path)
    source.unlink()


if __name__ == "__main__":
    save_texts(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))

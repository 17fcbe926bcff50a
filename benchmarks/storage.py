"""What long texts take on disk and in memory, against one such text."""

import sys
from contextlib import nullcontext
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
            plain = measure("benchmarks.storage", path, way, count, "plain")
            saving = measure("benchmarks.storage", path, way, count, "saved")
            report = attngraph("report", path, "--only", "self_loops", "--jobs", 1)
            size = path.stat().st_size
            if count == 1:
                one = size
            ratio = f"{size / (count * one):.3f}"
            rows.append([name, count, format_size(size), ratio, plain, saving, report])
            path.unlink()
    headings = ["texts given as", "texts", "file", "over as many single texts"]
    headings += ["the model alone", "record or import, and save", "report"]
    show(f"Texts of {TOKENS:,} tokens on {MODEL}", headings, rows)


def record_texts(path, way, count, *, is_saved):
    """In a padded batch, each text is a token shorter than the one before."""
    import torch
    import transformers

    from attention_capture import record

    model, ids = transformers.AutoModel.from_pretrained(MODEL).eval(), token_ids(count, TOKENS)
    with torch.no_grad(), record(model) if is_saved else nullcontext() as recording:
        if way == "padded":
            model(ids, attention_mask=torch.arange(TOKENS) < TOKENS - torch.arange(count)[:, None])
        else:
            for text in ids:
                model(text[None])
    if is_saved:
        recording.save(path)


def write_weights(source, count):
    import h5py
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager").eval()
    with torch.no_grad(), h5py.File(source, "w") as file:
        shape = (count, model.config.n_layer, model.config.n_head, TOKENS, TOKENS)
        weights = file.create_dataset("attention", shape, "f4")
        for number, text in enumerate(token_ids(count, TOKENS)):
            for layer, heads in enumerate(model(text[None], output_attentions=True).attentions):
                weights[number, layer] = heads[0].numpy()


def import_weights(source, path):
    import netsci

    netsci.import_attention(source, axes=["batch", "layer", "head"], mask="causal").save(path)
    source.unlink()


if __name__ == "__main__":
    path, way, count, is_saved = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4] == "saved"
    if way != "imported":
        record_texts(path, way, count, is_saved=is_saved)
    elif is_saved:
        import_weights(path.with_suffix(".hdf5"), path)
    else:
        write_weights(path.with_suffix(".hdf5"), count)

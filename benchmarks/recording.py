"""What `record` and `save` cost, in forward passes of the same model on the same input."""

import statistics
import time

from .measuring import show

MODEL = "distilbert/distilgpt2"
WORK = {"one text of 1,024 tokens": (1, 1024), "20 texts of 32 tokens, a pass each": (20, 32)}
ROUNDS = 7


def run(folder):
    import torch
    import transformers

    from attention_capture import record

    model, tokenizer = (
        each.from_pretrained(MODEL) for each in (transformers.AutoModel, transformers.AutoTokenizer)
    )

    def plain(texts):
        for ids in texts:
            model(ids[None])

    def recorded(texts):
        with record(model, tokenizer=tokenizer) as recording:
            plain(texts)
        recording.save(folder / "recorded.h5", overwrite=True)

    rows = []
    for name, shape in WORK.items():
        texts = torch.randint(len(tokenizer), shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            recorded(texts)  # torch's lazy imports
            rounds = [(_seconds(plain, texts), _seconds(recorded, texts)) for _ in range(ROUNDS)]
        alone, both = map(statistics.median, zip(*rounds, strict=True))
        rows.append([name, f"{alone:.2f} s", f"{both:.2f} s", f"{both / alone:.2f}"])
    show(f"Recording {MODEL}, median of {ROUNDS}", ["input", "forward", "record and save", "passes"], rows)


def _seconds(work, texts):
    start = time.perf_counter()
    work(texts)
    return time.perf_counter() - start

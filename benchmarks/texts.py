"""Record distilgpt2 on pieces of Python's own manual: python -m benchmarks.texts RUN.h5 TEXTS TOKENS"""

import sys
from pydoc_data.topics import topics

MODEL = "distilbert/distilgpt2"


def token_ids(texts, tokens):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = torch.tensor(tokenizer(" ".join(" ".join(topics.values()).split()), verbose=False).input_ids)
    return ids[torch.arange(texts * tokens) % len(ids)].view(texts, tokens)  # the manual may come round again


def record_texts(path, texts, tokens):
    import torch
    import transformers

    from attention_capture import record

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model, ids = transformers.AutoModel.from_pretrained(MODEL).eval(), token_ids(texts, tokens)
    with torch.no_grad(), record(model, tokenizer=tokenizer) as recording:
        for batch in ids.split(50):
            model(input_ids=batch)
    recording.save(path)


if __name__ == "__main__":
    record_texts(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))

"""Which structure stands out from both nulls, and what the family costs."""

import logging

import numpy as np
import pandas as pd
from scipy import stats

import netsci
from netsci.catalog import NULLS
from netsci.measures import columns_of

from .measuring import attngraph, captured, show

DRAWS, LEVEL = 99, 0.05
MEASURES = [column.name for column in columns_of(["structure"]) if column.shown != "never"]
_SENTENCE = (
    "When Mary and John went to the store, John gave a drink to Mary, who thanked him and walked home "
    "through the rain."
)


def _record_gpt2(path):
    import attention_capture

    from .sentences import pretrained

    model, encode = pretrained("openai-community/gpt2", "AutoModelForCausalLM")
    with attention_capture.record(model) as recording:
        model(**encode([_SENTENCE]))
    recording.save(path)


def _record_vit(path):
    import torch
    from sklearn.datasets import load_sample_image
    from transformers import AutoModelForImageClassification

    import attention_capture

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    photo = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)[None] / 127.5 - 1
    with attention_capture.record(model) as recording:
        model(torch.nn.functional.interpolate(photo, (224, 224), mode="bilinear", antialias=True))
    recording.save(path)


def _runs(folder):
    """Each is made unless the folder has it."""
    for variant in ("sc", "sl", "dlb", "dl", "sat"):
        pattern, heads = f"texas-{variant}-2L?H-seed0.h5", 1 if variant == "sc" else 2
        if not any(folder.glob(pattern)):
            attngraph("capture", "texas", "--variant", variant, "--layers", 2, "--heads", heads, "-o", folder)
        yield variant.upper(), next(folder.glob(pattern))
    for name, record in (("GPT-2", _record_gpt2), ("ViT", _record_vit)):
        if not (path := folder / f"{name.lower()}.h5").exists():
            record(path)
        yield name, path


def run(folder):
    """To stand out, a measure must differ from both nulls in one direction. So its p is the larger of two."""
    logging.disable(logging.WARNING)
    (folder := folder / "structure").mkdir(exist_ok=True)
    tests = []
    for model, path in _runs(folder):
        rows = [netsci.metrics(path, only="structure", permutations=DRAWS, null=n).iloc[0] for n in NULLS]
        for name in MEASURES:
            value = np.nan if pd.isna(rows[0][name]) else rows[0][name]
            means, each_p = (np.array([row[name + end] for row in rows]) for end in ("_null", "_p"))
            is_alike = np.prod(value - means) > 0 or np.isnan(each_p).any()
            tests.append((model, name, value, *means, *each_p, each_p.max() if is_alike else 1))
    columns = ["model", "measure", "value", *NULLS, *(f"p, {null}" for null in NULLS), "p"]
    table = pd.DataFrame(tests, columns=columns)
    made = table["p"].notna()
    table.loc[made, "q"] = stats.false_discovery_control(table["p"][made])
    cells = [
        [f"{v:.3g}" if isinstance(v, float) else v for v in test] for test in table.itertuples(index=False)
    ]
    show(f"All tests, with {DRAWS} draws. q is Benjamini and Hochberg's, over {made.sum()}.", [*table], cells)

    def cell(test):
        if not test.q <= LEVEL:
            return "-" if np.isnan(test.p) else "no"
        return f"{test.value:.3g} ({test.rows:.3g}, {test.strengths:.3g})"

    by_model = [[model, *map(cell, own.itertuples())] for model, own in table.groupby("model", sort=False)]
    show("What stands out: its value (and the means of rows and of strengths)", ["", *MEASURES], by_model)


def cost(folder):
    rows = []
    for variant in ("dlb", "dl"):
        path, _ = captured(folder.absolute() / "cora", "cora", variant, "--encoding", "dense")
        options = [["--permutations", 0], *(["--permutations", 19, "--null", null] for null in NULLS)]
        costs = [attngraph("report", path, "--only", "structure", *each) for each in options]
        rows.append([variant.upper(), attngraph("report", path), *costs])
    headings = ["Cora 2L2H", "default report", "structure", *(f"with 19 draws of {null}" for null in NULLS)]
    show("Time and memory", headings, rows)

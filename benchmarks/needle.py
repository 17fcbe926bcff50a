"""Find the heads that fetch a fact from a long prompt, and silence them."""

from contextlib import nullcontext

import numpy as np
import torch
import transformers

import attention_capture
import netsci
from attngraph_store.support.resources import format_size

from .measuring import show
from .sentences import sentences

_MODEL = "HuggingFaceTB/SmolLM2-135M"
_FINDING, _HELD_OUT = (1000, 1400, 1800), (1000,) * 4  # tokens of each prompt
_SILENCED, _DRAWS, _SCORED_TOKENS = 10, 4, 200
_WORDS = "tiger violin copper harbor lemon castle rocket"
_OWNERS = "Alice Bruno Chen Dalia Emil Farah Goran"


def _prompts(tokenizer):
    """Each as its tokens, the place of the secret word, and that word's token. No two share a secret."""
    rng, filler = np.random.default_rng(0), sentences(1000)
    for length, word, owner in zip(_FINDING + _HELD_OUT, _WORDS.split(), _OWNERS.split(), strict=True):
        question, [secret] = (
            tokenizer(f" The secret word of {owner} is").input_ids,
            tokenizer(f" {word}").input_ids,
        )
        parts = [tokenizer(f" {sentence}").input_ids for sentence in rng.permutation(filler)]
        parts = parts[: np.searchsorted(np.cumsum([*map(len, parts)]), length)]
        depth = int(rng.uniform(0.1, 0.7) * len(parts))
        before, after = (
            [token for part in some for token in part] for some in (parts[:depth], parts[depth:])
        )
        tokens = [*before, *question, secret, *tokenizer(".").input_ids, *after, *question]
        yield torch.tensor([tokens]), len(before) + len(question), secret


def _fetching_heads(model, prompts, path):
    with attention_capture.record(model, queries=[-1]) as recording:
        for tokens, _, _ in prompts:
            model(tokens, logits_to_keep=1)
    is_secret = [np.arange(tokens.shape[1]) == place for tokens, place, _ in prompts]
    recording.save(path, node_data={"motif": is_secret}, overwrite=True)
    table = netsci.metrics(path, by="head", only="motifs")
    best = table.nlargest(_SILENCED, "motif_share")
    lengths = ", ".join(str(tokens.shape[1]) for tokens, _, _ in prompts)
    show(
        f"The last row of {len(table)} heads on prompts of {lengths} tokens, in "
        f"{format_size(path.stat().st_size)}. The secret gets {table.motif_share_prior.mean():.2%} from the "
        f"prior, and {table.motif_share.median():.2%} from the median head",
        ["layer", "head", "share on the secret"],
        [[row.layer, row.head, f"{row.motif_share:.0%}"] for row in best.itertuples()],
    )
    heads = list(zip(table["layer"], table["head"], strict=True))
    return [heads[place] for place in best.index], [
        heads[place] for place in table.index.difference(best.index)
    ]


def _scores(model, prompts, silenced):
    """How often the secret is the top token, its mean probability, and the loss on the text before it."""
    found = []
    for tokens, _, secret in prompts:
        with attention_capture.intervene(model, silenced=silenced) if silenced else nullcontext():
            logits = model(tokens, logits_to_keep=_SCORED_TOKENS + 1).logits[0]
        loss = torch.nn.functional.cross_entropy(logits[:-1], tokens[0, -_SCORED_TOKENS:])
        found.append([logits[-1].argmax() == secret, logits[-1].softmax(0)[secret], loss])
    right, chance, loss = np.array(found, float).T
    cells = (
        f"{right.sum():.0f} of {len(right)}",
        f"{chance.mean():.3f} ({chance.min():.3f} to {chance.max():.3f})",
    )
    return [*cells, f"{loss.mean():.2f}"]


@torch.no_grad()
def run(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
    prompts = list(_prompts(transformers.AutoTokenizer.from_pretrained(_MODEL)))
    fetching, others = _fetching_heads(model, prompts[: len(_FINDING)], folder / "needle.h5")
    rng, choices = np.random.default_rng(0), {"none": [], f"the {_SILENCED} that fetch": fetching}
    for draw in range(1, _DRAWS + 1):
        choices[f"{_SILENCED} others, draw {draw}"] = rng.choice(others, _SILENCED, replace=False).tolist()
    show(
        "On held-out prompts",
        ["silenced heads", "secret is the top token", "its probability (range)", "loss on the text, nats"],
        [[name, *_scores(model, prompts[len(_FINDING) :], heads)] for name, heads in choices.items()],
    )

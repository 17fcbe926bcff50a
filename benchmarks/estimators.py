"""Other estimators of an edge's effect, tried on distilgpt2 with gates that are written out here."""

import numpy as np
import torch
import transformers

from . import prompts
from .measuring import show
from .texts import MODEL

TASKS = {
    "induction": prompts.induction,
    "agreement": prompts.agreement,
    "greater than": prompts.greater_than,
    "pronoun": prompts.pronoun,
}
SHARES = (0.005, 0.01, 0.02)


class WithGates:
    """Gates are (layers, prompts, heads, queries, keys). A closed edge carries the counterpart's message."""

    def __init__(self, model, tokenizer, pairs):
        self.body = model.transformer
        self.direction = prompts.answer_weights(pairs, tokenizer) @ model.lm_head.weight
        self.inputs, self.others = (
            self.body.wte(torch.tensor(tokenizer([getattr(pair, side) for pair in pairs]).input_ids))
            for side in ("text", "counterpart")
        )
        self.closed, self.own = [], []
        self.score(self.others, seen=self.closed)
        self.open_score = self.score(self.inputs, seen=self.own)
        self.ones = torch.ones(len(self.closed), *self.closed[0][0].shape)
        self.closed_score = self.score(self.inputs, 0 * self.ones)

    def score(self, embedded, gates=None, seen=None, shifts=None):
        size = embedded.shape[1]
        states, mask = embedded + self.body.wpe.weight[:size], torch.full((size, size), -torch.inf).triu(1)
        for layer, block in enumerate(self.body.h):
            q, k, values = (
                block.attn.c_attn(block.ln_1(states)).unflatten(2, (3, 12, -1)).permute(2, 0, 3, 1, 4)
            )
            weights = (q @ k.mT / 8 + mask).softmax(-1)
            if seen is not None:
                seen.append((weights, values))
            if gates is None:
                mixed = weights @ values + (0 if shifts is None else shifts[layer])
            else:
                other_weights, other_values = self.closed[layer]
                mixed = (gates[layer] * weights) @ values + (
                    (1 - gates[layer]) * other_weights
                ) @ other_values
            states = states + block.attn.c_proj(mixed.transpose(1, 2).flatten(2))
            states = states + block.mlp(block.ln_2(states))
        return (self.body.ln_f(states[:, -1]) * self.direction).sum(1)

    def gradient(self, gates):
        return torch.autograd.grad(self.score(self.inputs, gates.requires_grad_()).sum(), gates)[0]

    def by_gates(self, steps, among=1):
        return sum(share * self.gradient(place * self.ones * among) for place, share in gauss(steps)) * among

    def by_random_gates(self, steps):
        """Each gate is open or closed by chance, as for a Shapley value."""
        return sum(share * self.gradient(torch.bernoulli(place * self.ones)) for place, share in gauss(steps))

    def by_inputs(self, steps):
        """The embeddings go from the counterpart's to the prompt's, as in Hanna et al. 2024."""
        gradient = 0
        for place, share in gauss(steps):
            shifts = torch.zeros(len(self.own), *self.own[0][1].shape, requires_grad=True)
            score = self.score(self.others.lerp(self.inputs, place), shifts=shifts)
            gradient += share * torch.autograd.grad(score.sum(), shifts)[0]
        own, closed = (
            torch.stack(
                [weights * (d @ values.mT) for d, (weights, values) in zip(gradient, side, strict=True)]
            )
            for side in (self.own, self.closed)
        )
        return own - closed

    def ranked_again(self, steps):
        """The leading 5% by a first estimate are ranked again, with all others closed."""
        return self.by_gates(steps, self.leading(self.by_gates(steps), 0.05))

    def leading(self, effects, share):
        layers, _, heads, size, _ = effects.shape
        count = round(share * layers * heads * size * (size + 1) / 2)
        least = effects.abs().transpose(0, 1).flatten(1).topk(count).values[:, -1]
        return (effects.abs() >= least[:, None, None, None]).float()

    def error(self, effects, share):
        """How far each prompt's circuit is from its score, either way, as a share of the gaps."""
        scores = self.score(self.inputs, self.leading(effects, share))
        return float(
            (scores - self.open_score).abs().sum() / (self.open_score - self.closed_score).abs().sum()
        )


def gauss(steps):
    places, shares = np.polynomial.legendre.leggauss(steps)
    return zip(((places + 1) / 2).tolist(), (shares / 2).tolist(), strict=True)


ESTIMATORS = {
    "one gradient, with all gates open": lambda gated: gated.gradient(gated.ones.clone()),
    "gates, 1 step": lambda gated: gated.by_gates(1),
    "gates, 2 steps": lambda gated: gated.by_gates(2),
    "gates, 3 steps": lambda gated: gated.by_gates(3),
    "gates, 8 steps": lambda gated: gated.by_gates(8),
    "random gates, 3 steps": lambda gated: gated.by_random_gates(3),
    "embeddings, 3 steps": lambda gated: gated.by_inputs(3),
    "gates, 2 steps, and 2 more on the leading 5%": lambda gated: gated.ranked_again(2),
}


def run(folder, tasks=TASKS):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for task in tasks:
        gated, rows = WithGates(model, tokenizer, list(TASKS[task](8))), []
        gaps = gated.open_score - gated.closed_score
        for name, estimate in ESTIMATORS.items():
            effects = estimate(gated)
            mismatch = (effects.sum((0, 2, 3, 4)) - gaps).abs().sum() / gaps.abs().sum()
            rows.append(
                [name, *(f"{gated.error(effects, share):.2f}" for share in SHARES), f"{mismatch:.3f}"]
            )
        headings = ["estimator", *(f"error at {share:.1%}" for share in SHARES), "total off the gap"]
        show(f"{task}: 8 prompts, with a mean gap of {gaps.mean():.2f}", headings, rows)

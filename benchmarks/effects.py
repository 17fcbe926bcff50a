"""`explain` on GPT-2's indirect-object task, and the two closed states on distilgpt2."""

import time

import numpy as np
import torch
import transformers

import netsci
from attention_capture import record
from attngraph_store.records.effects import Gates, Question
from netsci.causal import rankings
from netsci.runs.alignment import align

from . import prompts
from .measuring import show
from .texts import MODEL

# Wang et al. 2022: name movers, negative name movers, S-inhibition, induction, duplicate and previous token
PUBLISHED = {
    *((9, 9), (9, 6), (10, 0), (10, 7), (11, 10), (7, 3), (7, 9), (8, 6), (8, 10)),
    *((5, 5), (6, 9), (0, 1), (3, 0), (2, 2), (4, 11)),
}
RANKINGS = ("effect", "attention", "chance")


class Prompts:
    """A model's body on some pairs, in batches of 16. Only the logits that the score needs are computed."""

    def __init__(self, name, pairs, folder):
        self.model = transformers.AutoModel.from_pretrained(name).eval().requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
        self.pairs, self.folder = pairs, folder
        self.directions = (prompts.answer_weights(pairs, self.tokenizer) @ self.model.wte.weight).split(16)

    def batches(self, side):
        texts = [getattr(pair, side) for pair in self.pairs]
        parts = [texts[start : start + 16] for start in range(0, len(texts), 16)]
        return [self.tokenizer(part, padding=True, return_tensors="pt") for part in parts]

    def score(self, output, inputs, number):
        last = inputs["attention_mask"].sum(1) - 1
        return (output.last_hidden_state[torch.arange(len(last)), last] * self.directions[number]).sum(1)

    def replayed(self, side, **saving):
        with torch.no_grad(), record(self.model, tokenizer=self.tokenizer) as recording:
            for batch in self.batches(side):
                self.model(**batch)
        path = recording.save(self.folder / f"{side}.h5", overwrite=True, **saving)
        return netsci.load(path), recording.replay(score=self.score)

    @torch.no_grad()
    def forward(self):
        for batch in self.batches("text"):
            self.model(**batch)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def roles(pair, tokenizer):
    words = [tokenizer.decode([token]) for token in tokenizer.encode(pair.text)]
    first, second = (place for place, word in enumerate(words) if word in pair.wrong)
    named = {0: "start", words.index(pair.right[0]): "IO", first: "S1", first + 1: "after S1", second: "S2"}
    return [(named | {len(words) - 1: "end"}).get(place, "") for place in range(len(words))]


def restored(run, gated, circuits, samples):
    """The share of the gaps of these samples that each circuit restores."""
    heads = np.repeat(~np.isin(np.arange(run.samples), samples)[:, None], sum(run.heads), axis=1)
    scores, saved = gated.scores([Gates(heads, edges) for edges in circuits]), run.explanation.scores
    gaps = (saved.score - saved.closed).to_numpy()[samples]
    shares = (scores - saved.closed.to_numpy())[:, samples] @ np.sign(gaps) / np.abs(gaps).sum()
    return [f"{share:z.2f}" for share in shares]


def own_circuits(run, share, names=RANKINGS):
    """For each ranking, the leading edges of every sample."""
    parts = {name: [] for name in names}
    for sample, first in enumerate(run.input_graph.sample_starts):
        ranked = rankings.of_one_sample(run, sample, seed=sample)
        for name in names:
            edges = getattr(ranked, name).edges[: round(share * ranked.possible)]
            edges["query"] += first
            edges["key"] += first
            parts[name].append(edges)
    return [np.concatenate(each) for each in parts.values()]


def gpt2(folder):
    task = Prompts("openai-community/gpt2", list(prompts.indirect_object(32)), folder)
    run, replay = task.replayed(
        "text", node_data={"role": [roles(pair, task.tokenizer) for pair in task.pairs]}
    )
    against = task.replayed("counterpart")[1]
    forward = cpu_seconds(task.forward)
    cost = cpu_seconds(lambda: netsci.explain(run, replay, against=against, checks=0, overwrite=True))
    found = run.explanation
    leading = set(found.heads[["layer", "head"]][:20].itertuples(index=False, name=None))
    rows = [
        ["published heads in the top 20", f"{len(leading & PUBLISHED)} of {len(PUBLISHED)}"],
        [
            "those that are missed",
            ", ".join(f"{layer}.{head}" for layer, head in sorted(PUBLISHED - leading)),
        ],
        [
            "cost without the checks, in forward passes",
            f"{cost / forward:.1f}, at {found.scores.steps.max()} steps",
        ],
        ["the total's distance from the gap", f"{found.mismatch:.3f}"],
        ["attention's share of the gap", f"{found.attention_share:.2f}"],
    ]
    show("GPT-2 on 32 indirect-object prompts of four templates", ["", "measured"], rows)

    gated, (chosen, scored) = replay.gated(Question(against)), np.arange(32).reshape(2, 16)
    rows = [["each prompt's own 1%", *restored(run, gated, own_circuits(run, 0.01), np.arange(32))]]
    for by in ("role", "position"):
        places = align(run.input_graph, by)
        ranked = rankings.of_task(run, places, chosen, seed=0)
        circuits = [
            rankings.in_samples(each.edges[: each.count_within(0.02 * ranked.possible)], places, scored)
            for each in (getattr(ranked, name) for name in RANKINGS)
        ]
        rows.append([f"the task's 2%, by {by}, on 16 other prompts", *restored(run, gated, circuits, scored)])
    show("The share of the gap that is restored", ["circuit", *(f"by {name}" for name in RANKINGS)], rows)


def closed_states(folder):
    rows = []
    for make in (prompts.induction, prompts.agreement):
        run, replay = Prompts(MODEL, list(make(4)), folder).replayed("text")
        for closed in ("zero", "mean"):
            found = netsci.explain(run, replay, closed=closed, checks=4, overwrite=True)
            circuits = [own_circuits(run, share, ["effect"])[0] for share in (0.01, 0.05)]
            shares = restored(run, replay.gated(Question(closed=closed)), circuits, np.arange(run.samples))
            checks = (f"{each:.2f}" for each in (found.mismatch, found.agreement, found.attention_share))
            rows.append([make.__name__, closed, found.scores.steps.max(), *checks, *shares])
    headings = [
        "task",
        "closed",
        "steps",
        "mismatch",
        "agreement",
        "attention's share",
        "1% restores",
        "5% restores",
    ]
    show("distilgpt2 with no counterpart, on four prompts of each task", headings, rows)

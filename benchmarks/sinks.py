"""Do predictions depend on GPT-2's first token, and on ViT's high-norm tokens?"""

import numpy as np
import torch
import torch.nn.functional as F

import attention_capture
import netsci

from .fitted import recorded
from .measuring import show
from .sentences import pretrained, sentences

_DRAWS = 5
_HIGH_NORM = 3  # times the median norm of an image's patches


def gpt2(folder):
    model, encode = pretrained("openai-community/gpt2", "AutoModelForCausalLM")
    batch, path = encode(sentences(24)), folder / "gpt2.h5"
    sizes = batch.attention_mask.sum(dim=1).tolist()
    replay = recorded(model, [batch], path).replay(logits=lambda output: output.logits)
    run, lasts = netsci.load(path), np.cumsum(sizes) - 1
    influence = replay.influence_rows(lasts, seed=0)

    def share(**options):
        return np.mean([run.graph(sample=s, **options).to_numpy()[-1, 0] for s in range(run.samples)])

    shares = {
        "by chance": np.mean(1 / np.array(sizes)),
        **{f"of the {how}": share(aggregate=how) for how in ("mean", "product", "rollout")},
        "of the true influence": np.mean(influence[:, 0] / influence.sum(axis=1)),
    }
    show("The first token's share in the last token's row", ["share", ""], _cells(shares))

    @torch.no_grad()
    def loss(**knockout):
        """From the sixth token on, so that every query keeps some keys."""
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        labels[:, :5] = -100
        with attention_capture.intervene(model, **knockout):
            return model(**batch, labels=labels).loss.item()

    losses = {
        "nothing": loss(),
        "the first token": loss(masked_keys=[0]),
        "the second, third or fourth, in the mean": np.mean([loss(masked_keys=[key]) for key in (1, 2, 3)]),
        "the first token in layers 0 to 2": loss(masked_keys=[0], layers=range(3)),
        "the first token in layers 3 to 11": loss(masked_keys=[0], layers=range(3, 12)),
    }
    show("GPT-2's loss in nats", ["masked as a key", "loss"], _cells(losses))


def vit(folder):
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    rows, rng, path = [], np.random.default_rng(0), folder / "vit.h5"
    for name, image in _photographs():
        with torch.no_grad():
            output = model(image, output_hidden_states=True)
        norms = output.hidden_states[9][0].norm(dim=1).numpy()  # after layer 8
        high = 1 + np.flatnonzero(norms[1:] > _HIGH_NORM * np.median(norms[1:]))
        others = np.setdiff1d(np.arange(1, len(norms)), high)
        replay = recorded(model, [{"pixel_values": image}], path).replay(logits=lambda output: output.logits)
        attention = netsci.readout_attention(netsci.load(path).graph(layer=8))
        [influence] = replay.influence_rows(np.array([0]), seed=0)
        draws = [_divergence(model, image, rng.permutation(others)[: len(high)]) for _ in range(_DRAWS)]
        shares = len(high) / 196, attention[high].sum(), influence[high].sum() / influence[1:].sum()
        effects = _divergence(model, image, high), np.mean(draws)
        rows.append([name, len(high), *map("{:.3f}".format, shares), *map("{:.4f}".format, effects)])
    headings = [
        "image",
        "tokens",
        "their share",
        "of attention",
        "of influence",
        "KL if masked",
        "for others",
    ]
    show("ViT-base's high-norm tokens", headings, rows)


@torch.no_grad()
def _divergence(model, image, keys):
    """Of the predicted classes with these keys masked, from those without."""
    before = model(image).logits.log_softmax(dim=1)
    with attention_capture.intervene(model, masked_keys=keys):
        after = model(image).logits.log_softmax(dim=1)
    return F.kl_div(after, before, log_target=True, reduction="sum").item()


def _photographs():
    """Those that come with scikit-learn and matplotlib, scaled as the model expects."""
    from matplotlib import cbook, image
    from sklearn.datasets import load_sample_image

    pictures = {name: load_sample_image(f"{name}.jpg") for name in ("china", "flower")}
    pictures["grace_hopper"] = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    for name, pixels in pictures.items():
        scaled = torch.tensor(pixels).permute(2, 0, 1)[None] / 127.5 - 1
        yield name, F.interpolate(scaled, (224, 224), mode="bilinear", antialias=True)


def _cells(values):
    return [[name, f"{value:.3f}"] for name, value in values.items()]

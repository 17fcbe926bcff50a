"""English sentences that come with Python: those of its language reference."""

import random
import re
from pydoc_data.topics import topics


def sentences(count):
    """Of 12 to 26 words. They are every second one; the others served to design the fitted aggregate."""
    text = " ".join(" ".join(topics.values()).split())
    plain = {each for each in re.split(r"(?<=\.) ", text) if re.fullmatch(r"[A-Z][A-Za-z ,]+\.", each)}
    found = sorted(each for each in plain if 12 <= len(each.split()) <= 26)
    random.Random(0).shuffle(found)
    return found[1::2][:count]


def pretrained(name, head="AutoModel"):
    """A Hugging Face model, and a function from texts to a padded batch."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = getattr(transformers, head).from_pretrained(name)
    return model, lambda texts: tokenizer(texts, return_tensors="pt", padding=True)

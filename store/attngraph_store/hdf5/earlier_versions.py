"""Files of formats 1 and 2 as those of today. No other module knows how they differ.

Their datasets are laid out as today's are, so only the manifest has to be told anew.
"""

from typing import Any


def upgrade(manifest: dict[str, Any], version: int) -> None:
    if version >= 3:
        return
    for layer in manifest["layers"]:
        layer.setdefault("sequence", None)
        layer.setdefault("cross", False)
        if layer.pop("causal", False):
            layer["encoding"] = "factored_causal"
        if "encoding" in layer["prior"]:
            layer["prior"]["heads"] = layer["heads"]

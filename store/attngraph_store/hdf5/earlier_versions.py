"""Files of formats 1 and 2 as those of today. No other module knows how they differ.

Their datasets are laid out as today's are, so only the manifest has to be told anew.
"""

from typing import Any

# The options of the built-in models that were columns of every run, whether it had them or not.
_SETTINGS = (
    *("k", "extractor", "gnn", "positions", "position_width", "readout", "width"),
    *("dropout", "learning_rate", "batch_size", "weight_decay", "warmup"),
)
_ABSENT_FINDINGS: dict[str, Any] = {"score": None, "deletion": [], "channels": [], "chain": [], "heads": []}


def upgrade(manifest: dict[str, Any], version: int) -> None:
    if version < 3:
        (_upgrade_results if "verifies" in manifest["provenance"] else _upgrade_run)(manifest)


def _upgrade_run(manifest: dict[str, Any]) -> None:
    provenance = manifest["provenance"]
    provenance["settings"] = {name: provenance.get("config", {}).get(name) for name in _SETTINGS}
    for layer in manifest["layers"]:
        layer.setdefault("sequence", None)
        layer.setdefault("cross", False)
        if layer.pop("causal", False):
            layer["encoding"] = "factored_causal"
        if "encoding" in layer["prior"]:
            layer["prior"]["heads"] = layer["heads"]


def _upgrade_results(manifest: dict[str, Any]) -> None:
    """They were kept as a run, with the influence for its one layer and the findings for its provenance."""
    [layer], saved = manifest.pop("layers"), manifest.pop("provenance")
    findings = _ABSENT_FINDINGS | {"task": {"kind": "classes"}, "masked_aggregate": "product"} | saved
    rows, size = manifest["arrays"]["arrays/rows"]["shape"][0], manifest["graph"]["nodes"]
    # Their random nodes were never reference nodes, which made p too small to show an effect.
    for row in findings["knockouts"]:
        if (row.get("p") or 1) <= 0.05:
            row["p"] = None
    findings["readout"] = []
    if findings["task"].get("of_samples"):  # only the readout's row was scored
        findings["readout"] = findings["influence"]
        findings["influence"] = [{"aggregate": row["aggregate"]} for row in findings["readout"]]
        rows = size = 0
    findings["evidence"] = {"rows": rows, "possible_rows": size, "attention_p": None}
    manifest["results"] = {"kind": "verify", "run": findings.pop("verifies"), "findings": findings}
    entry = {"name": "influence", "layer": None, "signed": False, "group": "layers/0"}
    manifest["edge_values"] = [entry | {"heads": layer["heads"], "encoding": layer["encoding"]}]

"""The options that each set of graphs is trained with by default, from Chen, O'Bray and Borgwardt (2022)."""

from typing import Any

ZINC: dict[str, Any] = {
    "layers": 6,
    "heads": 8,
    "width": 64,
    "k": 3,
    "gnn": "pna",
    "positions": "rwpe",
    "position_width": 20,
    "dropout": 0.3,
    "subgraph_dropout": 0.2,
    "weight_decay": 1e-5,
    "warmup": 5000,
    "epochs": 2000,
}
MUTAGENICITY: dict[str, Any] = {
    "layers": 2,
    "heads": 8,
    "width": 64,
    "position_width": 10,
    "readout": "cls",
    "dropout": 0.2,
    "weight_decay": 0.01,  # not published: AdamW's default
    "epochs": 100,
}
# These two are ours: the ZINC model on a shorter schedule.
BLOCK_MODELS: dict[str, Any] = ZINC | {"batch_size": 32, "epochs": 100}
OGB: dict[str, Any] = ZINC | {"layers": 3, "gnn": "gine", "warmup": 0, "epochs": 100}
# The defaults of the authors' scripts for ogbg-ppa and ogbg-code2.
_LARGE_SETS: dict[str, Any] = {
    "k": 2,
    "gnn": "gcne",
    "edge_width": 128,
    "batch_size": 32,
    "schedule": "cosine",
}
PPA: dict[str, Any] = _LARGE_SETS | {
    "layers": 3,
    "heads": 8,
    "width": 128,
    "dropout": 0.1,
    "learning_rate": 3e-4,
    "weight_decay": 1e-4,
    "warmup_epochs": 10,
    "epochs": 200,
}
CODE2: dict[str, Any] = _LARGE_SETS | {
    "layers": 4,
    "heads": 4,
    "width": 256,
    "dropout": 0.2,
    "learning_rate": 1e-4,
    "weight_decay": 1e-6,
    "warmup_epochs": 2,
    "epochs": 30,
}

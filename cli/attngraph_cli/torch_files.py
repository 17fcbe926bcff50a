"""Tensors out of a .pt file. It lives here because netsci never imports torch."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from attngraph_store.support.errors import AttngraphError

SUFFIXES = (".pt", ".pth")


def load_tensors(path: Path) -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise AttngraphError(
            f"reading {path} needs torch, which attngraph's 'capture' extra installs; .npy, .npz, .h5 and "
            ".safetensors need none"
        ) from error
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except OSError as error:
        raise AttngraphError(f"cannot read {path}: {error.strerror}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError, ValueError) as error:
        raise AttngraphError(
            f"{path} is damaged, or holds objects that only a free pickle could load: save plain tensors, "
            "as in torch.save(outputs.attentions, path)"
        ) from error

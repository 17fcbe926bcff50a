"""What recording gives on each architecture of docs/reference/architectures.md."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from own.layers import heads_of

import netsci
from attention_capture import AttngraphError, record
from attention_capture.finding import reasons

from .of_pyg import PYG
from .of_timm import TIMM
from .of_transformers import TRANSFORMERS

TOLERANCE = 1e-5
ARCHITECTURES = {
    (library, name): make
    for library, table in {"transformers": TRANSFORMERS, "timm": TIMM, "PyG": PYG}.items()
    for name, make in sorted(table.items(), key=lambda item: item[0].lower())
}
SHORT_REASONS = {
    reasons.CHANNELS: "is channel or linear attention",
    reasons.SKEWED: "skews its logits into bands",
    reasons.NEGATIVE: "applies negative weights",
    reasons.NO_SOFTMAX: "mixes nodes by weights from no softmax",
}


def result_of(library, name):
    """It fails on a wrong weight, and on a warning beside right ones."""
    torch.manual_seed(0)
    with (
        torch.no_grad(),
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(record=True) as told,
    ):
        case = ARCHITECTURES[library, name]()
        told.clear()
        warnings.simplefilter("always")
        try:
            with record(case.model) as recording:
                case.call()
        except AttngraphError:
            (reason,) = set(recording.left_out.values())
            return f"refused: it {SHORT_REASONS[reason]}"
        run = netsci.load(recording.save(Path(folder, "run.h5")))
        said = [str(each.message) for each in told if each.category is UserWarning]
        assert not [text for text in said if "token id" not in text], said
        own = case.own()
        assert run.layers == len(own) > 0, run
        for layer, samples in enumerate(own):
            assert run.samples == len(samples)
            for sample, weights in enumerate(samples):
                np.testing.assert_allclose(
                    heads_of(run, layer, sample=sample), weights, rtol=0, atol=TOLERANCE
                )
        return "equal"

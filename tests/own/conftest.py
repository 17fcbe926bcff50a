import warnings

import pytest

import netsci
from attention_capture import record


@pytest.fixture
def recorded(tmp_path):
    """Record `call()` on a model in eval mode, and give the saved run. Unexpected warnings fail."""

    def run(model, call, *, reading=None, **options):
        with record(model.eval(), **(reading or {})) as recording:
            call()
        return netsci.load(recording.save(tmp_path / "run.h5", overwrite=True, **options))

    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module=r".*(own\.|conftest|contextlib)")
        warnings.filterwarnings("ignore", "nodes are named by token id")
        yield run


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)

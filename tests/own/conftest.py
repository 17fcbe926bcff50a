import pytest

import netsci
from attention_capture import record


@pytest.fixture
def recorded(tmp_path):
    """Record `call()` on a model in eval mode, and give the saved run."""

    def run(model, call, **options):
        with record(model.eval()) as recording:
            call()
        return netsci.load(recording.save(tmp_path / "run.h5", overwrite=True, **options))

    return run


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)

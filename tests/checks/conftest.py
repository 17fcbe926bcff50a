import pytest
import torch

import netsci
from attention_capture import record


@pytest.fixture
def replayed(tmp_path):
    """Record some calls, and give the saved run and its replay."""
    torch.manual_seed(0)

    def run(model, *calls, name="run", saving=None, **options):
        with record(model.eval()) as recording:
            for call in calls:
                model(**call) if isinstance(call, dict) else model(*call)
        path = recording.save(tmp_path / f"{name}.h5", overwrite=True, **saving or {})
        return netsci.load(path), recording.replay(**options)

    return run

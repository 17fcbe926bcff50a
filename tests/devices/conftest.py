"""These tests need a process of their own, and a device in ATTNGRAPH_DEVICE: a GPU's name, or "emulated"."""

import os

import pytest

DEVICE = os.environ.get("ATTNGRAPH_DEVICE")
collect_ignore_glob = ["emulated.py"] if DEVICE else ["*.py"]


def pytest_configure():
    if DEVICE is None:
        return
    import torch

    from attention_capture.devices import require_device
    from attngraph_store.support.errors import UsageError

    if DEVICE == "emulated":
        import devices.emulated  # noqa: F401
    try:
        require_device(DEVICE)
    except UsageError as error:
        pytest.exit(f"no GPU was checked: {error}", returncode=1)
    if torch.device(DEVICE).type == "cpu":
        pytest.exit("no GPU was checked: the device is the CPU", returncode=1)
    torch.backends.cudnn.allow_tf32 = False  # float32 is compared closely, and TF32 has a test of its own


@pytest.fixture
def hardware():
    """The switches and counters of the emulated device."""
    if DEVICE != "emulated":
        pytest.skip("only the emulated device can do this")
    from devices.emulated import hardware

    hardware.__init__()
    yield hardware
    hardware.__init__()


@pytest.fixture
def without_float64(request):
    """A real GPU stays as it is."""
    if DEVICE == "emulated":
        request.getfixturevalue("hardware").has_float64 = False

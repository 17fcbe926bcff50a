"""Devices and precision: where a model is, and the settings of torch that it runs under."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attngraph_store.support.errors import UsageError

CPU = torch.device("cpu")


def require_supported(device: str) -> None:
    """What can be said without the device at hand, as when it is a worker's."""
    if str(device).partition(":")[0] == "mps":
        raise UsageError(
            "device 'mps' is not supported, as it lacks the sparse products that the built-in models use: "
            "choose cpu or cuda"
        )


def require_device(device: str) -> None:
    require_supported(device)
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True)
class Settings:
    """What a call of a model depends on beside its arguments. `autocast` has a dtype by type of device."""

    default_device: torch.device = CPU
    autocast: dict[str, torch.dtype] = field(default_factory=dict)

    @classmethod
    def now(cls) -> "Settings":
        return cls(_default_device(), {kind: torch.get_autocast_dtype(kind) for kind in _under_autocast()})

    @contextmanager
    def restored(self) -> Iterator[None]:
        with without_autocast(), ExitStack() as undo:
            for kind, dtype in self.autocast.items():
                undo.enter_context(torch.autocast(kind, dtype))
            if _default_device() != self.default_device:  # once one is set, every operation is slower
                undo.enter_context(self.default_device)
            yield


@contextmanager
def apart_from_caller() -> Iterator[None]:
    """For our own work, which the caller's inference mode, autocast and default device must not reach."""
    with torch.inference_mode(False), Settings().restored():
        yield


@contextmanager
def without_autocast() -> Iterator[None]:
    with ExitStack() as undo:
        for kind in _under_autocast():
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


def _under_autocast() -> list[str]:
    kinds = ("cpu", "cuda", "mps", "xpu", torch._C._get_privateuse1_backend_name())
    return [kind for kind in kinds if torch.is_autocast_enabled(kind)]


def _default_device() -> torch.device:
    return torch.empty(0).device


@contextmanager
def keeping_random_states(devices: Iterable[torch.device]) -> Iterator[None]:
    """Those of the CPU and of these devices. By default, `fork_rng` would wake every GPU."""
    with ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in devices:
            if device.type not in ("cpu", "meta"):
                module = torch.get_device_module(device)
                undo.callback(module.set_rng_state, module.get_rng_state(device), device)
        yield


def is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.itemsize < 4


def rounds_products(device: torch.device) -> bool:
    """Whether float32 products keep only half precision there, as with TF32. Many switches can cause that."""
    fine = torch.full((128, 128), 1 + 2**-15, dtype=torch.float32, device=device)
    with without_autocast():
        return not torch.equal(fine @ torch.eye(128, dtype=torch.float32, device=device), fine)


class FullPrecision(TorchFunctionMode):
    """Runs a model without autocast, even if the model turns that on itself.

    Afterwards, `overruled` tells whether that made a difference, and `met_half` that it could not be done:
    the model holds or makes tensors in half precision.
    """

    overruled = met_half = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.met_half = self.met_half or any(map(is_half, (*args, *kwargs.values())))
        if self.met_half or not _under_autocast():
            return function(*args, **kwargs)
        self.overruled = True
        with without_autocast():
            return function(*args, **kwargs)

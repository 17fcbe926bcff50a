"""What all trainings share: the loop over epochs, the best weights, and a checkpoint to resume from."""

import io
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from attngraph_store.hdf5.array_writer import InPieces
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.atomic import atomic_file
from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.progress import log, track

from ..config import Config
from ..models.scopes import Described

SECONDS_BETWEEN_CHECKPOINTS = 20

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class TrainedModel:
    """All that a run file gets. `attention` and the predictions on `graph` come from the same pass."""

    graph: InputGraph
    attention: list[Described]
    inputs: Mapping[str, Any]
    weights: dict[str, np.ndarray]
    curve: dict[str, np.ndarray]
    scores: dict[str, float]
    edges: InPieces | None = None  # in place of those of `graph`


@dataclass(frozen=True)
class Fitted:
    """The course of a training, with the weights of the first epoch that had the best validation score."""

    losses: np.ndarray
    scores: np.ndarray
    best_epoch: int
    best_weights: Weights


@dataclass(frozen=True)
class Checkpoint:
    """Where a training's state is kept. With `goes_on`, its last state stays for a longer training."""

    path: Path
    goes_on: bool = False


def fit(
    model: Any,
    optimiser: torch.optim.Optimizer,
    run_epoch: Callable[[int], tuple[float, float]],
    checkpoint: Checkpoint | None,
    *,
    higher_is_better: bool = True,
) -> Fitted:
    """`run_epoch` trains for the epoch of that number, from 1, and returns the loss and validation score."""
    config, sign = model.config, 1 if higher_is_better else -1
    state: dict[str, Any] = {"losses": [], "scores": [], "best_epoch": 0, "best_weights": copy_weights(model)}
    if checkpoint is not None:
        state = _restore(checkpoint.path, model, optimiser) or state
    saved_at = time.monotonic()
    for epoch in track(range(len(state["losses"]) + 1, config.epochs + 1), f"training {config.variant}"):
        loss, score = run_epoch(epoch)
        if not math.isfinite(loss):
            raise diverged(config, f"the loss is {loss} at epoch {epoch}")
        if epoch == 1 or sign * score > sign * state["scores"][state["best_epoch"] - 1]:
            state |= {"best_epoch": epoch, "best_weights": copy_weights(model)}
        state["losses"].append(loss)
        state["scores"].append(score)
        if checkpoint is not None and time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            _save(checkpoint.path, model, optimiser, state)
            saved_at = time.monotonic()
    if checkpoint is not None and checkpoint.goes_on and config.epochs:
        _save(checkpoint.path, model, optimiser, state)
    return Fitted(
        np.array(state["losses"]), np.array(state["scores"]), state["best_epoch"], state["best_weights"]
    )


def copy_weights(model: torch.nn.Module) -> Weights:
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def as_arrays(weights: Weights) -> dict[str, np.ndarray]:
    return {name: weight.cpu().numpy() for name, weight in weights.items()}


def require_finite(outputs: torch.Tensor, config: Config) -> torch.Tensor:
    if not outputs.isfinite().all():
        raise diverged(config, "the model's outputs are not finite")
    return outputs


def diverged(config: Config, sign: str) -> AttngraphError:
    remedy = f"try a `learning_rate=` below {config.learning_rate:g}"
    return AttngraphError(f"training diverged ({sign}): {remedy}")


def _save(path: Path, model: Any, optimiser: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    generators = [torch.get_rng_state()]
    if model.device.type != "cpu":
        generators.append(torch.get_device_module(model.device).get_rng_state(model.device))
    saved = io.BytesIO()  # writing to a file itself, torch would hide the cause of a failure
    torch.save([model.state_dict(), optimiser.state_dict(), generators, state], saved)
    with atomic_file(path, overwrite=True) as file:
        file.write(saved.getbuffer())


def _restore(path: Path, model: Any, optimiser: torch.optim.Optimizer) -> dict[str, Any] | None:
    """None if there is no checkpoint, or it is past the epoch to stop at."""
    try:
        weights, moments, generators, state = torch.load(path, "cpu", weights_only=True)
        if len(state["losses"]) > model.config.epochs:
            return None
        model.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise AttngraphError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # zip, pickle and torch each raise their own kinds
        raise AttngraphError(f"cannot resume from {path}: delete it to train from the start") from error
    torch.set_rng_state(generators[0])
    if model.device.type != "cpu" and len(generators) > 1:
        torch.get_device_module(model.device).set_rng_state(generators[1], model.device)
    log.info("resuming after epoch %d of %d", len(state["losses"]), model.config.epochs)
    return state

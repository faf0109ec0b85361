"""The one training loop: seeded, resumable, and stopped early on held-out episodes."""

import copy
import math
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from tqdm.auto import tqdm

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.network import Network
from gym_safety_predict.training.checkpoints import restore_checkpoint, save_checkpoint
from gym_safety_predict.training.schedules import PLATEAU_ROUNDS, Schedule
from gym_safety_predict.training.tape import Tape

Trained = TypeVar("Trained", bound=Network)


def pick_device(name: str) -> torch.device:
    """The named device, where "auto" is a CUDA GPU if there is one, and else the CPU."""
    try:
        device = torch.device(
            ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise SafetyPredictError(f"cannot train on the device {name!r}: {reason}") from None
    return device


def train(
    network: Trained,
    tape: Tape,
    held_out: Tape,
    schedule: Schedule,
    *,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Path | None = None,
    progress: str | None = None,
) -> Trained:
    """Return a copy of `network` from the round with the lowest held-out loss.

    A run that goes on from `checkpoint` ends with the same weights as one that never stopped.
    `progress` is the title of a progress bar.
    """
    best, place = copy.deepcopy(network), pick_device(device)
    network.to(place)
    optimizer = network.optimizer()
    modules = {"network": network, "best": best}
    state = {"step": 0, "best_loss": math.inf, "stale_rounds": 0, "plateaus": 0}
    state |= restore_checkpoint(checkpoint, modules, optimizer) if checkpoint else {}
    epoch_steps = math.ceil(len(tape.run_starts(schedule.predictions)) / schedule.runs)
    round_steps, order, first = schedule.round_steps(epoch_steps), None, int(state["step"])
    bar = tqdm(desc=progress, total=schedule.steps, initial=first, disable=not progress)
    with bar, torch.random.fork_rng(devices=[]), torch.enable_grad():
        for step in range(first, schedule.steps):
            if state["stale_rounds"] >= schedule.patience:
                break
            epoch, position = divmod(step, epoch_steps)
            if order is None or position == 0:
                order = schedule.epoch(tape, np.random.default_rng([seed, epoch]))
            chosen = order[position * schedule.runs :][: schedule.runs]
            torch.default_generator.manual_seed(
                hash((seed, step)) % 2**32
            )  # For a network's noise.
            loss = network.training_loss(tape.batch(chosen, schedule.predictions).to(place))
            optimizer.zero_grad()
            (loss / (schedule.runs * schedule.predictions)).backward()
            rate = schedule.rate_at(step, int(state["plateaus"]))
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate
            optimizer.step()
            bar.update()
            if (step + 1) % round_steps and step + 1 < schedule.steps:
                continue
            held_out_loss, state["step"] = mean_loss(network, held_out, schedule, place), step + 1
            if held_out_loss < state["best_loss"]:
                state |= {"best_loss": held_out_loss, "stale_rounds": 0}
                best.load_state_dict(network.state_dict())
            else:
                state["stale_rounds"] += 1
                state["plateaus"] += state["stale_rounds"] % PLATEAU_ROUNDS == 0
            bar.set_postfix(held_out_loss=held_out_loss)
            if checkpoint:
                save_checkpoint(checkpoint, modules, optimizer, state)
    return best


@torch.no_grad()
def mean_loss(network: Network, tape: Tape, schedule: Schedule, device: torch.device) -> float:
    """The loss for each held-out prediction, under the same noise in every round."""
    torch.default_generator.manual_seed(0)
    batches = schedule.held_out(tape)
    total = sum(float(network.batch_loss(tape.batch(*each).to(device))) for each in batches)
    if not math.isfinite(total):
        raise SafetyPredictError("training diverged: the held-out loss is not finite")
    return total / sum(len(starts) * predictions for starts, predictions in batches)

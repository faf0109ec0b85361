"""The one training loop: seeded, resumable, and stopped early on held-out episodes."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.network import Network
from gym_safety_predict.training.checkpoints import restore_checkpoint, save_checkpoint
from gym_safety_predict.training.tape import Tape

_LONGEST_ROUND = 2000  # Steps between checkpoints, where an epoch is longer.
_PATIENCE = 5  # Rounds without a better held-out loss.


@dataclass(frozen=True)
class Schedule:
    """How long to train, and on batches of `runs` runs with `predictions` predictions each."""

    steps: int
    runs: int
    predictions: int

    @classmethod
    def for_epochs(cls, tape: Tape, epochs: int) -> "Schedule":
        """Smaller batches for less data, so that an epoch has about a hundred steps or more."""
        size = min(max(tape.length // 100, 32), 640)
        predictions = max(size // 32, 4)
        runs = size // predictions
        return cls(epochs * math.ceil(len(tape.run_starts(predictions)) / runs), runs, predictions)

    def rate_at(self, step: int) -> float:
        """The share of the peak learning rate: a short warm-up, then a straight fall to zero."""
        warm_up = min(200, self.steps // 10 + 1)
        return min((step + 1) / warm_up, 1 - step / self.steps)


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
    network: Network,
    tape: Tape,
    held_out: Tape,
    schedule: Schedule,
    *,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Path | None = None,
    progress: bool = False,
) -> Network:
    """Return a copy of `network` from the round with the lowest held-out loss.

    A run that goes on from `checkpoint` ends with the same weights as one that never stopped.
    """
    best, place = copy.deepcopy(network), pick_device(device)
    network.to(place)
    optimizer = network.optimizer()
    modules = {"network": network, "best": best}
    state = {"step": 0, "best_loss": math.inf, "stale_rounds": 0}
    state |= restore_checkpoint(checkpoint, modules, optimizer) if checkpoint else {}
    starts = tape.run_starts(schedule.predictions)
    epoch_steps = math.ceil(len(starts) / schedule.runs)
    round_steps, order = min(epoch_steps, _LONGEST_ROUND), None
    first = int(state["step"])
    for step in (
        bar := tqdm(
            range(first, schedule.steps),
            "training",
            schedule.steps,
            initial=first,
            disable=not progress,
        )
    ):
        if state["stale_rounds"] >= _PATIENCE:
            break
        epoch, position = divmod(step, epoch_steps)
        if order is None or position == 0:
            order = np.random.default_rng([seed, epoch]).permutation(starts)
        chosen = order[position * schedule.runs :][: schedule.runs]
        loss = network.batch_loss(tape.batch(chosen, schedule.predictions).to(place))
        optimizer.zero_grad()
        (loss / (schedule.runs * schedule.predictions)).backward()  # type: ignore[no-untyped-call]
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * schedule.rate_at(step)
        optimizer.step()
        if (step + 1) % round_steps == 0 or step + 1 == schedule.steps:
            held_out_loss = mean_loss(network, held_out, place)
            state |= {"step": step + 1, "stale_rounds": state["stale_rounds"] + 1}
            if held_out_loss < state["best_loss"]:
                state |= {"best_loss": held_out_loss, "stale_rounds": 0}
                best.load_state_dict(network.state_dict())
            bar.set_postfix(held_out_loss=held_out_loss)
            if checkpoint:
                save_checkpoint(checkpoint, modules, optimizer, state)
    bar.close()
    return best


@torch.no_grad()
def mean_loss(network: Network, tape: Tape, device: torch.device) -> float:
    """The loss for each step of a tape, from one step in each stride of the window."""
    predictions = 64
    starts = tape.run_starts(predictions)[:: tape.window.stride]
    total = sum(
        float(network.batch_loss(tape.batch(starts[i : i + 4], predictions).to(device)))
        for i in range(0, len(starts), 4)
    )
    if not math.isfinite(total):
        raise SafetyPredictError("training diverged: the held-out loss is not finite")
    return total * tape.window.stride / tape.length

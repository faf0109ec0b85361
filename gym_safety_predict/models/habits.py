"""A summary of how the controller has acted of late, which tells much about how it will fail."""

import torch
from torch import nn
from torch.nn import functional

#: The levels of a standardised action, and the sizes of a change in it, that are counted.
_LEVELS, _CHANGES = (-1.5, -0.5, 0.5, 1.5), (0.02, 0.5, 2.0)
_SUMS, _PRIOR_STEPS, _GAIN = 12, 30, 3


class Habits(nn.Module):
    """Averages a few features of each action over the last `history` steps."""

    size = 48
    mixing: torch.Tensor
    offsets: torch.Tensor
    count: torch.Tensor

    def __init__(self, action_size: int, history: int) -> None:
        super().__init__()
        self.history, self.memory_size = history, history * _SUMS
        # Soft counts: each is the tanh of a line in the action before and the action now.
        lines = [(0.0, 2.0, -2 * level) for level in _LEVELS]
        lines += [(-slope / size, slope / size, -2.0) for size in _CHANGES for slope in (3, -3)]
        table = torch.tensor(lines).T
        constants = {
            "mixing": torch.kron(table[:2].contiguous(), torch.eye(action_size)),
            "offsets": table[2].repeat_interleave(action_size),
            "count": torch.eye(_SUMS)[-1],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.features = nn.Linear(len(self.offsets), _SUMS)
        self.summary = nn.Sequential(nn.Linear(_SUMS, self.size), nn.ReLU())

    def over_runs(
        self, actions: torch.Tensor, ends: torch.Tensor, steps: torch.Tensor
    ) -> torch.Tensor:
        """For training: the summaries at the places `ends` of (run, place, action).

        `steps`, (run, end), tell how far back each one's episode began.
        """
        with torch.autocast(actions.device.type, enabled=False):  # Long sums need float32.
            pairs = torch.cat([actions[:, :-1], actions[:, 1:]], dim=2)
            each = self._of_pairs(pairs.flatten(0, 1)).reshape(len(actions), -1, _SUMS)
            totals = functional.pad(each.cumsum(1), (0, 0, 1, 0))
            starts = (ends - (steps + 1).clamp(max=self.history))[..., None].expand(-1, -1, _SUMS)
            return self._of_sums((totals[:, ends] - totals.gather(1, starts)).flatten(0, 1))

    def forward(
        self, pairs: torch.Tensor, memory: torch.Tensor, time: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The summaries for (batch * time) pairs of consecutive actions, and the next memory."""
        kept = torch.cat([memory, self._of_pairs(pairs).reshape(-1, time * _SUMS)], dim=1)
        # A product with a band of ones, which is a constant in a graph for one step at a time.
        places = torch.arange(self.history + time) - torch.arange(time)[:, None]
        band = ((places > 0) & (places <= self.history)).float()
        sums = band @ kept.reshape(-1, self.history + time, _SUMS)
        return self._of_sums(sums.reshape(-1, _SUMS)), kept[:, -self.memory_size :]

    def _of_pairs(self, pairs: torch.Tensor) -> torch.Tensor:
        """Each step's features, of which the last is 1, so that its sum counts the steps."""
        counts = torch.addmm(self.offsets, pairs, self.mixing).tanh()
        scales = _GAIN * (1 - self.count)
        bias = self.features.bias * scales + self.count
        return functional.linear(counts, self.features.weight * scales[:, None], bias)

    def _of_sums(self, sums: torch.Tensor) -> torch.Tensor:
        """Means are drawn towards zero early in an episode, when they say little."""
        return self.summary(sums / (sums[:, -1:] + _PRIOR_STEPS))

"""Training targets with less noise than the labels, by temporal differences.

An episode holds only a few independent outcomes at a long horizon, and a network soon knows them by
heart. So part of each target is what happened over a few steps, times the network's own chance from
there on.
"""

from collections.abc import Sequence

import numpy as np
import torch

from gym_safety_predict.models.network import Batch

_OWN_SHARE, _HOPS = 0.6, 4


def bootstrapped(
    scores: torch.Tensor, batch: Batch, horizons: Sequence[int], stride: int
) -> torch.Tensor:
    """Targets for `scores`, which are shaped like `batch.labels`."""
    targets, count = batch.labels.clamp(min=0), scores.shape[1]
    hop = max(1, count // _HOPS)
    left = np.array(horizons) - hop * stride
    # Row i weighs the chance at knot i, to interpolate the chance for what is left of each horizon.
    knots = np.array([0, *horizons])
    table = np.array([np.interp(left, knots, row) for row in np.eye(len(knots))])
    # Between knots that are far apart the chance need not be a line, so there the label stays.
    is_close = (np.diff(knots)[knots.searchsorted(left) - 1] <= hop * stride) | np.isin(left, knots)
    weights, reaches = (
        torch.as_tensor(array, device=scores.device) for array in (table, is_close & (left > 0))
    )
    for end in range(count - hop, 0, -hop):
        start = max(end - hop, 0)
        now, later = slice(start, end), slice(start + hop, end + hop)
        own = scores[:, later]
        mixed = torch.where(
            batch.labels[:, later] < 0, own, targets[:, later].lerp(own, _OWN_SHARE)
        )
        safe = batch.safe[:, later, None, None].expand(-1, -1, 2, 1)
        onward = torch.cat([safe, mixed], dim=3) @ weights.float()
        unharmed = batch.violations[:, later] == batch.violations[:, now]
        onward[:, :, 1] *= (unharmed * batch.safe[:, now])[..., None]
        same_episode = (batch.steps[:, later] - batch.steps[:, now] == hop * stride) & (
            batch.steps[:, now] >= 0
        )
        usable = same_episode[..., None, None] & reaches
        targets[:, now] = torch.where(usable, onward.clamp(0, 1), targets[:, now])
    return targets

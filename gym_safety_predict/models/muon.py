"""Momentum with orthogonalised updates (Muon, by Keller Jordan and others).

`torch.optim.Muon` takes only 2-D weights and always works in bfloat16.
"""

from collections.abc import Iterable

import torch

from gym_safety_predict.models.precision import has_bfloat16

_MOMENTUM, _ITERATIONS = 0.95, 4
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Drives singular values towards 1 in few iterations.


class Muon(torch.optim.Optimizer):
    """Treats each parameter as a matrix with a row for each output; a bias is just normalised."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter, by about as much as Adam would at this rate."""
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
                ahead = parameter.grad.lerp(state["momentum"], _MOMENTUM)
                update = _orthogonal(ahead.reshape(len(parameter), -1))
                size = 0.2 * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update.reshape(parameter.shape), alpha=-group["lr"] * size)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    for _ in range(_ITERATIONS if len(matrix) > 1 else 0):
        gram = matrix @ matrix.T
        terms = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, terms, matrix, beta=linear)
    return matrix

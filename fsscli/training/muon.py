"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for all other parameters.

torch's own Muon iterates in bfloat16, which most processors can only emulate.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
SMALLEST_SIDE = 16
GAIN = 0.4  # an orthogonal step then has twice the size of a typical AdamW step


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps bring the singular values near one."""
    tall = len(matrix) > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim == 2 and min(weight.shape) >= SMALLEST_SIDE


class Muon(torch.optim.AdamW):
    """A group's ``orthogonal`` says whether its parameters count as matrices. Without it, their shapes do."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or not group.get("orthogonal", _is_matrix(weight)):
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))  # AdamW expects a step
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                matrix = orthogonalise(ahead.flatten(1))
                weight.sub_(matrix.reshape(weight.shape), alpha=group["lr"] * GAIN * max(matrix.shape) ** 0.5)
                weight.grad = None  # so that AdamW passes over it
        return super().step(closure)

"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for all other parameters.

torch's own Muon iterates in bfloat16, which most processors can only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
SMALLEST_SIDE = 16
GAIN = 0.4  # an orthogonal step then has twice the size of a typical AdamW step


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps bring the singular values of each of [..., rows, columns] near one."""
    x = matrices.reshape(-1, *matrices.shape[-2:])
    tall = x.shape[1] > x.shape[2]
    x = (x.mT if tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).reshape(matrices.shape)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim == 2 and min(weight.shape) >= SMALLEST_SIDE


class Muon(torch.optim.AdamW):
    """A group's ``orthogonal`` says whether its parameters count as matrices. Without it, their shapes do."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [w for w in group["params"] if w.grad is not None and group.get("orthogonal", _is_matrix(w))]
            if weights:
                self._step_matrices(weights, group["lr"], group["weight_decay"])
            for weight in weights:
                weight.grad = None  # so that AdamW passes over it
        return super().step(closure)

    def _step_matrices(self, weights: list[Any], rate: float, decay: float) -> None:
        gradients = [weight.grad for weight in weights]
        if hasattr(self, "found_inf"):  # from GradScaler. To skip a step that overflowed, the host would have to wait.
            overflowed = self.found_inf > 0
            gradients = [gradient.masked_fill(overflowed, 0) for gradient in gradients]
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a step
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * decay)
        by_shape = defaultdict(list)
        for weight, ahead in zip(weights, torch._foreach_lerp(gradients, momenta, MOMENTUM), strict=True):
            by_shape[weight.shape].append((weight, ahead.flatten(1)))
        for shape, pairs in by_shape.items():
            alike, aheads = zip(*pairs, strict=True)
            steps = orthogonalise(torch.stack(aheads))
            size = rate * GAIN * max(steps.shape[1:]) ** 0.5
            torch._foreach_sub_(alike, steps.reshape(-1, *shape).unbind(), alpha=size)

"""Updating a model's weights: schedule, mixed precision, and the state that resumes them."""

from typing import Any

import torch
from torch import Tensor

from fsscli.devices import float_dtype
from fsscli.models.base import Architecture, Inputs
from fsscli.settings import TrainSettings


def rate_factor(step: int, steps: int, settings: TrainSettings) -> float:
    """The poly schedule, after an optional linear warm-up."""
    warming = min(1.0, (step + 1) / (settings.warmup * steps + 1))
    return float(warming * (1 - step / steps) ** settings.poly_power)


class Optimiser:
    def __init__(self, model: Architecture, settings: TrainSettings, steps: int, device: torch.device) -> None:
        self.model, self.settings, self.steps, self.device = model.train(), settings, steps, device
        self.dtype = float_dtype(settings.precision, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        inputs = model.input_parameters()
        others = [p for p in model.parameters() if not any(p is q for q in inputs)]
        self.rates = (settings.lr, settings.input_lr or settings.lr)
        groups = [{"params": group} for group in (others, inputs) if group]
        self.rule: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            self.rule = torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay)
        else:
            self.rule = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)

    @property
    def rate(self) -> float:
        """The learning rate of the last step, as the optimiser itself holds it."""
        return float(self.rule.param_groups[0]["lr"])

    def step(self, number: int, inputs: Inputs, target: Tensor) -> Tensor:
        """Take step ``number`` and return its loss."""
        torch.manual_seed(hash((self.settings.seed, number)) % 2**63)  # so that a resumed run drops the same units
        for group, rate in zip(self.rule.param_groups, self.rates, strict=False):
            group["lr"] = rate * rate_factor(number, self.steps, self.settings)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            output = self.model(inputs)
        loss = self.model.loss(output, target)
        self.rule.zero_grad()
        self.scaler.scale(loss).backward()
        if self.settings.clip_norm:
            self.scaler.unscale_(self.rule)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm, foreach=True)
        self.scaler.step(self.rule)
        self.scaler.update()
        return loss.detach()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for index, slots in self.rule.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in slots.items()}
        return tensors, self.scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        owners: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            owner, name = key.split("/")
            owners.setdefault(owner, {})[name] = value
        self.model.load_state_dict(owners.pop("model"))
        self.rule.load_state_dict(
            self.rule.state_dict() | {"state": {int(key): value for key, value in owners.items()}}
        )
        if scaler:
            self.scaler.load_state_dict(scaler)

"""Updating a model's weights: schedule, mixed precision, and the state that resumes them."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fsscli.config.settings import TrainSettings
from fsscli.devices import hardware
from fsscli.models.base import Architecture, Inputs
from fsscli.models.chance import batch_part
from fsscli.training.group import ProcessGroup
from fsscli.training.muon import Muon


class Part(NamedTuple):
    """Some of a batch's episodes, for one forward pass."""

    inputs: Inputs
    targets: Tensor  # [B, S, S] uint8: 0 background, 1 object, 255 ignored
    rows: range  # their places in the batch
    batch_size: int  # of all parts and processes together

    @staticmethod
    def whole(inputs: Inputs, targets: Tensor) -> "Part":
        return Part(inputs, targets, range(len(targets)), len(targets))


def rate_factor(step: int, steps: int, settings: TrainSettings) -> float:
    """The poly schedule, after an optional linear warm-up."""
    warming = min(1.0, (step + 1) / (settings.warmup * steps + 1))
    return float(warming * (1 - step / steps) ** settings.poly_power)


class Optimiser:
    def __init__(
        self, model: Architecture, settings: TrainSettings, steps: int, device: torch.device, group: ProcessGroup
    ) -> None:
        self.model, self.settings, self.steps, self.device = model.train(), settings, steps, device
        self.group = group
        self.parallel = DistributedDataParallel(model, find_unused_parameters=True) if group.size > 1 else None
        self.generator, self.dtype = hardware(device).generator, hardware(device).float_dtype(settings.precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        inputs = model.input_parameters()
        others = [p for p in model.parameters() if not any(p is q for q in inputs)]
        self.rates = (settings.lr, settings.input_lr or settings.lr)
        groups = [{"params": chosen} for chosen in (others, inputs) if chosen]
        self.rule: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            self.rule = torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay)
        elif settings.optimizer == "muon":
            self.rule = Muon(groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, foreach=True)
        else:
            self.rule = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)

    @property
    def rate(self) -> float:
        """The learning rate of the last step, as the optimiser itself holds it."""
        return float(self.rule.param_groups[0]["lr"])

    def step(self, number: int, parts: Iterable[Part]) -> Tensor:
        """Take step ``number`` on these parts of its batch, and return their share of its loss."""
        for group, rate in zip(self.rule.param_groups, self.rates, strict=False):
            group["lr"] = rate * rate_factor(number, self.steps, self.settings)
        self.rule.zero_grad()
        total = torch.zeros((), device=self.device)
        for inputs, targets, rows, size in parts:
            self.generator.manual_seed(hash((self.settings.seed, number)) % 2**63)  # a resumed run drops the same units
            last = rows.stop == self.group.span(size).stop
            with nullcontext() if last or self.parallel is None else self.parallel.no_sync():
                with batch_part(rows, size), torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
                    output = (self.parallel or self.model)(inputs)
                loss = self.model.loss(output, targets) * (len(rows) / size)
                self.scaler.scale(loss * self.group.size).backward()  # DDP takes the mean over the processes
            total += loss.detach()
        if self.settings.clip_norm:
            self.scaler.unscale_(self.rule)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm, foreach=True)
        self.scaler.step(self.rule)
        self.scaler.update()
        return total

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

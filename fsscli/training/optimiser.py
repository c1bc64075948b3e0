"""Updating a model's weights: schedule, mixed precision, and the state that resumes them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsscli.config.settings import RuntimeSettings, TrainSettings
from fsscli.devices import hardware
from fsscli.models.base import Architecture, Inputs
from fsscli.models.chance import batch_part
from fsscli.training.group import ProcessGroup
from fsscli.training.muon import Muon
from fsscli.training.replay import Replay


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


def _rule(groups: list[dict[str, Any]], settings: TrainSettings, fused: bool) -> torch.optim.Optimizer:
    """A fused one deals with an overflow of float16 on the device, so the host need not wait for it."""
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
    if settings.optimizer == "muon":
        return Muon(groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=fused, foreach=not fused)
    rule = torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay, fused=fused)
    for group in groups:
        for weight in group["params"]:  # torch's own would stay uninitialised if the first step overflowed
            rule.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return rule


class Optimiser:
    def __init__(
        self, model: Architecture, settings: TrainSettings, steps: int, group: ProcessGroup, runtime: RuntimeSettings
    ) -> None:
        self.model, self.settings, self.steps, self.group = model.train(), settings, steps, group
        self.weights = list(model.parameters())
        self.device = self.weights[0].device
        chosen = hardware(self.device)
        self.generator, self.dtype = chosen.generator, chosen.float_dtype(settings.precision)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        group.copy_leader(model.state_dict().values())
        inputs = model.input_parameters()
        others = [p for p in self.weights if not any(p is q for q in inputs)]
        self.rates = (settings.lr, settings.input_lr or settings.lr)
        self.rule = _rule([{"params": some} for some in (others, inputs) if some], settings, chosen.fuses_optimisers)
        self.loss: Callable[[Inputs, Tensor], Tensor] = self._loss
        if runtime.compile:
            torch.compiler.reset()  # or earlier folds' graphs would count towards its limit
            self.loss = torch.compile(self._loss, dynamic=False)
        self.replay = Replay(self.weights) if runtime.graphs and chosen.replays_graphs else None

    @property
    def rate(self) -> float:
        """The learning rate of the last step, as the optimiser itself holds it."""
        return float(self.rule.param_groups[0]["lr"])

    def step(self, number: int, parts: Iterable[Part]) -> Tensor:
        """Take step ``number`` on these parts of its batch, and return their share of its loss.

        After ``torch.OutOfMemoryError``, the step may be taken again in smaller parts.
        """
        self.rule.zero_grad()
        total = torch.zeros((), device=self.device)
        for inputs, targets, rows, size in parts:
            self.generator.manual_seed(hash((self.settings.seed, number)) % 2**63)  # a resumed run drops the same units
            backward = partial(self._backward, rows, size)
            if self.replay:
                total += self.replay.run(backward, inputs, targets, (rows, size))
            else:
                total += backward(inputs, targets)
        try:
            self._update(number)
        except torch.OutOfMemoryError as error:  # too late to start the step again
            raise MemoryError from error
        return total

    def _backward(self, rows: range, size: int, inputs: Inputs, targets: Tensor) -> Tensor:
        with batch_part(rows, size):
            loss = self.loss(inputs, targets) * (len(rows) / size)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def _loss(self, inputs: Inputs, targets: Tensor) -> Tensor:
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            output = self.model(inputs)
        return self.model.loss(output, targets)

    def _update(self, number: int) -> None:
        for group, rate in zip(self.rule.param_groups, self.rates, strict=False):
            group["lr"] = rate * rate_factor(number, self.steps, self.settings)
        if self.group.size > 1:
            self._sum_gradients()
        self.scaler.unscale_(self.rule)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, self.settings.clip_norm, foreach=True)
        self.scaler.step(self.rule)
        self.scaler.update()

    def _sum_gradients(self) -> None:
        """Over the processes, in one exchange. DDP would make the host wait to find unused weights.

        The hosts first agree on which are used. That also shows a failed process before a GPU can wait for it.
        """
        users = self.group.sum(torch.tensor([int(weight.grad is not None) for weight in self.weights])).tolist()
        used = [weight for weight, count in zip(self.weights, users, strict=True) if count]
        own = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in used]
        summed = self.group.sum(torch.cat([gradient.flatten() for gradient in own]))
        for weight, gradient in zip(used, summed.split([weight.numel() for weight in used]), strict=True):
            weight.grad = gradient.view_as(weight)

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

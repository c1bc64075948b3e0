"""The training loop. It takes a model with any weights, and batches from anywhere."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsscli.config.settings import RuntimeSettings, TrainSettings
from fsscli.errors import FssError
from fsscli.models.base import Architecture
from fsscli.progress import Reporter
from fsscli.store.files import write_text
from fsscli.store.runs import Run
from fsscli.training.group import ProcessGroup
from fsscli.training.optimiser import Optimiser, Part

LOG_STEPS = 20  # losses leave the device only this often


class _Taken(NamedTuple):
    step: int
    loss: Tensor  # this process's share
    rate: float


class Loop:
    """Trains ``model`` in place, on the device that it is on, for ``steps`` steps.

    With a ``run`` that has been created, it keeps a log and checkpoints there, and starts from the last checkpoint.
    """

    def __init__(
        self,
        model: Architecture,
        settings: TrainSettings,
        steps: int,
        run: Run | None = None,
        group: ProcessGroup | None = None,
        runtime: RuntimeSettings | None = None,
    ) -> None:
        runtime = runtime or RuntimeSettings()
        self.model, self.steps, self.batch_size = model, steps, settings.batch_size
        self.run, self.group, self.checkpoint_seconds = run, group or ProcessGroup(), runtime.checkpoint_seconds
        self.optimiser = Optimiser(model, settings, steps, self.group, runtime)
        self.done = 0  # steps
        self._unlogged: list[_Taken] = []
        if run and run.resume_state.is_file():
            tensors, header = run.load(run.resume_state)
            self.optimiser.restore(tensors, header["scaler"])
            self.done = int(header["step"])

    def train(
        self,
        batches: Iterable[Iterable[Part]],
        reporter: Reporter | None = None,
        title: str = "Training",
        board: Any = None,
    ) -> list[float]:
        """Take the steps after ``done``, and return their losses.

        ``batches`` gives, for each of them, this process's parts of the batch. ``board`` is a TensorBoard writer.
        After ``torch.OutOfMemoryError``, it may be called again.
        """
        if self.optimiser.replay:
            self.optimiser.replay.forget()
        if self.run and self.group.leads:
            write_text(self.run.log, "".join(json.dumps(line) + "\n" for line in self.run.metrics()[: self.done]))
        stream, saved = iter(batches), time.monotonic()
        losses: list[float] = []
        progress = (reporter or Reporter()).track(title, self.steps * self.batch_size, self.done * self.batch_size)
        with progress as advance, _signals_held() as signals:
            while self.done < self.steps:
                parts = next(stream, None)
                if parts is None:
                    raise ValueError(f"The batches ended after step {self.done} of {self.steps}.")
                loss = self.optimiser.step(self.done, parts)
                self.done += 1
                self._unlogged.append(_Taken(self.done, loss, self.optimiser.rate))
                advance(self.batch_size)
                due = self.group.any(bool(signals) or time.monotonic() - saved >= self.checkpoint_seconds)
                if due or self.done == self.steps or len(self._unlogged) >= LOG_STEPS:
                    losses += self._log(self._unlogged, board)
                    self._unlogged.clear()
                if due:
                    self._save_checkpoint()
                    saved = time.monotonic()
                    if self.group.any(bool(signals)):
                        raise KeyboardInterrupt  # even if the signal's own handler lets it pass
        if self.run and self.group.leads:
            self.run.save(self.run.weights, self.model.state_dict(), {"step": self.steps})
            self.run.resume_state.unlink(missing_ok=True)
        return losses

    def _save_checkpoint(self) -> None:
        if self.run and self.group.leads:
            tensors, scaler = self.optimiser.state()
            self.run.save(self.run.resume_state, tensors, {"step": self.done, "scaler": scaler})

    def _log(self, taken: list[_Taken], board: Any) -> list[float]:
        """Record these steps and return their losses, or stop before anything that is not finite can be saved."""
        losses: list[float] = self.group.sum(torch.stack([item.loss for item in taken])).tolist()
        if not math.isfinite(sum(losses) + torch.nn.utils.get_total_norm(self.model.parameters()).item()):
            message = f"The loss or the weights stopped being finite by step {self.done}. Lower train.lr."
            if self.run and self.run.resume_state.is_file():
                message += f" The last good checkpoint is {self.run.resume_state}."
            raise FssError(message)
        lines = [
            {"step": item.step, "episodes": item.step * self.batch_size, "loss": loss, "lr": item.rate}
            for item, loss in zip(taken, losses, strict=True)
        ]
        if self.run and self.group.leads:
            with self.run.log.open("a", encoding="utf-8") as log:
                log.writelines(json.dumps(line) + "\n" for line in lines)
        if board:
            for line in lines:
                board.add_scalar("loss", line["loss"], line["step"])
                board.add_scalar("lr", line["lr"], line["step"])
        return losses


@contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that a step can end and be saved; deliver the first on leaving."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])

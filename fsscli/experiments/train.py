"""The training loop of every architecture."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from fsscli import __version__
from fsscli.data.episodes import Episode, View, episode_stream, varied
from fsscli.data.views import PLAIN_VIEWS
from fsscli.errors import FssError
from fsscli.experiments.batches import views_of
from fsscli.experiments.experiment import Experiment
from fsscli.store.files import digest_of, write_text
from fsscli.store.runs import Run
from fsscli.training.optimiser import Optimiser

LOG_STEPS = 20  # losses leave the device only this often


@dataclass(frozen=True)
class Trained:
    run: Run
    episodes: int = 0  # trained by this call
    seconds: float = 0.0


class Training:
    """One fold's training. Making one checks the pools, and does no long work."""

    def __init__(self, experiment: Experiment, fold: int) -> None:
        self.experiment, self.fold = experiment, fold
        self.settings = settings = experiment.recipe.train
        if settings.batch_size < experiment.session.group.size:
            raise FssError(
                f"train.batch_size={settings.batch_size} is the batch of all {experiment.session.group.size} processes "
                "together. Raise it, or start fewer."
            )
        self.pools = experiment.pools(fold, "train", settings.shots)
        episodes = min(settings.epochs * len(self.pools.queries), settings.max_episodes or math.inf)
        self.steps = math.ceil(episodes / settings.batch_size)
        self.inputs = {
            "settings": experiment.trained_settings(),
            "texts": digest_of(experiment.texts),
            "data": experiment.session.dataset.fingerprint,
        }
        self.name = f"{experiment.recipe.arch}-{experiment.dataset.kind}-{digest_of(self.inputs)[:8]}"
        self.run = Run(experiment.session.workdir / "runs" / self.name / f"fold{fold}")

    def batches(self, first_step: int = 0) -> Iterator[list[Episode]]:
        """Each step's episodes, for all processes together."""
        settings, dataset, size = self.settings, self.experiment.dataset, self.settings.batch_size
        live = self.experiment.recipe.features == "live"
        views = range(PLAIN_VIEWS, 2**31) if live else range(settings.views)
        stream = episode_stream(
            dataset, self.pools, settings.shots, settings.seed, views, first_step * size, settings.balance
        )
        for step in range(first_step, self.steps):
            yield varied(dataset, self.pools, list(islice(stream, size)), step, settings, views)

    def _views(self) -> set[View]:
        """Those that the episodes will read; a short run needs few."""
        views: set[View] = set()
        for batch in self.batches():
            views.update(views_of(batch))
            if len(views) >= len(self.pools.queries) * self.settings.views:
                break
        return views

    def train(self, tensorboard: bool = False) -> Trained:
        """Train from the start or the last checkpoint. A finished run is left as it is."""
        return self.experiment.session.mending(lambda: self._train(tensorboard))

    def _train(self, tensorboard: bool) -> Trained:
        experiment, run, session = self.experiment, self.run, self.experiment.session
        writer_class = _tensorboard_writer() if tensorboard and session.group.leads else None
        with ExitStack() as stack:
            if session.group.any(not run.finished):
                stack.enter_context(session.writing(run.folder))
            if run.finished:
                session.reporter.note(f"Fold {self.fold} is already trained: {run.folder}")
                return Trained(run)
            if self.pools.left_out:
                session.reporter.note(f"Too few train images, so left out: {', '.join(self.pools.left_out)}.")
            experiment.prepare(self._views())
            experiment.release_encoders()
            model = experiment.new_model(chain.from_iterable(self.batches()))
            optimiser = Optimiser(model, self.settings, self.steps, session.device, session.group)
            first = self._resume(optimiser) if run.resume_state.is_file() else 0
            if session.group.leads:
                if first == 0:
                    self._start(model.channels)
                write_text(run.log, "".join(json.dumps(line) + "\n" for line in run.metrics()[:first]))
            writer = (
                stack.enter_context(writer_class(run.folder / "tensorboard", purge_step=first + 1))
                if writer_class
                else None
            )
            started = time.perf_counter()
            self._loop(optimiser, first, writer)
            seconds = time.perf_counter() - started
            if session.group.leads:
                run.save(run.weights, optimiser.model.state_dict(), {"step": self.steps})
                run.resume_state.unlink(missing_ok=True)
        return Trained(run, (self.steps - first) * self.settings.batch_size, seconds)

    def _start(self, channels: dict[str, int]) -> None:
        dataset = self.experiment.dataset
        facts = {
            "id": f"{self.name}/fold{self.fold}",
            "fss": __version__,
            "fold": self.fold,
            "data_title": dataset.title,
            "trained_classes": [dataset.name_of(label) for label in self.pools.images],
            "channels": channels,
            "episodes": self.steps * self.settings.batch_size,
        }
        self.run.create(self.experiment.recipe, facts | self.inputs)

    def _resume(self, optimiser: Optimiser) -> int:
        tensors, header = self.run.load(self.run.resume_state)
        optimiser.restore(tensors, header["scaler"])
        self.experiment.session.reporter.note(f"Resuming fold {self.fold} at step {header['step']} of {self.steps}.")
        return int(header["step"])

    def _loop(self, optimiser: Optimiser, first: int, writer: Any) -> None:
        size, interval = self.settings.batch_size, self.experiment.recipe.runtime.checkpoint_seconds
        title = f"Training {self.experiment.recipe.arch}, fold {self.fold}"
        pending: list[tuple[int, Tensor, float]] = []
        saved = time.monotonic()
        group = self.experiment.session.group
        own, most = group.span(size), self.experiment.recipe.runtime.micro_batch or size
        parts = [own[start : start + most] for start in range(0, len(own), most)]
        groups = (batch[rows.start : rows.stop] for batch in self.batches(first) for rows in parts)
        loaded = self.experiment.batches(groups, optimiser.model)
        with (
            self.experiment.session.reporter.track(title, self.steps * size, first * size) as advance,
            _signals_held() as signals,
        ):
            for step in range(first + 1, self.steps + 1):
                pairs = zip(parts, loaded, strict=False)
                taken = ((rows, batch.inputs, batch.targets) for rows, batch in pairs if batch.targets is not None)
                pending.append((step, optimiser.step(step - 1, taken), optimiser.rate))
                advance(size)
                due = group.any(bool(signals) or time.monotonic() - saved >= interval)
                if due or step == self.steps or len(pending) >= LOG_STEPS:
                    self._log(pending, optimiser, writer)
                    pending.clear()
                if due:
                    if group.leads:
                        tensors, scaler = optimiser.state()
                        self.run.save(self.run.resume_state, tensors, {"step": step, "scaler": scaler})
                    saved = time.monotonic()
                    if group.any(bool(signals)):
                        raise KeyboardInterrupt  # even if the signal's own handler lets it pass

    def _log(self, pending: list[tuple[int, Tensor, float]], optimiser: Optimiser, writer: Any) -> None:
        """Record these steps, or stop before anything that is not finite can be saved."""
        losses = optimiser.group.sum(torch.stack([loss for _, loss, _ in pending])).tolist()
        if not math.isfinite(sum(losses) + torch.nn.utils.get_total_norm(optimiser.model.parameters()).item()):
            kept = f" The last good checkpoint is {self.run.resume_state}." if self.run.resume_state.is_file() else ""
            raise FssError(
                f"The loss or the weights stopped being finite by step {pending[-1][0]}. Lower train.lr.{kept}"
            )
        if not optimiser.group.leads:
            return
        with self.run.log.open("a", encoding="utf-8") as log:
            for (step, _, rate), loss in zip(pending, losses, strict=True):
                line = {"step": step, "episodes": step * self.settings.batch_size, "loss": loss, "lr": rate}
                log.write(json.dumps(line) + "\n")
                for name in ("loss", "lr") if writer else ():
                    writer.add_scalar(name, line[name], step)


def _tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise FssError("--tensorboard needs TensorBoard. Run: pip install tensorboard") from error
    return SummaryWriter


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

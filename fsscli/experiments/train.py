"""Training on one fold: its run folder, and its episodes as batches for the loop."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, tee
from typing import Any

from fsscli import __version__
from fsscli.data.episodes import Episode, View, episode_stream, varied
from fsscli.data.folds import novel_labels
from fsscli.data.views import PLAIN_VIEWS
from fsscli.devices import hardware, within_memory
from fsscli.errors import FssError, listed
from fsscli.experiments.batches import views_of
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.naming import steps_of
from fsscli.formats.names import benchmark_key
from fsscli.models.base import Architecture
from fsscli.store.files import digest_of
from fsscli.store.rescoring import check_encoders
from fsscli.store.runs import Run, locate_weights, named_runs
from fsscli.training.loop import Loop
from fsscli.training.optimiser import Part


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
        self.steps = steps_of(experiment.recipe, len(self.pools.queries))
        self.start = named_runs(locate_weights(settings.weights), [fold])[0][0] if settings.weights else None
        if self.start:
            check_encoders(self.start, experiment.backbones)
        self.inputs = {
            "settings": experiment.trained_settings(),
            "texts": digest_of(experiment.texts),
            "data": experiment.session.dataset.fingerprint,
        }
        self.name = experiment.session.run_names.name(experiment.recipe, self.inputs, experiment.dataset)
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

    @cached_property
    def views(self) -> set[View]:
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
                session.reporter.note(f"Too few train images, so left out: {listed(self.pools.left_out)}.")
            _ = experiment.text  # it can be refused
            self._record({})  # from now on, the run counts as a reader of its caches
            if seen := self.seen_test_classes():
                session.reporter.note(
                    f"The starting weights trained on {listed(seen)}, so fold {self.fold} will have no few-shot score."
                )
            experiment.prepare(self.views)
            experiment.release_encoders()
            model = self.new_model(chain.from_iterable(self.batches()))
            self._record(model.channels)
            loop = Loop(model, self.settings, self.steps, run, session.group, experiment.recipe.runtime)
            if loop.done:
                session.reporter.note(f"Resuming fold {self.fold} at step {loop.done} of {self.steps}.")
            board = None
            if writer_class:
                board = stack.enter_context(writer_class(run.folder / "tensorboard", purge_step=loop.done + 1))
            title, started = f"Training {experiment.recipe.arch}, fold {self.fold}", time.perf_counter()
            episodes = (self.steps - loop.done) * self.settings.batch_size
            within_memory(
                lambda most: loop.train(
                    self.parts(model, self.batches(loop.done), most), session.reporter, title, board
                ),
                self.micro_batch(model),
                session.reporter,
            )
            return Trained(run, episodes, time.perf_counter() - started)

    def new_model(self, episodes: Iterable[Episode]) -> Architecture:
        model = self.experiment.new_model(episodes, self.start)
        if not list(model.parameters()):
            raise FssError(
                f"{self.experiment.recipe.arch} has no weights to train. Score it with fss evaluate --prior."
            )
        return model

    def inherited_classes(self) -> list[str]:
        """Those that the starting weights trained on."""
        return list(self.start.facts["trained_classes"]) if self.start else []

    def seen_test_classes(self) -> list[str]:
        """Those of the fold that the starting weights trained on."""
        dataset, seen = self.experiment.session.dataset, set(map(benchmark_key, self.inherited_classes()))
        tested = map(dataset.name_of, novel_labels(dataset, self.fold, self.experiment.recipe.data))
        return [name for name in tested if benchmark_key(name) in seen]

    def _record(self, channels: dict[str, int]) -> None:
        if not self.experiment.session.group.leads or self.run.resume_state.is_file():
            return
        dataset = self.experiment.dataset
        classes = [*map(dataset.name_of, self.pools.images), *self.inherited_classes()]
        facts = {
            "id": f"{self.name}/fold{self.fold}",
            "fss": __version__,
            "fold": self.fold,
            "data_title": dataset.title,
            "trained_classes": list(dict.fromkeys(classes)),
            "channels": channels,
            "episodes": self.steps * self.settings.batch_size,
        }
        self.run.create(self.experiment.recipe, facts | self.inputs)

    def micro_batch(self, model: Architecture) -> int:
        """Episodes in one forward pass: all of this process's, unless a setting or the device's memory allows fewer."""
        session, settings = self.experiment.session, self.settings
        machine, own = hardware(session.device), len(session.group.span(settings.batch_size))
        most = self.experiment.recipe.runtime.micro_batch
        if most is None and machine.has_own_memory:
            most = max(1, model.images_per_batch(machine) // (1 + max(settings.shots, settings.max_shots)))
        return min(own, most or own)

    def parts(self, model: Architecture, batches: Iterable[list[Episode]], most: int) -> Iterator[Iterator[Part]]:
        """For each step, this process's episodes in parts of at ``most`` so many. They load on demand."""
        size = self.settings.batch_size
        own = self.experiment.session.group.span(size)
        spans = [own[start : start + most] for start in range(0, len(own), most)]
        batches, steps = tee(batches)
        groups = (batch[rows.start : rows.stop] for batch in batches for rows in spans)
        loaded = self.experiment.batches(groups, model)

        def one_step() -> Iterator[Part]:
            for rows in spans:
                batch = next(loaded)
                assert batch.targets is not None
                yield Part(batch.inputs, batch.targets, rows, size)

        return (one_step() for _ in steps)


def _tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise FssError("--tensorboard needs TensorBoard. Run: pip install tensorboard") from error
    return SummaryWriter

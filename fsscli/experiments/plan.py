"""What a command will cost on this machine, told before it starts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fsscli.data.episodes import Episode, View
from fsscli.experiments import probe
from fsscli.experiments.batches import LABELS_SHARE, memory_limit, views_of
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.features import CachedSource, FeatureSource, NoRoom
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.formats.tables import Table, Value
from fsscli.store.files import digest_of
from fsscli.store.rescoring import is_rescorable
from fsscli.store.runs import Run

# What is stored beside the weights and the counts.
LOG_LINE_BYTES, TENSOR_HEADER_BYTES, RUN_BYTES, RESULT_BYTES = 85, 100, 7000, 4500
KEPT_ENCODERS = 2  # stay loaded for the first job; a grid may have many more
TIMED_TRAINING = ("train.shots", "train.max_shots", "train.batch_size", "train.optimizer", "train.precision")


@dataclass
class Work:
    unit: str
    count: int = 0
    seconds: float = 0.0
    bytes: int = 0


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.{0 if seconds >= 10 * length else 1}f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def first_sights(reads: float, distinct: float, capacity: float) -> float:
    """How many random ``reads`` of ``distinct`` images find theirs not in a memory that holds ``capacity``."""
    return distinct + (reads - distinct) * max(0.0, 1 - capacity / distinct)


class Plan:
    """Add the jobs in the order in which they will run. Each kind is timed once, for a few steps."""

    def __init__(self, session: Session) -> None:
        self._session, self._notes = session, dict[str, str]()
        self._work: dict[str, Work] = {}
        self._cached: dict[str, set[str]] = defaultdict(set)  # the keys that earlier jobs will add, by encoder
        self._runs: set[Run] = set()
        self._encoding: dict[str, float] = {}
        self._rates: dict[str, probe.Rates] = {}

    @classmethod
    def of(cls, session: Session, add_jobs: Callable[["Plan"], object]) -> "Plan":
        def made() -> Plan:
            plan = cls(session)
            add_jobs(plan)
            return plan

        return session.mending(made)

    def _add(self, step: str, unit: str, count: float, seconds: float, size: int = 0) -> None:
        work = self._work.setdefault(step, Work(unit))
        work.count += round(count)
        work.seconds += seconds
        work.bytes += size

    def _encode(self, step: str, source: FeatureSource, views: float, size: int = 0) -> None:
        if source.id not in self._encoding:
            self._encoding[source.id] = probe.encoding_seconds(source)
            if len(self._encoding) > KEPT_ENCODERS:
                self._session.encoders.pop(source.id, None)
        self._add(step, "views", views, views * self._encoding[source.id] / self._session.group.size, size)

    def cache(self, experiment: Experiment, views: Iterable[View], or_live: bool = True) -> list[FeatureSource]:
        """Add what the caches lack of these views. Return the sources that will encode live instead."""
        _ = experiment.text if or_live else None  # a bad prompt file is refused first
        live, views = [], list(views)
        for source in experiment.sources.values():
            if not isinstance(source, CachedSource):
                live.append(source)
                continue
            missing = source.missing(views) - self._cached[source.id]
            try:
                source.check_room(len(missing), self.bytes)
            except NoRoom as error:
                self._notes[source.id] = f"{error} Training and scoring will encode them live."
                if or_live:
                    live.append(source)
                    continue
            if missing:
                self._cached[source.id] |= missing
                self._encode(f"cache {source.backbone.name}", source, len(missing), source.bytes_for(len(missing)))
        return live

    def _timed(self, experiment: Experiment, measure: Callable[[], probe.Rates], *more: Any) -> probe.Rates:
        settings = {
            key: value
            for key, value in experiment.trained_settings().items()
            if key in TIMED_TRAINING
            or not (
                key.startswith(("train.", "data.", "augment.")) or is_rescorable(experiment.recipe.arch, key, value)
            )
        }
        key = digest_of([settings, experiment.training, experiment.text_mode, *more])
        if key not in self._rates:
            self._rates[key] = measure()
        return self._rates[key]

    def _images(
        self,
        experiment: Experiment,
        rates: probe.Rates,
        live: Sequence[FeatureSource],
        groups: Iterable[tuple[float, float]],
    ) -> float:
        """Add the live encoding for ``groups`` of reads and distinct images. Return the seconds of the head's part."""
        limit = memory_limit(experiment.recipe, self._session.device, rates.model, bool(live))
        capacity = limit * (1 - LABELS_SHARE) / rates.image_bytes
        count = sum(first_sights(reads, distinct, capacity) for reads, distinct in groups)
        for source in live:
            self._encode(f"encode {source.backbone.name} live", source, count)
        return count * rates.image / self._session.group.size

    def train(self, training: Training) -> None:
        run, experiment, settings = training.run, training.experiment, training.settings
        if self._session.group.any(not run.finished) and run not in self._runs:
            self._runs.add(run)
            live = self.cache(experiment, training.views)
            rates = self._timed(experiment, lambda: probe.training_rates(training))
            steps = training.steps - (run.load(run.resume_state)[1]["step"] if run.resume_state.is_file() else 0)
            episodes = steps * settings.batch_size
            first = list(islice(training.batches(), probe.CANDIDATES))
            reads = max(1.0, steps * sum(len(views_of(batch)) for batch in first) / len(first))
            distinct = reads if experiment.recipe.features == "live" else min(reads, len(training.views))
            seconds = (
                rates.start + episodes * rates.episode + self._images(experiment, rates, live, [(reads, distinct)])
            )
            weights = sum(values.nbytes + TENSOR_HEADER_BYTES for values in rates.model.state_dict().values())
            self._add("train", "episodes", episodes, seconds, weights + steps * LOG_LINE_BYTES + RUN_BYTES)

    def score(self, evaluation: Evaluation) -> None:
        experiment, episodes = evaluation.experiment, [*evaluation.threshold_episodes, *evaluation.distinct]
        live = self.cache(experiment, set(views_of(episodes)))
        rates = self._timed(experiment, lambda: probe.scoring_rates(evaluation), evaluation.shots)
        by_class: dict[int, list[Episode]] = defaultdict(list)  # as they are scored
        for episode in episodes:
            by_class[episode.label].append(episode)
        groups = [(len(views), len(set(views))) for views in map(views_of, by_class.values())]
        seconds = rates.start + len(episodes) * rates.episode / self._session.group.size
        seconds += self._images(experiment, rates, live, groups)
        stored = sum(map(len, evaluation.episodes)) * 8 * (6 + evaluation.shots) + RESULT_BYTES
        self._add("score", "episodes", len(episodes), seconds, stored)

    @property
    def seconds(self) -> float:
        return sum(work.seconds for work in self._work.values())

    @property
    def bytes(self) -> int:
        return sum(work.bytes for work in self._work.values())

    def summary(self) -> dict[str, Any]:
        steps = [{"step": step, **vars(work)} for step, work in self._work.items()]
        return {"seconds": self.seconds, "bytes": self.bytes, "steps": steps, "notes": list(self._notes.values())}

    def table(self, title: str) -> Table:
        rows: list[list[Value]] = [
            [step, f"{work.count:,} {work.unit}", duration(work.seconds), size(work.bytes)]
            for step, work in self._work.items()
        ]
        if len(rows) != 1:
            rows.append(["in all", "" if rows else "nothing", duration(self.seconds), size(self.bytes)])
        return Table(f"Plan: {title}", ["step", "work", "time, about", "disk"], rows, list(self._notes.values()))

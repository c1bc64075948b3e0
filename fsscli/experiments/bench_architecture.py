"""The stages of fss bench that a researcher waits for, on generated images and random weights."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fsscli.data.episodes import View
from fsscli.data.shapes import ShapesReader
from fsscli.devices import hardware, pick_device
from fsscli.experiments.bench_labelling import SIZE
from fsscli.experiments.cache import cache_features
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.labelling.predict import label_folder
from fsscli.segmenter.segmenter import Segmenter
from fsscli.store.backbones.base import RANDOM
from fsscli.store.backbones.registry import BACKBONES

ARCHITECTURE_STAGES = ("encode", "cache read", "train", "evaluate 1-shot", "evaluate 5-shot", "predict")
FEWEST_IMAGES = 8  # in each split


class ArchitectureBench:
    """``stages`` runs them in order from an empty folder, and gives each one's seconds an item."""

    def __init__(
        self, arch: str, recipe: str, overrides: Mapping[str, Any], device: str, folder: Path, short: bool = False
    ) -> None:
        chosen = hardware(pick_device(device))
        images = FEWEST_IMAGES if short else chosen.bench_images
        # Episodes share the work on an image, so a short pass has as many for each.
        self.episodes = chosen.bench_episodes * images // chosen.bench_images
        # Four classes, three to an image, fill a 5-shot pool from few images.
        self.session = Session(folder, ShapesReader(folder / "shapes", 4, images, images, SIZE), device)
        self.arch, self.recipe, self.overrides, self.bytes_per_view = arch, recipe, overrides, 0.0

    def experiment(self, training: bool = False, shots: int = 1) -> Experiment:
        settings = {f"{name}.weights": RANDOM for name in BACKBONES} | {
            "features": "cache", "data.novel_images": "keep", "train.views": 1, "train.epochs": self.episodes,
            "train.max_episodes": self.episodes, "eval.seeds": 1, "eval.shots": shots, "eval.episodes": self.episodes,
        }  # fmt: skip
        recipe = self.session.recipe(self.recipe, self.arch, {**settings, **self.overrides})
        return Experiment(self.session, recipe, training)

    def stages(self) -> Iterator[float]:
        session, experiment = self.session, self.experiment()
        dataset, encoded = session.dataset, cache_features(experiment)
        views = [View(image) for image in range(len(dataset.samples))]
        self.bytes_per_view = encoded.bytes / len(views)
        yield encoded.seconds / len(views)
        started = time.perf_counter()
        for source in experiment.sources.values():
            for view in views:
                source.finish(source.load([view]))
        yield (time.perf_counter() - started) / len(views)
        trained = Training(self.experiment(training=True), 0).train()
        yield trained.seconds / trained.episodes
        for shots in (1, 5):
            result = Evaluation(self.experiment(shots=shots), 0, trained.run).score()
            yield result.seconds / result.computed
        segmenter = Segmenter(
            trained.run, str(session.device), reporter=session.reporter, fit=False, cache=session.workdir
        )
        label = int(dataset.areas[0, 1:].argmax()) + 1
        segmenter.add_example(dataset.image_path(0), dataset.labels(0) == label, name=dataset.name_of(label))
        paths = [dataset.image_path(view.image) for view in views[len(views) // 2 :]]
        labelled = label_folder(segmenter, paths, session.workdir / "masks", set(), absence=False)
        yield labelled.seconds / labelled.images

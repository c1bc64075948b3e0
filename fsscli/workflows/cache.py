"""Filling the feature cache ahead of training."""

from collections.abc import Sequence

from fsscli.data.episodes import View
from fsscli.data.folds import all_pools
from fsscli.workflows.experiment import Experiment
from fsscli.workflows.features import CachedSource, CacheReport


def cache_features(experiment: Experiment, folds: Sequence[int] | None = None) -> CacheReport:
    """Encode the training views and the val images: all of them, or those that ``folds`` use."""
    dataset, recipe = experiment.dataset, experiment.recipe
    if recipe.features == "live":
        experiment.session.reporter.note("This recipe encodes live. To use a cache, add --set features=cache.")
        return CacheReport()
    images = set(range(len(dataset.samples)))
    if folds is not None:
        pools = [all_pools(dataset, fold, split, recipe.data) for fold in folds for split in ("train", "val")]
        images = {image for pool in pools for image in pool.queries}
    counts = {"train": recipe.train.views, "val": 1}
    views = [View(image, number) for image in images for number in range(counts[dataset.samples[image].split])]
    total = CacheReport()
    for name, backbone in experiment.backbones.items():
        report = CachedSource(experiment.session, recipe, backbone, experiment.needs[name]).prepare(views)
        total = CacheReport(**{key: value + getattr(report, key) for key, value in vars(total).items()})
    return total

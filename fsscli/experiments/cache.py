"""Filling the feature cache ahead of training, and looking after its folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fsscli.data.episodes import View
from fsscli.data.folds import all_pools
from fsscli.errors import FssError, suggest
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.features import CachedSource, CacheReport, NoRoom
from fsscli.progress import Reporter
from fsscli.store.cache import FeatureCache
from fsscli.store.files import Damaged, remove_folder
from fsscli.store.runs import Run, shipped_runs


def views_to_cache(experiment: Experiment, folds: list[int] | None = None) -> list[View]:
    """The training views and the val images: all of them, or those that ``folds`` use."""
    dataset, recipe = experiment.dataset, experiment.recipe
    views: set[View] = set()
    for split, count in (("train", recipe.train.views), ("val", 1)):
        images: list[int] = dataset.in_split(split).nonzero()[0].tolist()
        if folds is not None:
            pools = [all_pools(dataset, fold, split, recipe.data) for fold in experiment.folds(folds)]
            images = [image for pool in pools for image in pool.queries]
        views.update(View(image, number) for image in images for number in range(count))
    return sorted(views)


def cache_features(experiment: Experiment, folds: list[int] | None = None, verify: bool = False) -> CacheReport:
    dataset, recipe, session = experiment.dataset, experiment.recipe, experiment.session
    if recipe.features == "live":
        session.reporter.note("This recipe encodes live. To use a cache, add --set features=cache.")
        return CacheReport()
    views = views_to_cache(experiment, folds)
    total = CacheReport()
    for name, backbone in experiment.backbones.items():
        source = CachedSource(session, dataset, recipe, backbone, experiment.needs[name])
        if verify:
            with session.writing(source.cache.folder):
                if session.group.leads:
                    for error in source.cache.verify():
                        session.reporter.note(f"{error} Rebuilding it.")
        try:
            report = session.mending(partial(source.prepare, views))
        except NoRoom as error:
            raise FssError(
                f"{error} Use another --workdir, or leave out this step: fss train encodes live what does not fit."
            ) from error
        total.encoded += report.encoded
        total.reused += report.reused
        total.bytes += report.bytes
        total.seconds += report.seconds
    return total


@dataclass(frozen=True)
class CacheFolder:
    name: str
    views: int
    bytes: int
    encoder: dict[str, Any]
    used_by: list[str]  # runs in the work folder, and shipped weights


def list_caches(workdir: Path) -> list[CacheFolder]:
    folders = [*workdir.glob("runs/*"), *shipped_runs().values()]
    settings = {}
    for run in (Run(path.parent) for folder in folders for path in folder.glob("fold*/run.json")):
        try:
            settings[run.folder.parent.name] = run.facts["settings"]
        except Damaged:
            continue
    found = []
    for folder in sorted(path for path in workdir.glob("cache/*") if path.is_dir()):
        cache = FeatureCache(folder, {})
        cache.scan()
        kind = folder.name.split("-")[0]
        wanted = {f"{kind}.{key}": value for key, value in cache.encoder.items() if key != "precision"}
        users = sorted(name for name, used in settings.items() if wanted and wanted.items() <= used.items())
        found.append(CacheFolder(folder.name, len(cache.places), cache.size(), cache.encoder, users))
    return found


def remove_caches(workdir: Path, names: Sequence[str], unused: bool, reporter: Reporter) -> list[CacheFolder]:
    caches = {cache.name: cache for cache in list_caches(workdir)}
    if not names and not unused:
        raise FssError("Say what to remove: names from fss cache list, or --unused.")
    for name in names:
        if name not in caches:
            advice = suggest(name, caches) if caches else "It has none."
            raise FssError(f"{workdir} has no cache called {name}. {advice}")
    chosen = [cache for cache in caches.values() if cache.name in names or (unused and not cache.used_by)]
    for cache in chosen:
        remove_folder(workdir / "cache" / cache.name, reporter)
    return chosen

"""Describing a data set, with all that is wrong with it."""

from dataclasses import dataclass
from typing import Any

from fsscli.config.settings import DataSettings, Recipe
from fsscli.data.dataset import BENCHMARKS, Dataset
from fsscli.data.folds import FOLDS, all_pools, episode_pools, folds_of, least_pixels
from fsscli.errors import FssError, listed
from fsscli.experiments.session import Session
from fsscli.formats.listing import CUSTOM

# Test images of each fold in the lists behind the published tables.
PUBLISHED_QUERIES = {"pascal": [364, 445, 592, 336], "coco": [26_052, 15_305, 13_138, 12_640]}


@dataclass(frozen=True)
class Findings:
    data: str
    fingerprint: str
    complete: bool
    complete_splits: dict[str, bool]
    verdict: str
    classes: list[dict[str, Any]]
    folds: list[dict[str, Any]]
    notes: list[str]
    problems: list[str]


def _val_verdict(dataset: Dataset) -> str:
    benchmark, count = BENCHMARKS[dataset.kind], int(dataset.in_split("val").sum())
    if not dataset.is_complete("val"):
        return (
            f"The val split has {count:,} images, and {benchmark.name} tests on {benchmark.sizes['val'][0]:,}. "
            "Scores on it are not comparable with published ones."
        )
    found = [len(all_pools(dataset, fold, "val", DataSettings()).queries) for fold in FOLDS]
    published = PUBLISHED_QUERIES[dataset.kind]
    match = "match the published lists" if found == published else f"are {found}; the published lists have {published}"
    return f"The val split is the whole {benchmark.name} test set. Its folds' numbers of test images {match}."


def _train_verdict(dataset: Dataset) -> str:
    benchmark, count = BENCHMARKS[dataset.kind], int(dataset.in_split("train").sum())
    usual = benchmark.sizes["train"][0]
    if not dataset.is_complete("train"):
        return (
            f"The train split has {count:,} images, and {benchmark.name} trains on {usual:,}. "
            "Say so beside the scores of a model that is trained on it."
        )
    if dataset.kind == "pascal" and count > usual:
        return f"The train split has more than the usual {usual:,} images; SBD's train_noval.txt would select those."
    return f"The train split is the whole {benchmark.name} training set."


def _verdict(dataset: Dataset) -> str:
    if dataset.kind not in BENCHMARKS:
        return "This is not a published benchmark."
    return f"{_val_verdict(dataset)} {_train_verdict(dataset)}"


def check_dataset(session: Session, recipe: Recipe) -> Findings:
    dataset, settings, shots = session.unchecked_dataset, recipe.data, recipe.train.shots
    notes, problems = list(dataset.notes), list(dataset.problems)
    large = dataset.areas >= least_pixels(dataset, settings)
    sizes = {split: large[dataset.in_split(split)].sum(0).tolist() for split in ("train", "val")}
    tested = folds_of(dataset, settings).tested
    fold_of = {label: fold for fold, labels in enumerate(tested) for label in labels}
    classes = [
        {
            "label": label,
            "name": name,
            "fold": fold_of.get(label),
            "train_pool": sizes["train"][label],
            "val_pool": sizes["val"][label],
        }
        for label, name in enumerate(dataset.classes, 1)
    ]
    folds = []
    for fold in range(len(tested)):
        val = all_pools(dataset, fold, "val", settings)
        row = {"fold": fold, "val_queries": len(val.queries), "val_too_small": val.too_small}
        for rule in ("keep", "drop"):
            train = all_pools(dataset, fold, "train", settings.model_copy(update={"novel_images": rule}))
            row[f"train_{rule}"] = len(train.queries)
        folds.append(row)
        for split in ("train", "val"):
            try:
                left_out = episode_pools(dataset, fold, split, settings, shots).left_out
            except FssError as error:
                (notes if dataset.kind == CUSTOM else problems).append(str(error))  # it may be meant for predict
            else:
                if left_out:
                    notes.append(f"Fold {fold} leaves out of {shots}-shot {split} episodes: {listed(left_out)}.")
    splits = [{sample.digest for sample in dataset.samples if sample.split == split} for split in ("train", "val")]
    if shared := len(splits[0] & splits[1]):
        notes.append(f"{shared} val images have an identical copy in train.")
    return Findings(
        data=dataset.title,
        fingerprint=dataset.fingerprint,
        complete=dataset.complete,
        complete_splits={split: dataset.is_complete(split) for split in ("train", "val")},
        verdict=_verdict(dataset),
        classes=classes,
        folds=folds,
        notes=list(dict.fromkeys(notes)),
        problems=problems,
    )

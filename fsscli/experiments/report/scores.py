"""An evaluation as JSON and as tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsscli.errors import listed
from fsscli.formats.tables import Table, Value
from fsscli.store.results import Result


def mean_miou(results: Sequence[Result]) -> float:
    return float(np.mean([result.scores.miou for result in results]))


def mean_fb_iou(results: Sequence[Result]) -> float:
    return float(np.mean([result.scores.fb_iou for result in results]))


def spread(results: Sequence[Result]) -> float | None:
    """The standard deviation over seeds of the mean over folds. None if the seeds only repeat each other."""
    if all(result.scores.is_exhausted for result in results):
        return None
    by_seed = [result.scores.miou_by_seed for result in results]
    seeds = min(map(len, by_seed))
    return float(np.mean([scores[:seeds] for scores in by_seed], 0).std(ddof=1)) if seeds > 1 else None


def caveats(results: Sequence[Result]) -> list[str]:
    """What a reader must know before quoting these scores."""
    facts = results[0].facts
    rules = sorted({result.facts["recipe"]["data"]["novel_images"] for result in results})
    text = "" if facts["recipe"]["eval"].get("text", True) else "no class names, "
    seeds = "1 seed" if facts["seeds"] == 1 else f"{facts['seeds']} seeds"
    episodes = f"{seeds} of {facts['episodes']:,} episodes"
    if all(result.scores.is_exhausted for result in results):
        episodes = f"{sum(result.scores.episodes for result in results):,} distinct episodes"
    elif "list" in facts:
        episodes += f" from {Path(facts['recipe']['eval']['episode_list']).name}"
    if own_folds := facts["recipe"]["data"].get("folds"):
        episodes += f"; folds from {Path(own_folds).name}"
    notes = [
        f"Data: {facts['data_title']}, fingerprint {facts['data']}. {facts['shots']}-shot, {text}"
        f"{episodes}; data.novel_images={' and '.join(rules)}."
    ]
    for result in results:
        fold, left_out = result.facts["fold"], result.facts["left_out"]
        if result.scores.is_exhausted:
            notes.append(
                f"Fold {fold} has only {result.scores.episodes:,} distinct episodes, which every seed repeats. "
                "Its score is rough, and has no spread."
            )
        if result.facts["trained_on"]:
            notes.append(
                f"Fold {fold} is NOT a few-shot score: the model trained on {listed(result.facts['trained_on'])}."
            )
        if left_out:
            counts = listed(f"{name} ({count})" for name, count in left_out.items())
            notes.append(f"Fold {fold}, left out of the mean for too few images: {counts}.")
        undrawn = [name for name, count in result.scores.episodes_per_class.items() if not count]
        if undrawn:
            notes.append(f"Fold {fold}, left out of the mean because no episode drew them: {listed(undrawn)}.")
    return list(dict.fromkeys(notes))


def summary(results: Sequence[Result]) -> dict[str, Any]:
    facts = results[0].facts
    own = ("fold", "run", "prior", "threshold", "trained_on", "left_out", "too_small", "recipe")
    folds = [
        {
            "miou": result.scores.miou,
            "miou_std": spread([result]),
            "miou_by_seed": result.scores.miou_by_seed.tolist(),
            "fb_iou": result.scores.fb_iou,
            "per_class": result.scores.per_class,
            "episodes_per_class": result.scores.episodes_per_class,
            **{key: result.facts[key] for key in own},
        }
        for result in results
    ]
    return {
        "miou": mean_miou(results),
        "miou_std": spread(results),
        "fb_iou": mean_fb_iou(results),
        "episodes": sum(result.scores.episodes for result in results),
        "distinct_episodes": sum(result.computed for result in results),
        "seconds": sum(result.seconds for result in results),
        "shots": facts["shots"],
        "seeds": facts["seeds"],
        "fingerprint": facts["data"],
        "version": facts["fss"],
        "folds": folds,
        "notes": caveats(results),
    }


def tables(results: Sequence[Result]) -> list[Table]:
    per_class: list[list[Value]] = [
        [result.facts["fold"], name, result.scores.per_class.get(name), count]
        for result in results
        for name, count in result.scores.episodes_per_class.items()
    ]
    groups = [(str(result.facts["fold"]), [result]) for result in results]
    if len(results) > 1:
        groups.append(("mean", list(results)))
    per_fold: list[list[Value]] = [
        [name, mean_miou(group), spread(group), mean_fb_iou(group)] for name, group in groups
    ]
    notes = caveats(results)
    if small := sum(result.facts["too_small"] for result in results):
        least = results[0].facts["settings"]["data.min_pixels"]
        notes.append(f"{small} images were not queried: their test classes cover under {least:,} pixels.")
    if results[0].facts["prior"]:
        thresholds = ", ".join(f"{result.facts['threshold']:g}" for result in results)
        notes.append(f"Untrained prior {results[0].facts['prior']}; thresholds picked on base classes: {thresholds}.")
    return [
        Table("Classes", ["fold", "class", "IoU", "episodes"], per_class),
        Table("Folds", ["fold", "mIoU", "± over seeds", "FB-IoU"], per_fold, notes),
    ]


def episode_rows(results: Sequence[Result], names: Sequence[str]) -> Table:
    """Every episode with its pixel counts. ``names`` are those of the data set's images."""
    rows: list[list[Value]] = []
    for result in results:
        scores = result.scores
        for seed, number in np.ndindex(*scores.labels.shape):
            supports = ";".join(names[image] for image in scores.supports[seed, number])
            episode = [
                scores.classes[int(scores.labels[seed, number])],
                names[int(scores.queries[seed, number])],
                supports,
            ]
            rows.append([result.facts["fold"], seed, *episode, *scores.counts[seed, number].tolist()])
    return Table("Episodes", ["fold", "seed", "class", "query", "supports", "tp", "fp", "fn", "tn"], rows)


def side_by_side(names: Sequence[str], runs: Sequence[Sequence[Result]]) -> Table:
    """One row a run."""
    folds = sorted({result.facts["fold"] for results in runs for result in results})
    rows: list[list[Value]] = []
    for name, results in zip(names, runs, strict=True):
        by_fold = {result.facts["fold"]: result.scores.miou for result in results}
        rows.append([name, *map(by_fold.get, folds), mean_miou(results), spread(results), mean_fb_iou(results)])
    notes = [f"{name}: {note}" for name, results in zip(names, runs, strict=True) for note in caveats(results)]
    return Table("Scores", ["run", *(f"fold {fold}" for fold in folds), "mIoU", "± over seeds", "FB-IoU"], rows, notes)

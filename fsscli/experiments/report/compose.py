"""Pictures of episodes, and the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fsscli.data.episodes import Episode
from fsscli.experiments.batches import views_of
from fsscli.experiments.evaluate import Evaluation, count_pixels
from fsscli.experiments.report import pictures, plots, scores
from fsscli.experiments.report.page import Page
from fsscli.experiments.report.pictures import Panel
from fsscli.formats.images import read_image
from fsscli.formats.tables import Table, Value
from fsscli.metrics import iou
from fsscli.store.files import write_bytes, write_text
from fsscli.store.results import Result

EXTREMES = 4  # best and worst episodes of a run
SHOWN = 8  # episodes whose priors are drawn
CURVE_POINTS = 100


@dataclass(frozen=True)
class Drawing:
    support: Panel
    truth: Panel
    prediction: Panel
    priors: list[Panel]
    descriptions: list[Panel]


@torch.inference_mode()
def draw(evaluation: Evaluation, episode: Episode) -> Drawing:
    experiment, dataset = evaluation.experiment, evaluation.experiment.dataset
    experiment.prepare(views_of([episode]))
    query, support, name = episode.query.image, episode.supports[0].image, dataset.name_of(episode.label)
    image, labels = read_image(dataset.image_path(query)), dataset.labels(query)
    value = dataset.value_of(query, episode.label)
    predicted = (next(evaluation.predict([episode]))[1] > evaluation.threshold).cpu().numpy()
    score = iou(np.array(count_pixels(predicted, labels, value)))
    maps = {
        key: values[0].cpu().numpy()
        for key, values in evaluation.model.priors(next(evaluation.batches([episode]))[1]).items()
    }
    by_description = maps.pop("descriptions", None)
    priors = {key: (key, pictures.with_heat(image, values)) for key, values in maps.items()}
    descriptions = []
    if by_description is not None:
        texts = zip(experiment.prompts.descriptions[name], by_description, strict=False)  # the rest is padding
        descriptions = [(text, pictures.with_heat(image, values)) for text, values in texts]
        descriptions += [priors[key] for key in ("acc", "glb") if key in priors]
    example, marked = (
        read_image(dataset.image_path(support)),
        dataset.labels(support) == dataset.value_of(support, episode.label),
    )
    return Drawing(
        (f"support: {name}", pictures.with_mask(example, marked, pictures.SUPPORT)),
        (f"truth: {dataset.samples[query].name}", pictures.with_mask(image, labels == value, pictures.TRUTH)),
        (f"prediction, IoU {score:.0f}", pictures.with_mask(image, predicted, pictures.PREDICTION)),
        list(priors.values()),
        descriptions,
    )


def _typical(evaluations: Sequence[Evaluation]) -> list[Drawing]:
    """The first episode of each class, taking the folds in turn. They are not picked by score."""
    ranked = []
    for evaluation in evaluations:
        firsts = {episode.label: episode for episode in reversed(evaluation.episodes[0])}
        ranked += [(rank, evaluation, firsts[label]) for rank, label in enumerate(sorted(firsts))]
    return [draw(evaluation, episode) for _, evaluation, episode in sorted(ranked, key=lambda entry: entry[0])[:SHOWN]]


def _prior_rows(drawings: Sequence[Drawing]) -> list[list[Panel]]:
    return [[drawing.support, drawing.truth, *drawing.priors, drawing.prediction] for drawing in drawings]


def write_picture(evaluations: Sequence[Evaluation], path: Path) -> None:
    rows = _prior_rows(_typical(evaluations))
    if evaluations[0].experiment.session.group.leads:
        write_bytes(path, pictures.sheet(rows, "PNG"))


def _extremes(evaluations: Sequence[Evaluation], results: Sequence[Result], sign: int) -> bytes:
    """The episodes of lowest ``sign * IoU``, one a query, among queries whose object is not tiny."""
    ranked = []
    for evaluation, result in zip(evaluations, results, strict=True):
        for episode, score in zip(evaluation.episodes[0], iou(result.scores.counts[0]), strict=True):
            area = evaluation.experiment.dataset.areas[episode.query.image, episode.label]
            ranked.append(((area < result.facts["settings"]["data.min_pixels"], sign * score), evaluation, episode))
    chosen: dict[int, tuple[Evaluation, Episode]] = {}
    for _, evaluation, episode in sorted(ranked, key=lambda entry: entry[0]):
        chosen.setdefault(episode.query.image, (evaluation, episode))
    drawings = [draw(*pair) for pair in list(chosen.values())[:EXTREMES]]
    return pictures.sheet([[drawing.support, drawing.truth, drawing.prediction] for drawing in drawings], "JPEG")


def _loss_curves(names: Sequence[str], runs: Sequence[Sequence[Evaluation]]) -> bytes:
    curves = {}
    for name, evaluations in zip(names, runs, strict=True):
        for run in dict.fromkeys(evaluation.run for evaluation in evaluations):
            if run and (log := run.metrics()):
                parts = np.array_split(
                    np.array([(line["episodes"], line["loss"]) for line in log]), min(len(log), CURVE_POINTS)
                )
                curves[f"{name}, fold {run.fold}"] = (
                    [part[-1, 0] for part in parts],
                    [part[:, 1].mean() for part in parts],
                )
    return plots.png(plots.lines(curves, "episodes", "training loss"))


def _settings(names: Sequence[str], runs: Sequence[Sequence[Evaluation]]) -> Table:
    """The settings in which the runs differ; all of them for a single run."""
    experiments = [evaluations[0].experiment for evaluations in runs]
    both = [(e.recipe.flat(), e.trained_settings()) for e in experiments]
    flats = [{key: value for key, value in flat.items() if key in trained} for flat, trained in both]
    keys = dict.fromkeys(key for flat in flats for key in flat)
    rows: list[list[Value]] = [[key, *(str(flat.get(key, "")) for flat in flats)] for key in keys]
    if len(runs) == 1:
        return Table("Settings", ["setting", *names], rows)
    return Table("Settings that differ", ["setting", *names], [row for row in rows if len(set(row[1:])) > 1])


def write_report(runs: Sequence[Sequence[Evaluation]], path: Path) -> None:
    """``runs`` holds, for each run, its folds' evaluations. Those not yet scored are scored first."""
    results = [[evaluation.stored() or evaluation.score() for evaluation in evaluations] for evaluations in runs]
    names = [
        f"{number}. {folds[0].run.name if folds[0].run else folds[0].prior}" for number, folds in enumerate(runs, 1)
    ]
    page = Page(f"fss report: {results[0][0].facts['data_title']}")
    page.table(scores.side_by_side(names, results))
    per_class = [
        {name: score for result in folds for name, score in result.scores.per_class.items()} for folds in results
    ]
    classes = list(dict.fromkeys(name for run in per_class for name in run))
    series = {name: [run.get(label) for label in classes] for name, run in zip(names, per_class, strict=True)}
    charts = [("IoU of each class", plots.png(plots.bars(classes, series, "IoU"))), ("Loss", _loss_curves(names, runs))]
    page.pictures("Classes and training", charts, "image/png")
    for title, sign in (("Best episodes", -1), ("Worst episodes", 1)):
        page.pictures(
            title,
            [(name, _extremes(run, scored, sign)) for name, run, scored in zip(names, runs, results, strict=True)],
            "image/jpeg",
        )
    for name, evaluations in zip(names, runs, strict=True):
        drawings = _typical(evaluations)
        page.pictures(f"Priors of {name}", [("", pictures.sheet(_prior_rows(drawings), "JPEG"))], "image/jpeg")
        described = [[drawing.truth, *drawing.descriptions] for drawing in drawings if drawing.descriptions]
        if described:
            page.pictures(
                f"Each description's prior in {name}", [("", pictures.sheet(described, "JPEG"))], "image/jpeg"
            )
    page.table(_settings(names, runs))
    write_text(path, page.html())

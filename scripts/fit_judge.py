"""Fit the weights by which a draft judges the readings of a click, and compare them with those in use.

python scripts/fit_judge.py [--objects SET...] [--folders SET...] [--count 30]

The simulated user of measure_clicks.py marks single objects of the train images of each --objects set, and labels each
of the --folders, which gives predictions to weigh. Every other image is clicked carelessly. The fit is a softmax
regression that favours the readings of high IoU. Give no set on which clicks are to be counted.
"""

import argparse
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from measure_clicks import Mask, Task, correct, folder, objects
from numpy.typing import NDArray
from PIL import Image
from scipy import optimize, special
from tabulate import tabulate

from fsscli import Segmenter
from fsscli.segmenter.drafting.fields import overlap
from fsscli.segmenter.drafting.guess import HEAD_STARTS, WEIGHTS, Judge
from fsscli.segmenter.drafting.options import Option

IN_USE = WEIGHTS | HEAD_STARTS
MOST_CLICKS = 6  # on one image, so that a few hard ones do not outweigh the others
TEMPERATURE, RIDGE, FOLDS = 0.08, 0.1, 5

Vector = NDArray[np.float64]


class Choice(NamedTuple):
    """The readings of one click."""

    traits: Vector  # [readings, IN_USE]
    ious: Vector


def on_grid(mask: Mask, grid: tuple[int, ...]) -> Mask:
    return np.asarray(Image.fromarray(mask).resize(grid[::-1], Image.Resampling.NEAREST))


def choices_on(segmenter: Segmenter, task: Task, careless: np.random.Generator | None, learns: bool) -> list[Choice]:
    image, inside, outside = task
    rows: dict[Judge, list[list[float]]] = {}  # each click has its own judge
    odds = Judge.odds

    def watched(judge: Judge, option: Option) -> float:
        traits = judge.traits(option) | {(option.source, option.reach): 1}
        grid = option.logits.shape
        iou = overlap((option.logits > 0) & on_grid(inside | outside, grid), on_grid(inside, grid))
        rows.setdefault(judge, []).append([*(traits.get(name, 0) for name in IN_USE), iou])
        return odds(judge, option)

    draft = segmenter.draft(image)
    with mock.patch.object(Judge, "odds", watched):
        correct(draft, inside, outside, careless, MOST_CLICKS)
    if learns:
        draft.accept()
    return [Choice(table[:, :-1], table[:, -1]) for table in map(np.array, rows.values())]


def play(tasks: Iterable[Task], learns: bool) -> list[list[Choice]]:
    """The choices of each image."""
    segmenter, random = Segmenter.load(), np.random.default_rng(0)
    return [choices_on(segmenter, task, random if number % 2 else None, learns) for number, task in enumerate(tasks)]


def fit(images: list[list[Choice]]) -> Vector:
    choices = [choice for image in images for choice in image]
    # The logarithm makes a point of IoU count more near the top, where it ends the clicking.
    targets = [special.softmax(-np.log(1.1 - choice.ious) / TEMPERATURE) for choice in choices]

    def loss(weights: Vector) -> tuple[float, Vector]:
        value, gradient = RIDGE * weights @ weights, 2 * RIDGE * weights
        for choice, target in zip(choices, targets, strict=True):
            logs = special.log_softmax(choice.traits @ weights)
            value -= target @ logs
            gradient += (np.exp(logs) - target) @ choice.traits
        return value, gradient

    return optimize.minimize(loss, np.zeros(len(IN_USE)), jac=True, method="L-BFGS-B").x


def chosen_ious(images: list[list[Choice]], weights: Vector) -> list[float]:
    return [choice.ious[(choice.traits @ weights).argmax()] for image in images for choice in image]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--objects", nargs="+", type=Path, default=[])
    parser.add_argument("--folders", nargs="+", type=Path, default=[])
    parser.add_argument("--count", type=int, default=30, help="the most images of each set")
    options = parser.parse_args()
    images = []
    for path in options.objects:
        images += play(islice(objects(path, "train"), options.count), learns=False)
    for path in options.folders:
        images += play(islice(folder(path), options.count), learns=True)
    images = [image for image in images if image]
    if len(images) < FOLDS:
        parser.error(f"{len(images)} images were clicked on, and the fit needs {FOLDS}. Give more.")
    print(
        tabulate(
            zip(map(str, IN_USE), IN_USE.values(), fit(images), strict=True), ["", "in use", "fitted"], floatfmt=".1f"
        )
    )
    held_out = []
    for fold in range(FOLDS):
        others = [image for number, image in enumerate(images) if number % FOLDS != fold]
        held_out += chosen_ious(images[fold::FOLDS], fit(others))
    print(f"\nMean IoU of the reading that is judged best, over {len(held_out)} clicks on {len(images)} images:")
    print(f"{100 * np.mean(chosen_ious(images, np.array(list(IN_USE.values())))):.1f} with the weights in use")
    print(f"{100 * np.mean(held_out):.1f} with weights fitted on the other images")


if __name__ == "__main__":
    main()

"""The built-in set: nameable shapes on cluttered backgrounds, drawn from a seed.

Colour, size and place are random, so only its outline tells a shape's class.
"""

import colorsys
import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fsscli.formats.files import files_in
from fsscli.formats.listing import Item, Listing
from fsscli.formats.masks import Labels
from fsscli.threads import in_threads

Outline = NDArray[np.float64]  # [points, 2], inside the unit circle, y downwards
TURN = np.linspace(0, 2 * math.pi, 96, endpoint=False)


def _polar(radius: float | NDArray[np.float64], angle: NDArray[np.float64] = TURN) -> Outline:
    return np.stack([radius * np.sin(angle), -radius * np.cos(angle)], 1)


def _outlines() -> dict[str, Outline]:
    heart = np.stack([16 * np.sin(TURN) ** 3, np.cos(np.outer(TURN, [1, 2, 3, 4])) @ [-13, 5, 2, 1] - 2], 1) / 16.5
    arm = np.array([(-0.3, -0.3), (-0.3, -0.95), (0.3, -0.95)])
    half = np.linspace(0, math.pi, 32)
    arrow = [(-0.95, -0.28), (0.1, -0.28), (0.1, -0.75), (1, 0), (0.1, 0.75), (0.1, 0.28), (-0.95, 0.28)]
    bolt = [(-0.15, -1), (0.6, -0.8), (0.25, -0.25), (0.75, -0.2), (-0.35, 1), (-0.15, 0.25), (-0.7, 0.2)]
    return {
        "circle": _polar(0.85),
        "star": _polar(np.tile([1.0, 0.48], 5), np.arange(10) * math.pi / 5),
        "arrow": np.array(arrow),
        "square": _polar(1.0, TURN[12::24]),
        "heart": heart,
        "crescent": np.concatenate([_polar(0.95, -half), _polar(0.95, half - math.pi) * (0.15, 1)]) + (0.25, 0),
        "triangle": _polar(1.0, TURN[::32]),
        "cross": np.concatenate([arm @ np.linalg.matrix_power([[0, 1], [-1, 0]], turn) for turn in range(4)]),
        "flower": _polar(0.5 + 0.5 * np.abs(np.cos(3 * TURN)) ** 0.7),
        "hexagon": _polar(0.92, TURN[::16]),
        "gear": _polar(np.where(np.arange(96) % 12 < 6, 0.97, 0.7)),
        "lightning bolt": np.array(bolt),
    }


OUTLINES = _outlines()
PER_IMAGE = 3


def _colour(random: np.random.RandomState, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(random.rand(), saturation, value))


def _background(random: np.random.RandomState, width: int, height: int) -> Image.Image:
    blotches = random.randint(110, 220, (5, 6, 3)).astype(np.uint8)
    image = Image.fromarray(blotches).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(40):
        scribble = random.rand(2) * (width, height) + np.cumsum(random.randn(4, 2) * width / 14, 0)
        pen.line(scribble.ravel().tolist(), _colour(random, 0.35, random.uniform(0.4, 1)), random.randint(1, 4))
    return image


def _saved(drawn: tuple[Image.Image, Item]) -> Item:
    image, item = drawn
    image.save(str(item.image), compress_level=1)
    return item


class ShapesReader:
    """Writes its photographs into ``root`` and draws their labels on demand."""

    kind = "shapes"

    def __init__(
        self,
        root: Path,
        classes: int = len(OUTLINES),
        train: int = 48,
        val: int = 36,
        size: tuple[int, int] = (320, 320),
    ) -> None:
        self.root, self.size = root, size
        self.classes = list(OUTLINES)[:classes]
        self.counts = {"train": train, "val": val}

    def files(self) -> list[Path]:
        return files_in(self.root, ".png")

    def annotation_files(self) -> list[Path]:
        return []

    def read(self) -> Listing:
        self.root.mkdir(parents=True, exist_ok=True)
        return Listing(self.classes, list(in_threads(_saved, self._drawn(), os.cpu_count() or 1)))

    def _drawn(self) -> Iterator[tuple[Image.Image, Item]]:
        for seed, (split, count) in enumerate(self.counts.items()):
            random, uses = np.random.RandomState(seed), np.zeros(len(self.classes))
            for number in range(count):
                chosen = np.argsort(uses + random.rand(len(uses)))[:PER_IMAGE]  # the rarest so far
                uses[chosen] += 1
                image, labels = self._scene(random, chosen.tolist())
                path = self.root / f"{split}-{number:04}.png"
                yield image, Item(path.stem, split, path, partial(np.asarray, labels), path.stem)

    def _scene(self, random: np.random.RandomState, chosen: list[int]) -> tuple[Image.Image, Labels]:
        image, labels = _background(random, *self.size), Image.new("L", self.size)
        quarter = np.array(self.size) / 4
        for index, corner in zip(chosen, random.permutation(4).tolist(), strict=False):
            radius = random.uniform(0.72, 1) * quarter.min()
            centre = quarter * (1 + 2 * np.array(divmod(corner, 2))) + random.uniform(-1, 1, 2) * (quarter - radius)
            angle = random.uniform(-0.3, 0.3)
            rotation = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
            points = (OUTLINES[self.classes[index]] @ rotation * radius + centre).ravel().tolist()
            ImageDraw.Draw(image).polygon(points, _colour(random, random.uniform(0.7, 1), random.uniform(0.55, 1)))
            ImageDraw.Draw(labels).polygon(points, index + 1)
        return image, np.asarray(labels)

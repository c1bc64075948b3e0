"""A draft's mask is a pile of layers, which can be drawn for any part of the image at any size.

Pixel (x, y) is centred on those whole numbers. A grid of any size spans the whole image.
"""

import base64
import io
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from fsscli.errors import FssError
from fsscli.formats.images import opened
from fsscli.formats.masks import Labels
from fsscli.segmenter.drafting.fields import Field, Mask

Places = NDArray[np.float64]

STEPS = 16  # of a stored logit, in one unit
ROUNDING = 1e-9
TILE = 256  # pixels a side that are drawn at once. Most tiles of a large photo lie outside a patch's zone


@dataclass(frozen=True)
class Window:
    """The pixels to draw: ascending rows and columns of an image of ``shape``."""

    shape: tuple[int, int]
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]

    @classmethod
    def of(
        cls, shape: tuple[int, int], size: tuple[int, int], box: tuple[int, int, int, int] | None = None
    ) -> "Window":
        """``size`` is height and width."""
        left, top, right, bottom = box or (0, 0, shape[1], shape[0])
        return cls(shape, top + spread(bottom - top, size[0]), left + spread(right - left, size[1]))

    def part(self, low: Places, high: Places) -> tuple[slice, slice]:
        """What lies between two corners, given as x, y."""
        rows, columns = (
            slice(np.searchsorted(places, low[axis]), np.searchsorted(places, high[axis], "right"))
            for axis, places in ((1, self.rows), (0, self.columns))
        )
        return rows, columns


def spread(length: int, count: int) -> NDArray[np.intp]:
    """The middle pixels of ``count`` equal parts."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def to_png(values: NDArray[np.uint8]) -> str:
    file = io.BytesIO()
    Image.fromarray(values).save(file, "PNG", compress_level=3)
    return base64.b64encode(file.getvalue()).decode()


def from_png(text: str, mode: str) -> NDArray[np.uint8]:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as stored, opened(stored) as image:
            return np.asarray(image.convert(mode))
    except (ValueError, OSError, Image.DecompressionBombError) as error:
        raise FssError("A stored step of this draft is damaged. Start the draft again.") from error


def _between(values: Field, places: Places, axis: int) -> Field:
    """Linear interpolation along one axis."""
    places = places.clip(0, values.shape[axis] - 1)
    below = places.astype(np.intp)
    share = np.expand_dims((places - below).astype(np.float32), 1 - axis)
    low, high = values.take(below, axis), values.take(below + 1, axis, mode="clip")
    high -= low
    high *= share
    return np.add(high, low, out=high)


def _tiles(places: Places) -> list[tuple[slice, Places]]:
    return [(slice(start, start + TILE), places[start : start + TILE]) for start in range(0, len(places), TILE)]


@dataclass(frozen=True)
class Patch:
    """Within ``zone``, the class is wherever the logits are positive, and nowhere else."""

    label: int
    codes: NDArray[np.uint8]  # the logits, with 0 halfway between 127 and 128
    zone: Mask

    @classmethod
    def of(cls, label: int, logits: Field, changed: Mask) -> "Patch":
        """The zone is just around what has changed, so that the rest keeps its finer outline."""
        zone = ndimage.maximum_filter(changed, 3)
        codes = (np.ceil(logits * STEPS) + 127).clip(0, 255).astype(np.uint8)
        rough = codes // STEPS * STEPS + STEPS // 2  # where they draw nothing, whole logits pack much smaller
        return cls(label, np.where(ndimage.maximum_filter(zone, 3), codes, rough), zone)

    def pack(self) -> str:
        return to_png(np.dstack([self.codes, self.zone.view(np.uint8)]))

    @classmethod
    def unpack(cls, label: int, text: str) -> "Patch":
        values = from_png(text, "LA")
        return cls(label, values[..., 0], values[..., 1] > 0)

    @property
    def logits(self) -> Field:
        return (self.codes.astype(np.float32) - 127.5) / STEPS

    def draw(self, labels: Labels, window: Window) -> None:
        cell, logits = np.divide(window.shape, self.zone.shape), self.logits
        for columns, xs in _tiles((window.columns + 0.5) / cell[1]):
            zone = self.zone.take(xs.astype(np.intp), 1)
            if not zone.any():
                continue
            wide = _between(logits, xs - 0.5, 1)
            for rows, ys in _tiles((window.rows + 0.5) / cell[0]):
                if zone[int(ys[0]) : int(ys[-1]) + 1].any():
                    part, inside, within = (
                        labels[rows, columns],
                        _between(wide, ys - 0.5, 0) > 0,
                        zone[ys.astype(np.intp)],
                    )
                    np.copyto(part, 0, where=within & ~inside & (part == self.label))
                    np.copyto(part, self.label, where=within & inside)


@dataclass(frozen=True)
class Paint:
    """Every pixel whose centre is within ``radius`` of the path."""

    label: int
    points: Places  # [points, x and y]
    radius: float

    def draw(self, labels: Labels, window: Window) -> None:
        rows, columns = window.part(self.points.min(0) - self.radius, self.points.max(0) + self.radius)
        xs, ys = window.columns[columns], window.rows[rows]
        if not len(xs) or not len(ys):
            return
        edges = np.zeros((len(ys), len(xs) + 1), np.int16)  # +1 where a leg begins in a row, and -1 after it
        for first, last in pairwise([*self.points, self.points[-1]]):
            top, bottom = sorted((first[1], last[1]))
            near = np.arange(np.searchsorted(ys, top - self.radius), np.searchsorted(ys, bottom + self.radius, "right"))
            left, right = self._spans(first, last, ys[near])
            edges[near, np.searchsorted(xs, left - ROUNDING)] += 1
            edges[near, np.searchsorted(xs, right + ROUNDING)] -= 1
        np.putmask(labels[rows, columns], np.cumsum(edges, 1, out=edges)[:, :-1] > 0, self.label)

    def _spans(self, first: Places, last: Places, ys: NDArray[np.intp]) -> tuple[Places, Places]:
        """Where rows enter and leave one leg: a disc at each end, and two straight sides."""
        crossings = []
        for x, y in (first, last):
            room = self.radius**2 - (ys - y) ** 2
            half = np.sqrt(np.where(room > -ROUNDING, room.clip(0), np.nan))
            crossings += [x - half, x + half]
        dx, dy = last - first
        if abs(dy) > ROUNDING:
            aside = np.array([dy, -dx]) * self.radius / np.hypot(dx, dy)
            for x, y in (first + aside, first - aside):
                along = (ys - y) / dy
                crossings.append(np.where((along >= 0) & (along <= 1), x + along * dx, np.nan))
        return np.fmin.reduce(crossings), np.fmax.reduce(crossings)


@dataclass(frozen=True)
class Wipe:
    """Takes away one class, or all."""

    label: int | None

    def draw(self, labels: Labels, window: Window) -> None:
        labels[... if self.label is None else labels == self.label] = 0


Layer = Patch | Paint | Wipe
UNPAINTED = 255


class Canvas:
    """One window of the pile. Paint lies above all else. It draws only the layers that are new since last time."""

    def __init__(self, window: Window, given: Labels | None) -> None:
        self.window, self._given = window, given
        self._reset()

    def _reset(self) -> None:
        rows, columns = self.window.rows, self.window.columns
        self._drawn: list[Layer] = []
        self.paint: Labels | None = None
        if self._given is None:
            self._under: Labels = np.zeros((len(rows), len(columns)), np.uint8)
        else:
            self._under = self._given.take(rows, 0).take(columns, 1)

    def labels(self, layers: list[Layer]) -> Labels:
        if len(layers) < len(self._drawn) or any(a is not b for a, b in zip(self._drawn, layers, strict=False)):
            self._reset()
        for layer in layers[len(self._drawn) :]:
            self._draw(layer)
            self._drawn.append(layer)
        return self._under.copy() if self.paint is None else np.where(self.paint == UNPAINTED, self._under, self.paint)

    def _draw(self, layer: Layer) -> None:
        if isinstance(layer, Paint):
            if self.paint is None:
                self.paint = np.full_like(self._under, UNPAINTED)
            layer.draw(self.paint, self.window)
            return
        if isinstance(layer, Wipe) and self.paint is not None:
            wiped = self.paint != UNPAINTED if layer.label is None else self.paint == layer.label
            self._under[wiped], self.paint[wiped] = 0, UNPAINTED
        layer.draw(self._under, self.window)

"""The masks that a user may mean by a click or a scribble."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fsscli.segmenter.drafting.alike import Looks
from fsscli.segmenter.drafting.fields import (
    SURE,
    Field,
    Mask,
    depths,
    distance_to,
    signed_distance,
    stability,
    touching,
)
from fsscli.segmenter.drafting.layers import spread
from fsscli.segmenter.drafting.sam import FIRST_CORNER, LAST_CORNER, OFF, ON, ClickModel, Embedding, Point

STROKE_POINTS = 4  # of a scribble, for the click model
MOST_POINTS = 24


@dataclass(frozen=True)
class Cue:
    """A hint about one class, on the draft's grid."""

    kind: str
    inside: bool
    places: NDArray[np.float64]  # [places, x and y] in 0..1: a click's one, a box's corners, or all along a scribble
    before: Mask  # the class as the user saw it

    def cells_on(self, shape: tuple[int, ...]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        rows, columns = (self.places[:, ::-1] * shape).astype(np.intp).clip(0, np.subtract(shape, 1)).T
        return rows, columns

    @cached_property
    def cells(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return self.cells_on(self.before.shape)

    @cached_property
    def marked(self) -> Mask:
        marked, (rows, columns) = np.zeros_like(self.before), self.cells
        if self.kind == "box":
            marked[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1] = True
        marked[rows, columns] = True
        return marked

    @cached_property
    def depths(self) -> Field:
        return depths(self.before)

    @cached_property
    def depth_cells(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Its cells on the coarser grid of ``depths``."""
        return self.cells_on(self.depths.shape)

    @property
    def points(self) -> list[Point]:
        if self.kind == "box":
            return [(x, y, kind) for (x, y), kind in zip(self.places, (FIRST_CORNER, LAST_CORNER), strict=True)]
        chosen = self.places[spread(len(self.places), min(STROKE_POINTS, len(self.places)))]
        return [(x, y, ON if self.inside else OFF) for x, y in chosen]


def confirmed(cues: list[Cue], grid: tuple[int, ...]) -> Mask:
    """Where the user has said that the class is."""
    return np.any([np.zeros(grid, bool), *(cue.marked for cue in cues if cue.inside)], axis=0)


@dataclass(frozen=True)
class Evidence:
    """All that is known about a class in an image, but for the user's hints."""

    model: ClickModel
    embedding: Embedding
    looks: Looks
    predicted: Field | None  # from the examples
    others: Mask  # where other classes are shown
    settled: Mask  # the part of that which must stay
    may_add: bool  # whether like objects may be added
    may_drop: bool  # whether pieces that the hint does not touch may change or go


@dataclass(frozen=True)
class Option:
    logits: Field
    source: str
    reach: str
    quality: float = 0.0  # the IoU that the click model expects
    stability: float = 0.0


class Options:
    """For the last of ``cues``. ``logits`` are the class's before it."""

    def __init__(self, evidence: Evidence, cues: list[Cue], logits: Field) -> None:
        self.evidence, self.cue, self.logits = evidence, cues[-1], logits
        self.earlier = [cue for cue in cues[:-1] if cue.inside or cue.kind != "box"]
        self.sign, self.before = 1 if self.cue.inside else -1, self.cue.before
        self.away = distance_to(self.cue.marked)
        # The hint is about the piece that is nearest to it, or else about a new one.
        self.nearest = np.zeros_like(self.before)
        if self.before.any():
            self.nearest = touching(self.before, self.before & (self.away <= self.away[self.before].min()))
        guessed = self.before & ~touching(self.before, confirmed(cues[:-1], self.before.shape))
        self.unconfirmed = guessed if evidence.may_drop else np.zeros_like(guessed)

    def __iter__(self) -> Iterator[Option]:
        yield from self._outlined()
        if self.before.any():
            yield from self._shifted()
        if self.evidence.predicted is not None or self.before.any():
            yield from self._alike()

    def _moved(self, proposal: Field) -> Field:
        """``proposal`` where it moves the mask as the hint does."""
        return np.maximum(self.logits, proposal) if self.cue.inside else np.minimum(self.logits, proposal)

    def _within(self, proposal: Field, area: Mask) -> Field:
        """``proposal``, but it changes the mask only in ``area``."""
        return np.where(area | ((proposal > 0) == self.before), proposal, self.logits)

    def _local(self, proposal: Field) -> Field:
        """Only the change that the hint touches."""
        moved = self._moved(proposal)
        return self._within(moved, touching((moved > 0) != self.before, self.cue.marked))

    def _object_points(self) -> list[Point]:
        """The hints about the nearest piece."""
        cues = self.earlier
        others = self.before & ~self.nearest
        if others.any() and cues:
            ours = depths(self.nearest) >= depths(others)
            cues = [cue for cue in cues if ours[cue.cells_on(ours.shape)].mean() >= 0.5]
        boxes = [cue for cue in cues if cue.kind == "box" and (cue.marked & self.cue.marked).any()]
        points = [point for cue in [*cues, self.cue] if cue.kind != "box" for point in cue.points][-MOST_POINTS:]
        if self.nearest.any() and not any(cue.inside for cue in cues) and not boxes:
            depth = np.minimum(depths(self.nearest), np.inf if self.cue.inside else self.away[::2, ::2] / 4)
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            points.insert(0, ((column + 0.5) / depth.shape[1], (row + 0.5) / depth.shape[0], ON))
        return (boxes[-1].points if boxes else []) + points

    def _ask(self, points: list[Point], before: Field | None) -> Iterator[tuple[Field, float, float]]:
        masks, qualities = self.evidence.model.masks(self.evidence.embedding, points, before, self.before.shape)
        for logits, quality in zip(masks, qualities, strict=True):
            yield logits.clip(-SURE, SURE), float(quality), stability(logits)

    def _outlined(self) -> Iterator[Option]:
        """The click model's: a piece that is added or cut off, and the nearest piece outlined again."""
        marked = self.cue.marked
        for logits, *trust in self._ask([(x, y, ON) for x, y, _ in self.cue.points], None):
            yield Option(self._local(self.sign * logits), "alone", "local", *trust)
            if self.cue.inside and not self.before.any():
                yield Option(logits, "alone", "image", *trust)
            elif self.cue.inside and self.unconfirmed.any():
                rest = np.where(self.unconfirmed, -self.logits, self.logits)
                yield Option(np.maximum(rest, logits), "alone", "instead", *trust)
        if not self.before.any():
            return
        points, others = self._object_points(), self.before & ~self.nearest
        for source, shown in (("refined", np.where(others, -SURE, self.logits)), ("afresh", None)):
            for logits, *trust in self._ask(points, shown):
                yield Option(self._local(logits), source, "local", *trust)
                whole = np.where(others, self.logits, logits)
                area = touching((whole > 0) | self.before, marked | self.nearest)
                yield Option(self._within(whole, area), source, "object", *trust)

    def _shifted(self) -> Iterator[Option]:
        """The outline is moved until the hint lies in the middle of the change, or its piece is taken away."""
        distance = signed_distance(self.before)
        gap = max(1.0, float(np.median(-self.sign * distance[self.cue.cells])))
        yield Option(self._moved(self.sign * (gap - self.away)).clip(-SURE, SURE), "disc", "local")
        for reach, width in (("local", 2.5), ("object", 6)):
            shift = self.sign * 2 * gap * np.exp(-0.5 * (self.away / (width * gap)) ** 2)
            yield Option(self._moved((distance + shift).clip(-SURE, SURE)), "shifted", reach)
        if not self.cue.inside:
            yield Option(np.where(touching(self.before, self.cue.marked), -SURE, self.logits), "removed", "object")

    def _alike(self) -> Iterator[Option]:
        """The logits are shifted where the image looks as it does under the hint, or everywhere."""
        predicted = self.evidence.predicted
        likeness = self.evidence.looks.likeness(self.cue.places, self.before.shape).clip(0) ** 2
        likeness /= max(1e-6, float(np.median(likeness[self.cue.cells])))
        soft = ndimage.gaussian_filter(self.logits.clip(-4, 4), 1) if predicted is None else predicted
        lack = max(0.0, float(np.median(-self.sign * soft[self.cue.cells])))
        proposal = (soft + self.sign * (2 * lack + 0.7) * likeness).clip(-SURE, SURE)
        yield Option(self._local(proposal), "alike", "local")
        if self.evidence.may_drop and predicted is not None:
            yield Option(self._moved(proposal), "alike", "image")
            yield Option(self._moved((soft + self.sign * (1.5 * lack + 0.3)).clip(-SURE, SURE)), "level", "image")

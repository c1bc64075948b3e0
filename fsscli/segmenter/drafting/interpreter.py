"""A draft on the small grid where its clicks, boxes and scribbles are interpreted."""

import math

import numpy as np
from numpy.typing import NDArray

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.masks import Labels
from fsscli.segmenter.drafting.actions import Box, Click, Stroke
from fsscli.segmenter.drafting.fields import SURE, Field, Mask, resized, touching
from fsscli.segmenter.drafting.guess import guess
from fsscli.segmenter.drafting.history import History
from fsscli.segmenter.drafting.layers import UNPAINTED, Canvas, Patch, Window, Wipe
from fsscli.segmenter.drafting.options import Cue, Evidence, confirmed
from fsscli.segmenter.drafting.sam import ClickModel
from fsscli.segmenter.drafting.scene import Scene

CELLS = 256 * 256


def grid_of(shape: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, math.sqrt(CELLS / math.prod(shape)))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


class Interpreter:
    """It reads ``history`` and never changes it. ``predicted`` holds logits on the grid, by label."""

    def __init__(self, scene: Scene, history: History, predicted: dict[int, Field]) -> None:
        self._scene, self._history, self._predicted = scene, history, predicted
        self._shape, self._grid = scene.photo.shape, grid_of(scene.photo.shape)
        self._canvas = Canvas(Window.of(self._shape, self._grid), history.given)

    def label_under(self, action: Click | Box | Stroke) -> int:
        """The class that an action mostly lies on, or 0."""
        places, shown = self._places(action), self._shown()
        rows, columns = Cue(action.kind, False, places, shown > 0).cells
        if isinstance(action, Box):
            shown = shown[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]
        elif isinstance(action, Click):
            row, column = np.minimum(places[0, ::-1] * self._shape, np.subtract(self._shape, 1)).astype(np.intp)
            pixel = Canvas(Window(self._shape, row[None], column[None]), self._history.given)
            shown = pixel.labels(self._history.layers)
        else:
            shown = shown[rows, columns]
        return int(np.bincount(shown[(shown > 0) & (shown != IGNORE)], minlength=1).argmax())

    def cue(self, action: Click | Box | Stroke, label: int) -> Cue:
        return Cue(action.kind, action.inside, self._places(action), self._shown() == label)

    def patch(self, model: ClickModel, label: int, cue: Cue, alike: bool) -> Patch:
        """What the user means by a new hint. Without ``alike``, no other object changes."""
        shown = self._shown()
        evidence = Evidence(
            model,
            self._scene.embedding,
            self._scene.looks,
            self._predicted.get(label),
            others=(shown > 0) & ~cue.before,
            settled=self._settled(label, cue, shown),
            may_add=alike,
            may_drop=alike and self._history.given is None,
        )
        logits = guess(evidence, [*self._history.cues(label), cue], self._logits(label, cue.before))
        changed = (logits > 0) != cue.before
        return Patch.of(label, logits, changed if cue.kind == "box" else changed | cue.marked)

    def doubt(self) -> Field:
        shown = self._shown()
        patched = {layer.label for layer in self._history.layers if isinstance(layer, Patch)}
        margin = np.full(self._grid, np.inf, np.float32)
        for label in self._predicted.keys() | patched:
            margin = np.minimum(margin, np.abs(self._logits(label, shown == label)))
        if self._canvas.paint is not None:
            margin[self._canvas.paint != UNPAINTED] = np.inf
        return 1 - np.tanh(margin)

    def _shown(self) -> Labels:
        return self._canvas.labels(self._history.layers)

    def _places(self, action: Click | Box | Stroke) -> NDArray[np.float64]:
        """As x and y in 0..1."""
        size = np.array(self._shape[::-1])
        if isinstance(action, Box):
            places = (np.sort(np.reshape(action.box, (2, 2)), 0) / size).clip(0, 1)
            if (places[0] < places[1]).all():
                return places
        else:
            path = np.array([(action.x, action.y)] if isinstance(action, Click) else action.points)
            cell = max(1, min(size / self._grid[::-1]))
            covered = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
            stops = np.linspace(0, covered[-1], min(CELLS, 1 + math.ceil(covered[-1] / cell)))
            places = (np.stack([np.interp(stops, covered, values) for values in path.T], 1) + 0.5) / size
            places = places[((places >= 0) & (places < 1 + 0.5 / size)).all(1)]
            if len(places):
                return places
        raise FssError(f"The {action.kind} covers nothing of the {size[0]} x {size[1]} image. Give x and y in pixels.")

    def _settled(self, label: int, cue: Cue, shown: Labels) -> Mask:
        """Pieces of other classes that the user gave or pointed at, and that this hint neither touches nor boxes."""
        history, settled = self._history, np.zeros(self._grid, bool)
        for other in set(np.unique(shown).tolist()) - {0, label, IGNORE}:
            mask = shown == other
            vouched = touching(mask, confirmed(history.cues(other), self._grid)) if history.given is None else mask
            settled |= vouched & (touching(mask, ~cue.marked) if cue.kind == "box" else ~touching(mask, cue.marked))
        return settled

    def _logits(self, label: int, shown: Mask) -> Field:
        """A class's logits on the grid, made to agree with where it is shown."""
        logits = self._predicted.get(label)
        for layer in self._history.layers:
            if isinstance(layer, Wipe) and layer.label in (None, label):
                logits = None
            elif isinstance(layer, Patch) and layer.label == label:
                logits = layer.logits
        logits = np.full(self._grid, -SURE, np.float32) if logits is None else resized(logits, self._grid)
        return np.where((logits > 0) == shown, logits, np.where(shown, SURE, -SURE)).astype(np.float32)

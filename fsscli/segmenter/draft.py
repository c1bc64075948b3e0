"""One image's mask while a user works on it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError, suggest
from fsscli.formats.classes import UNNAMED, is_class, numbering
from fsscli.formats.masks import Labels
from fsscli.formats.names import class_key
from fsscli.segmenter.draft_actions import (
    Box,
    Brush,
    Clear,
    Click,
    Hint,
    Move,
    Outcome,
    Start,
    Stroke,
    read_action,
    read_start,
)
from fsscli.segmenter.draft_fields import SURE, Field, Mask, resized, touching
from fsscli.segmenter.draft_guess import guess
from fsscli.segmenter.draft_layers import (
    UNPAINTED,
    Canvas,
    Layer,
    Paint,
    Patch,
    Window,
    Wipe,
    from_png,
    to_png,
)
from fsscli.segmenter.draft_options import Cue, Evidence, confirmed
from fsscli.segmenter.draft_start import margins, sharpened

if TYPE_CHECKING:
    from fsscli.segmenter.drafter import Drafter, Scene

CELLS = 256 * 256  # of the grid on which hints are interpreted
VIEWS = 2  # that are kept drawn: a page shows the whole image, and the part in sight

Json = dict[str, Any]


@dataclass(frozen=True)
class Predicted:
    classes: list[str]
    chances: Field  # [1 + classes, h, w], background first


@dataclass(frozen=True)
class Step:
    record: Json
    layer: Layer
    cue: Cue | None = None


class Draft:
    """Made by ``Segmenter.draft``. Places are x, y in pixels of the upright image. One thread at a time may use it.

    Each action returns its record, which JSON can hold and ``apply`` replays exactly.
    """

    def __init__(
        self,
        drafter: "Drafter",
        scene: "Scene",
        classes: Sequence[str],
        predicted: Predicted,
        labels: Labels | None,
        start: Mapping[str, Any] | None,
    ) -> None:
        self.scene, self.shape, self.classes = scene, scene.photo.shape, list(classes)
        self._drafter, self._key = drafter, object()
        self._steps: list[Step] = []
        self._undone: list[Step] = []
        scale = min(1, math.sqrt(CELLS / math.prod(self.shape)))
        self._grid = max(1, round(self.shape[0] * scale)), max(1, round(self.shape[1] * scale))
        known, names = numbering(self.classes), map(class_key, predicted.classes)
        own = {place: known[name] for place, name in enumerate(names, 1) if name in known}
        scores = np.log(predicted.chances.clip(1e-5))
        leads = margins(np.stack([resized(score, self._grid) for score in scores])) if own else scores
        self._predicted = {label: leads[place].clip(-SURE, SURE) for place, label in own.items()}
        self._given: Labels | None = None
        self._first: list[Patch] = []
        if labels is not None and start is not None:
            raise FssError("A draft begins with labels or with an earlier start. Give one of them.")
        if start is not None:
            self._resume(read_start(start))
        elif labels is not None:
            self._given = self._checked(np.asarray(labels), max(1, len(self.classes)))
            if not self.classes and (self._given == 1).any():
                self.classes.append(UNNAMED)
        elif own:
            fields = sharpened(drafter.load(), scene.embedding, scores, self._grid)
            self._first = [Patch.of(own[place], field, field > 0) for place, field in fields.items() if place in own]
        self._coarse = Canvas(Window.of(self.shape, self._grid), self._given)
        self._canvases: dict[tuple[int, ...], Canvas] = {}  # of the last views, the oldest first

    def click(self, x: float, y: float, inside: bool = True, *, name: str | None = None, alike: bool = True) -> Json:
        """This place is, or is not, of the class. Without ``alike``, no other object changes."""
        return self.apply({"kind": "click", "x": x, "y": y, "inside": inside, "name": name, "alike": alike})

    def box(
        self,
        left: float,
        top: float,
        right: float,
        bottom: float,
        inside: bool = True,
        *,
        name: str | None = None,
        alike: bool = True,
    ) -> Json:
        """Outline the object that fills this box. If not ``inside``, take the class out of the box."""
        return self.apply(
            {"kind": "box", "box": (left, top, right, bottom), "inside": inside, "name": name, "alike": alike}
        )

    def stroke(self, points: ArrayLike, inside: bool = True, *, name: str | None = None, alike: bool = True) -> Json:
        """A scribble: all along this path is, or is not, of the class."""
        return self.apply({"kind": "stroke", "points": points, "inside": inside, "name": name, "alike": alike})

    def brush(self, points: ArrayLike, radius: float, *, name: str | None = None) -> Json:
        """Paint just the pixels within ``radius`` of the path. No click, box or scribble changes them again."""
        return self.apply({"kind": "brush", "points": points, "radius": radius, "name": name})

    def erase(self, points: ArrayLike, radius: float) -> Json:
        """A brush that paints background."""
        return self.apply({"kind": "erase", "points": points, "radius": radius})

    def clear(self, name: str | None = None) -> Json:
        """None here: take away this class, or every class."""
        return self.apply({"kind": "clear", "name": name})

    def undo(self) -> Json:
        return self.apply({"kind": "undo"})

    def redo(self) -> Json:
        return self.apply({"kind": "redo"})

    def apply(self, record: Mapping[str, Any]) -> Json:
        """Do any action, or replay its record. An action that is refused changes nothing."""
        action = read_action(record)
        if isinstance(action, Move):
            source, target = (self._steps, self._undone) if action.kind == "undo" else (self._undone, self._steps)
            if source:
                target.append(source.pop())
            return action.model_dump()
        count = len(self.classes)
        try:
            step = self._exact(action) if isinstance(action, Brush | Clear) else self._interpreted(action)
        except BaseException:
            del self.classes[count:]
            raise
        self._steps.append(step)
        self._undone.clear()
        return dict(step.record)

    def accept(self, key: Hashable | None = None) -> None:
        """Make the mask an example. It replaces the example under ``key``, or else what this draft last gave."""
        self._drafter.learn(self, self._key if key is None else key)

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def actions(self) -> list[Json]:
        """The records of the actions in force."""
        return [dict(step.record) for step in self._steps]

    @property
    def start(self) -> Json:
        """What the draft began with, as a record. With the actions' records, it restores the draft exactly."""
        outcomes = [self._outcome(patch) for patch in self._first]
        labels = None if self._given is None else to_png(self._given)
        return Start(shape=self.shape, classes=self.classes, labels=labels, outcomes=outcomes).model_dump(mode="json")

    @property
    def labels(self) -> Labels:
        """[height, width]: 0 is background, and n is classes[n - 1]."""
        return self.view()

    def view(self, box: Sequence[int] | None = None, size: Sequence[int] | None = None) -> Labels:
        """The labels in a box (left, top, right, bottom), sampled to a size (width, height). Time goes by ``size``."""
        height, width = self.shape
        left, top, right, bottom = (0, 0, width, height) if box is None else box
        across, down = (right - left, bottom - top) if size is None else size
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise FssError(f"The box {left},{top},{right},{bottom} does not lie in the {width} x {height} image.")
        if not (0 < across <= right - left and 0 < down <= bottom - top):
            raise FssError(f"A view of this box may have from 1 x 1 to {right - left} x {bottom - top} pixels.")
        key = left, top, right, bottom, across, down
        canvas = self._canvases.pop(key, None) or Canvas(Window.of(self.shape, (down, across), key[:4]), self._given)
        self._canvases = dict([*self._canvases.items(), (key, canvas)][-VIEWS:])
        return canvas.labels(self._layers)

    @property
    def doubt(self) -> NDArray[np.float32]:
        """On a small grid that spans the image: from 0 where the label is sure to 1 where it is a toss-up."""
        shown = self._coarse.labels(self._layers)
        margin = np.full(self._grid, np.inf, np.float32)
        for label in {*self._predicted, *(layer.label for layer in self._layers if isinstance(layer, Patch))}:
            margin = np.minimum(margin, np.abs(self._logits(label, shown == label)))
        if self._coarse.paint is not None:
            margin[self._coarse.paint != UNPAINTED] = np.inf
        return 1 - np.tanh(margin)

    @property
    def _layers(self) -> list[Layer]:
        return [*self._first, *(step.layer for step in self._steps)]

    def _checked(self, labels: NDArray[Any], count: int) -> Labels:
        if labels.shape != self.shape:
            raise FssError(f"The labels have the shape {labels.shape}, and their image {self.shape}. Make them equal.")
        if labels.dtype.kind not in "biu":
            raise FssError(f"The labels are of type {labels.dtype}. Give whole numbers.")
        if labels.min() < 0 or labels.max(initial=0, where=labels != IGNORE) > count:
            raise FssError(f"The labels must be 0 to {count}, one for each class, or {IGNORE}. Name every class.")
        return labels.astype(np.uint8)

    def _resume(self, start: Start) -> None:
        if start.shape != self.shape:
            raise FssError(f"This draft was begun on an image of shape {start.shape}, not {self.shape}. Start again.")
        if start.labels is not None:
            stored = self._checked(from_png(start.labels, "L"), len(start.classes))
            table = np.arange(256, dtype=np.uint8)
            for label, name in enumerate(start.classes, 1):
                if (stored == label).any():
                    table[label] = self._label(name)
            self._given = table[stored]
        self._first = [Patch.unpack(self._label(item.name), item.png) for item in start.outcomes]

    def _label(self, name: str | None, may_be_new: bool = True) -> int:
        """With no name, the class last worked on."""
        name = " ".join((name or "").split())
        if not name:
            used = [step.layer.label for step in self._steps if step.layer.label]
            if self.classes:
                return used[-1] if used else 1
            name, may_be_new = UNNAMED, True
        if label := numbering(self.classes).get(class_key(name)):
            return label
        if not may_be_new:
            raise FssError(f"There is no class {name}. {suggest(name, self.classes) if self.classes else ''}".strip())
        if not is_class(name):
            raise FssError(f"{name} cannot name a class. To mark background, give inside=False or erase.")
        if len(self.classes) >= IGNORE - 1:
            raise FssError(f"A label map holds {IGNORE - 1} classes. Use fewer.")
        self.classes.append(name)
        return len(self.classes)

    def _outcome(self, patch: Patch) -> Outcome:
        return Outcome(name=self.classes[patch.label - 1], png=patch.pack())

    def _exact(self, action: Brush | Clear) -> Step:
        layer: Layer
        if isinstance(action, Clear):
            layer = Wipe(None if action.name is None else self._label(action.name, may_be_new=False))
        else:
            label = self._label(action.name) if action.kind == "brush" else 0
            layer = Paint(label, np.array(action.points), action.radius)
        name = self.classes[layer.label - 1] if layer.label else None
        return Step(action.model_dump(mode="json") | {"name": name}, layer)

    def _interpreted(self, action: Click | Box | Stroke) -> Step:
        places, shown = self._places(action), self._coarse.labels(self._layers)
        if action.outcome:
            label = self._label(action.outcome.name)
        elif action.inside or action.name:
            label = self._label(action.name, may_be_new=action.inside)
        else:
            label = self._label_under(action, places, shown) or self._label(None)
        cue = Cue(action.kind, action.inside, places, shown == label)
        patch = Patch.unpack(label, action.outcome.png) if action.outcome else self._guessed(label, cue, action, shown)
        outcome = action.outcome or self._outcome(patch)
        record = action.model_copy(update={"name": outcome.name, "outcome": outcome}).model_dump(mode="json")
        return Step(record, patch, cue)

    def _guessed(self, label: int, cue: Cue, action: Hint, shown: Labels) -> Patch:
        evidence = Evidence(
            self._drafter.load(),
            self.scene.embedding,
            self.scene.looks,
            self._predicted.get(label),
            others=(shown > 0) & ~cue.before,
            settled=self._settled(label, cue, shown),
            may_add=action.alike,
            may_drop=action.alike and self._given is None,
        )
        logits = guess(evidence, [*self._cues(label), cue], self._logits(label, cue.before))
        changed = (logits > 0) != cue.before
        return Patch.of(label, logits, changed if isinstance(action, Box) else changed | cue.marked)

    def _places(self, action: Click | Box | Stroke) -> NDArray[np.float64]:
        """As x and y in 0..1."""
        size = np.array(self.shape[::-1])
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

    def _label_under(self, action: Click | Box | Stroke, places: NDArray[np.float64], shown: Labels) -> int:
        """The class that an action mostly lies on, or 0."""
        rows, columns = Cue(action.kind, False, places, shown > 0).cells
        if isinstance(action, Box):
            shown = shown[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]
        elif isinstance(action, Click):
            row, column = np.minimum(places[0, ::-1] * self.shape, np.subtract(self.shape, 1)).astype(np.intp)
            shown = Canvas(Window(self.shape, row[None], column[None]), self._given).labels(self._layers)
        else:
            shown = shown[rows, columns]
        return int(np.bincount(shown[(shown > 0) & (shown != IGNORE)], minlength=1).argmax())

    def _settled(self, label: int, cue: Cue, shown: Labels) -> Mask:
        """Pieces of other classes that the user gave or pointed at, and that this hint neither touches nor boxes."""
        settled = np.zeros(self._grid, bool)
        for other in set(np.unique(shown).tolist()) - {0, label, IGNORE}:
            mask = shown == other
            vouched = touching(mask, confirmed(self._cues(other), self._grid)) if self._given is None else mask
            settled |= vouched & (touching(mask, ~cue.marked) if cue.kind == "box" else ~touching(mask, cue.marked))
        return settled

    def _cues(self, label: int) -> list[Cue]:
        """The hints about a class since it was last cleared."""
        cues = []
        for step in self._steps:
            if step.cue and step.layer.label == label:
                cues.append(step.cue)
            elif isinstance(step.layer, Wipe) and step.layer.label in (None, label):
                cues.clear()
        return cues

    def _logits(self, label: int, shown: Mask) -> Field:
        """A class's logits on the grid, made to agree with where it is shown."""
        logits = self._predicted.get(label)
        for layer in self._layers:
            if isinstance(layer, Wipe) and layer.label in (None, label):
                logits = None
            elif isinstance(layer, Patch) and layer.label == label:
                logits = layer.logits
        logits = np.full(self._grid, -SURE, np.float32) if logits is None else resized(logits, self._grid)
        return np.where((logits > 0) == shown, logits, np.where(shown, SURE, -SURE)).astype(np.float32)

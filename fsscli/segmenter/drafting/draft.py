"""One image's mask while a user works on it."""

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
from fsscli.segmenter.drafting.actions import (
    Box,
    Brush,
    Clear,
    Click,
    Move,
    Outcome,
    Start,
    Stroke,
    read_action,
    read_start,
)
from fsscli.segmenter.drafting.fields import SURE, Field, resized
from fsscli.segmenter.drafting.history import History, Json, Step
from fsscli.segmenter.drafting.interpreter import Interpreter, grid_of
from fsscli.segmenter.drafting.layers import Canvas, Layer, Paint, Patch, Window, Wipe, from_png, to_png
from fsscli.segmenter.drafting.scene import Scene
from fsscli.segmenter.drafting.start import margins, sharpened

if TYPE_CHECKING:
    from fsscli.segmenter.drafting.drafter import Drafter

VIEWS = 2  # that are kept drawn: a page shows the whole image, and the part in sight


@dataclass(frozen=True)
class Predicted:
    classes: list[str]
    chances: Field  # [1 + classes, h, w], background first


class Draft:
    """Made by ``Segmenter.draft``. Places are x, y in pixels of the upright image. One thread at a time may use it.

    Each action returns its record, which JSON can hold and ``apply`` replays exactly.
    """

    def __init__(
        self,
        drafter: "Drafter",
        scene: Scene,
        classes: Sequence[str],
        predicted: Predicted,
        labels: Labels | None,
        start: Mapping[str, Any] | None,
    ) -> None:
        self.scene, self.shape, self.classes = scene, scene.photo.shape, list(classes)
        self._drafter, self._key = drafter, object()
        self._history, grid = History(), grid_of(self.shape)
        known, names = numbering(self.classes), map(class_key, predicted.classes)
        own = {place: known[name] for place, name in enumerate(names, 1) if name in known}
        scores = np.log(predicted.chances.clip(1e-5))
        leads = margins(np.stack([resized(score, grid) for score in scores])) if own else scores
        if labels is not None and start is not None:
            raise FssError("A draft begins with labels or with an earlier start. Give one of them.")
        if start is not None:
            self._resume(read_start(start))
        elif labels is not None:
            self._history.given = self._checked(np.asarray(labels), max(1, len(self.classes)))
            if not self.classes and (self._history.given == 1).any():
                self.classes.append(UNNAMED)
        elif own:
            fields = sharpened(drafter.load(), scene.embedding, scores, grid)
            self._history.first = [Patch.of(own[n], field, field > 0) for n, field in fields.items() if n in own]
        logits = {label: leads[place].clip(-SURE, SURE) for place, label in own.items()}
        self._interpreter = Interpreter(scene, self._history, logits)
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
            if action.kind == "undo":
                self._history.undo()
            else:
                self._history.redo()
            return action.model_dump()
        count = len(self.classes)
        try:
            step = self._exact(action) if isinstance(action, Brush | Clear) else self._interpreted(action)
        except BaseException:
            del self.classes[count:]
            raise
        self._history.add(step)
        return dict(step.record)

    def accept(self, key: Hashable | None = None) -> None:
        """Make the mask an example. It replaces the example under ``key``, or else what this draft last gave."""
        self._drafter.learn(self, self._key if key is None else key)

    @property
    def can_undo(self) -> bool:
        return bool(self._history.steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._history.undone)

    @property
    def actions(self) -> list[Json]:
        """The records of the actions in force."""
        return [dict(step.record) for step in self._history.steps]

    @property
    def start(self) -> Json:
        """What the draft began with, as a record. With the actions' records, it restores the draft exactly."""
        outcomes = [self._outcome(patch) for patch in self._history.first]
        labels = None if self._history.given is None else to_png(self._history.given)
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
        canvas = self._canvases.pop(key, None)
        if canvas is None:
            canvas = Canvas(Window.of(self.shape, (down, across), key[:4]), self._history.given)
        self._canvases = dict([*self._canvases.items(), (key, canvas)][-VIEWS:])
        return canvas.labels(self._history.layers)

    @property
    def doubt(self) -> NDArray[np.float32]:
        """On a small grid that spans the image: from 0 where the label is sure to 1 where it is a toss-up."""
        return self._interpreter.doubt()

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
            self._history.given = table[stored]
        self._history.first = [Patch.unpack(self._label(item.name), item.png) for item in start.outcomes]

    def _label(self, name: str | None, may_be_new: bool = True) -> int:
        """With no name, the class last worked on."""
        name = " ".join((name or "").split())
        if not name:
            used = [step.layer.label for step in self._history.steps if step.layer.label]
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
        if action.outcome:
            label = self._label(action.outcome.name)
        elif action.inside or action.name:
            label = self._label(action.name, may_be_new=action.inside)
        else:
            label = self._interpreter.label_under(action) or self._label(None)
        cue = self._interpreter.cue(action, label)
        if action.outcome:
            patch = Patch.unpack(label, action.outcome.png)
        else:
            patch = self._interpreter.patch(self._drafter.load(), label, cue, action.alike)
        outcome = action.outcome or self._outcome(patch)
        record = action.model_copy(update={"name": outcome.name, "outcome": outcome}).model_dump(mode="json")
        return Step(record, patch, cue)

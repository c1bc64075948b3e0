"""What a user means by a click, a box or a scribble."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fsscli.segmenter.draft_layers import Field, Mask
from fsscli.segmenter.draft_sam import FIRST_CORNER, LAST_CORNER, ClickModel, Embedding, Point


@dataclass(frozen=True)
class Cue:
    """A hint about one class, on the draft's grid."""

    kind: str
    inside: bool
    places: NDArray[np.float64]  # [places, x and y] in 0..1: a click's one, a box's corners, or all along a scribble
    before: Mask  # the class as the user saw it

    @property
    def cells(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        shape = self.before.shape
        rows, columns = (self.places[:, ::-1] * shape).astype(np.intp).clip(0, np.subtract(shape, 1)).T
        return rows, columns

    @property
    def points(self) -> list[Point]:
        if self.kind == "box":
            return [(x, y, kind) for (x, y), kind in zip(self.places, (FIRST_CORNER, LAST_CORNER), strict=True)]
        return [(x, y, int(self.inside)) for x, y in self.places[:: -(-len(self.places) // 4)]]


def guess(model: ClickModel, embedding: Embedding, cues: list[Cue], logits: Field) -> Field:
    cue = cues[-1]
    rows, columns = cue.cells
    if cue.kind == "box":
        box = np.zeros_like(cue.before)
        box[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1] = True
        found = model.masks(embedding, cue.points, None, logits.shape)[0][0]
        return np.where(box, np.maximum(found, logits) if cue.inside else -8, logits).astype(np.float32)
    points = [point for other in cues if other.kind != "box" for point in other.points]
    masks, scores = model.masks(embedding, points, logits if cue.before.any() else None, logits.shape)
    found = masks[scores.argmax()]
    marked = np.zeros_like(cue.before)
    marked[rows, columns] = True
    found[ndimage.maximum_filter(marked, 3)] = 8 if cue.inside else -8
    parts = ndimage.label(((found > 0) == cue.inside) & (cue.before != cue.inside))[0]
    changed = np.isin(parts, parts[rows, columns]) & (parts > 0)
    return np.where(changed | ((found > 0) == cue.before), found, logits)

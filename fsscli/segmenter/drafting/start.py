"""The mask that a draft begins with: the prediction, with its largest pieces sharpened by the click model."""

import numpy as np
from scipy import ndimage

from fsscli.segmenter.drafting.fields import SURE, Field, Mask, overlap, pieces, resized, signed_distance
from fsscli.segmenter.drafting.sam import FIRST_CORNER, LAST_CORNER, ON, ClickModel, Embedding

MOST_PIECES = 4
LEAST_SHARE = 0.15  # of the largest piece of its class
PULL = 0.45  # what the click model's logits count beside the prediction's
LONGEST = 1024  # side of a stored start


def margins(scores: Field) -> Field:
    """[classes, h, w]: each one's lead over the best of the others."""
    second, first = np.partition(scores, -2, axis=0)[-2:]
    return scores - np.where(scores == first, second, first)


def _pull(model: ClickModel, embedding: Embedding, piece: Mask) -> Field:
    """Logits that move a piece's outline to the click model's, or zeros if that sees no such object."""
    (rows, columns), (height, width) = ndimage.find_objects(piece.view(np.uint8))[0], piece.shape
    depth = signed_distance(piece)
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    points = [
        (columns.start / width, rows.start / height, FIRST_CORNER),
        (columns.stop / width, rows.stop / height, LAST_CORNER),
        (float(column + 0.5) / width, float(row + 0.5) / height, ON),
    ]
    masks = model.masks(embedding, points, None, piece.shape)[0].clip(-SURE, SURE)
    fits = np.array([overlap(mask > 0, piece) for mask in masks])
    near = (depth > -max(3, float(depth.max()) / 2)) & (fits.max() > 0.5)
    return np.where(near, PULL * masks[fits > fits.max() - 0.1].mean(0), 0)


def sharpened(model: ClickModel, embedding: Embedding, scores: Field, grid: tuple[int, int]) -> dict[int, Field]:
    """From log-chances [1 + classes, h, w], the logits of each label that shows, on ``grid`` or a finer one."""
    shape = np.maximum(grid, np.minimum(scores.shape[1:], LONGEST)).tolist()
    rivals = np.union1d(0, np.argmax(scores, 0))  # the others would only take memory
    if len(rivals) == 1:
        return {}
    scores = np.stack([resized(scores[label], shape) for label in rivals])
    found = []
    for place, margin in enumerate(margins(scores)[1:], 1):
        numbers = pieces(resized(margin, grid) > 0)[0]
        sizes = np.bincount(numbers.ravel())[1:]
        largest = [k for k in np.argsort(-sizes)[:MOST_PIECES] if sizes[k] >= LEAST_SHARE * sizes.max()]
        found += [(sizes[k], place, numbers == k + 1, (numbers > 0) & (numbers != k + 1)) for k in largest]
    for _, place, piece, others in sorted(found, key=lambda item: -item[0])[:MOST_PIECES]:
        pull = _pull(model, embedding, piece)
        scores[place] += resized(np.where(ndimage.maximum_filter(others, 5), 0, pull), shape)
    return {int(label): margin for label, margin in zip(rivals, margins(scores), strict=True) if label}

"""A second, closer look at small finds in a large photograph."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from torch import Tensor

from fsscli.formats.masks import Labels
from fsscli.segmenter.decision import decide
from fsscli.segmenter.lesson import Lesson
from fsscli.segmenter.photos import Photo

LARGE_PHOTO = 2.5  # times the encoders' side; a smaller one has too little more to show
SMALL_FIND = 0.2  # of the image's longer side
CONTEXT = 2.5  # a window's side over its find's
MOST_WINDOWS = 4
FAINT = 0.25  # a place with this chance of an object is worth a look


def _windows(logs: Tensor, shape: tuple[int, int], least_side: int) -> Iterator[tuple[tuple[slice, slice], list[int]]]:
    """Squares around the strongest small finds, in full-size pixels, each with the labels that it may show."""
    chances = logs.exp().cpu().numpy()
    objects, scale = 1 - chances[0], np.divide(shape, chances.shape[1:])
    finds, count = ndimage.label(ndimage.binary_dilation(objects > FAINT))
    masses, places = ndimage.sum_labels(objects, finds, range(1, count + 1)), ndimage.find_objects(finds)
    seen = np.zeros(objects.shape, bool)
    for number in np.argsort(-masses, kind="stable"):
        first, last = (np.array([getattr(side, end) for side in places[number]]) * scale for end in ("start", "stop"))
        if (last - first).max() > SMALL_FIND * max(shape) or seen[places[number]].all():
            continue
        side = np.minimum(max(CONTEXT * (last - first).max(), least_side), shape)
        corner = np.clip((first + last - side) / 2, 0, shape - side)
        inner = (
            slice(int((at + length / 8) / step), int((at + length * 7 / 8) / step) + 1)
            for at, length, step in zip(corner, side, scale, strict=True)
        )
        seen[tuple(inner)] = True
        rows, columns = (slice(int(at), int(at + length)) for at, length in zip(corner, side, strict=True))
        peaks = chances[(slice(None), *places[number])].max((1, 2))
        yield (rows, columns), [label for label in range(1, len(peaks)) if peaks[label] > FAINT / 2]


def _take_over(labels: Labels, closer: Labels, asked: list[int], cut: np.ndarray) -> None:
    """Replace the objects that lie inside the window. Those that its edge cuts stay as the first look had them."""

    def inside(found: Labels) -> np.ndarray:
        regions = ndimage.label(np.isin(found, asked))[0]
        return (regions > 0) & ~np.isin(regions, regions[cut])

    labels[inside(labels)] = 0
    taken = inside(closer) & (labels == 0)
    labels[taken] = closer[taken]


def look_closer(lesson: Lesson, photo: Photo, logs: Tensor, labels: Labels, absence: bool) -> None:
    """Correct ``labels`` in place, by the trained head's view of each small find alone."""
    encoders, head = lesson.study.encoders, lesson.study.head
    least_side = max(encoders.sides.values())
    if max(photo.shape) < LARGE_PHOTO * least_side:
        return
    windows = [window for window, _ in zip(_windows(logs, photo.shape, least_side), range(MOST_WINDOWS), strict=False)]
    if not windows:
        return
    smallest = min(rows.stop - rows.start for (rows, _), _ in windows)
    image = photo.at_least(min(photo.shape) * least_side // smallest)
    scale = image.height / photo.shape[0]
    for (rows, columns), asked in windows:
        crop = image.crop(tuple(round(edge * scale) for edge in (columns.start, rows.start, columns.stop, rows.stop)))
        codes = encoders.codes([Photo.read(crop, encoders.sides)])[0]
        closer = head.log_chances(lesson.answers(lesson.study.query(codes), asked), absence)
        if closer is None:
            continue
        window = labels[rows, columns]
        cut = np.zeros(window.shape, bool)
        cut[0], cut[-1] = rows.start > 0, rows.stop < photo.shape[0]
        cut[:, 0] |= columns.start > 0
        cut[:, -1] |= columns.stop < photo.shape[1]
        _take_over(window, decide(closer, window.shape, lesson.specks), asked, cut)

"""The objects of a label map, as run lengths and as polygons."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from pycocotools import mask as rle
from scipy import sparse

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels

Points = NDArray[np.float64]  # [points, 2] as x, y
TOLERANCE = 1 / 2000  # of the image's longer side, and at least half a pixel
THIN_TOLERANCE = 0.04  # of an object's area over its perimeter, so that small and thin ones keep their area
EXACT = 1e-6  # drops only the points that lie on a straight line


def _rings(inside: NDArray[np.bool_]) -> list[Points]:
    """Closed lines half way between pixel centres, each from its top point. The outline comes before its holes."""
    # Just under one half, so that pixels which touch at a corner are joined.
    lines: Any = contourpy.contour_generator(z=inside.astype(np.float32), line_type="Separate").lines(0.49)
    rings = []
    for line in lines:
        points = np.round(line[:-1] * 2) / 2
        top = int(points[:, 1].argmin())
        rings.append(np.concatenate([points[top:], points[: top + 1]]))
    return sorted(rings, key=lambda ring: ring[0, 1])


def _pieces(inside: NDArray[np.bool_]) -> Iterator[Points]:
    """One walk along all rings. A slit of no width leads from each hole straight up to the next ring."""
    rings = _rings(inside)
    holes_below = {}
    for hole, ring in enumerate(rings[1:], 1):
        x, y = int(ring[0, 0]), int(ring[0, 1])
        holes_below[x, y - int(inside[y::-1, x].argmin()) + 0.5] = hole
    joints = defaultdict(list)
    for number, ring in enumerate(rings if holes_below else []):
        for place, (x, y) in enumerate(ring[:-1].tolist()):
            if (x, y) in holes_below:
                joints[number].append((place, holes_below[x, y]))
    stack = [(0, 0)]  # a ring, and the place on it from which the walk goes on
    while stack:
        number, start = stack.pop()
        if joints[number]:
            place, hole = joints[number].pop(0)
            stack += [(number, place), (hole, 0)]
            yield rings[number][start : place + 1]
        else:
            yield rings[number][start:]


def _pixels_within(points: Points, inside: NDArray[np.bool_]) -> Points:
    """Each point lies between a pixel of the object and another. Take the object's."""
    before = np.floor(points).astype(int)
    return np.where(inside[before[:, 1], before[:, 0]][:, None], before, np.ceil(points))


def _simplified(points: Points, tolerance: float) -> Points:
    if len(points) < 3:
        return points
    kept = shapely.get_coordinates(shapely.LineString(points).simplify(tolerance, preserve_topology=False))
    return np.asarray(kept if len(kept) else points[:1])


@dataclass(frozen=True)
class Region:
    """Pixels of one class that touch at an edge or a corner."""

    label: int
    window: tuple[slice, slice]
    inside: NDArray[np.bool_]  # within the window
    shape: tuple[int, ...]  # of the image

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.inside))

    @property
    def box(self) -> list[int]:
        """Left, top, width and height."""
        return [self.window[1].start, self.window[0].start, *self.inside.shape[::-1]]

    def mean(self, grid: NDArray[np.float32]) -> float:
        """Over this region, of values on a grid of any size that spans the image."""
        rows, columns = (
            ((np.arange(span.start, span.stop) + 0.5) * cells / pixels).astype(int)
            for span, cells, pixels in zip(self.window, grid.shape, self.shape, strict=True)
        )
        return float(grid[np.ix_(rows, columns)].mean(where=self.inside, dtype=np.float64))

    def rle(self) -> dict[str, Any]:
        """COCO's compressed run lengths. pycocotools' own encoder would walk the whole image for each region."""
        columns, rows = np.nonzero(np.diff(self.inside.T, axis=1, prepend=False, append=False))
        edges = (columns + self.window[1].start) * self.shape[0] + rows + self.window[0].start
        places, repeats = np.unique(edges, return_counts=True)  # a run that wraps to the next column is one run
        counts = np.trim_zeros(np.diff(places[repeats == 1], prepend=0, append=np.prod(self.shape)), "b")
        encoded = rle.frPyObjects({"size": list(self.shape), "counts": counts.tolist()}, *self.shape)
        return {"size": list(self.shape), "counts": encoded["counts"].decode()}

    def polygon(self) -> Points:
        """Around the pixels, for COCO and YOLO. The image's top left corner is 0, 0."""
        return self._walk(list(_pieces(np.pad(self.inside, 1)))) + 0.5

    def edge_pixels(self) -> Points:
        """Through the edge pixels, for LabelMe, which fills the line too. The top left pixel is 0, 0."""
        padded = np.pad(self.inside, 1)
        return self._walk([_pixels_within(piece, padded) for piece in _pieces(padded)])

    def _walk(self, pieces: list[Points]) -> Points:
        """At least three points, in the image's coordinates."""
        thin = THIN_TOLERANCE * self.area / sum(map(len, pieces))
        tolerance = min(max(0.5, TOLERANCE * max(self.shape)), max(thin, EXACT))
        points = np.concatenate([_simplified(piece, tolerance) for piece in pieces])
        distinct = points[[0, *(place for place, (a, b) in enumerate(pairwise(points.tolist()), 1) if a != b)]]
        unclosed = distinct[:-1] if len(distinct) > 1 else distinct
        filled = np.pad(unclosed, ((0, max(0, 3 - len(unclosed))), (0, 0)), "edge")
        return filled + (self.window[1].start - 1, self.window[0].start - 1)


def _runs(labels: Labels, highest: int) -> NDArray[np.intp]:
    """The stretches of one class along a row, in reading order: [label, row, left and right, runs]."""
    begins = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    rows, lefts = np.divmod(starts, labels.shape[1])
    runs = np.stack([labels[rows, lefts], rows, lefts, lefts + np.diff(starts, append=labels.size)])
    return runs[:, (runs[0] > 0) & (runs[0] <= highest)]


def _region_numbers(runs: NDArray[np.intp], width: int) -> NDArray[np.int32]:
    """Runs of one class that touch get one number. The numbers rise with each region's first run."""
    labels, rows, lefts, rights = runs
    stride = width + 1  # so that a row's end does not touch the next row's start
    starts, ends = rows * stride + lefts, rows * stride + rights
    first_below = np.searchsorted(ends, starts + stride)
    counts = np.searchsorted(starts, ends + stride, "right") - first_below
    upper = np.repeat(np.arange(len(counts)), counts)
    lower = first_below[upper] + np.arange(len(upper)) - (counts.cumsum() - counts)[upper]
    joined = labels[upper] == labels[lower]
    links = sparse.coo_array((joined[joined], (upper[joined], lower[joined])), (len(counts), len(counts)))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def regions(labels: Labels, highest: int = IGNORE - 1) -> Iterator[Region]:
    """By class, and then from the top down. They are found from runs, of which a large mask has few."""
    runs = _runs(labels, highest)
    if not runs.size:
        return
    numbers = _region_numbers(runs, labels.shape[1])
    order = np.lexsort((numbers, runs[0]))
    for own in np.split(runs[:, order], np.flatnonzero(np.diff(numbers[order])) + 1, axis=1):
        (label, *_), rows, lefts, rights = own.tolist()
        top, bottom, left, right = rows[0], rows[-1] + 1, min(lefts), max(rights)
        inside = np.zeros((bottom - top, right - left), bool)
        for row, start, end in zip(rows, lefts, rights, strict=True):
            inside[row - top, start - left : end - left] = True
        yield Region(label, (slice(top, bottom), slice(left, right)), inside, labels.shape)

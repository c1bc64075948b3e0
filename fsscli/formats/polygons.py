"""Between label maps and the shapes that annotation formats hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from pycocotools import mask as rle
from scipy import ndimage
from scipy.spatial import KDTree

from fsscli.formats.masks import Labels

Polygon = NDArray[np.float64]  # [points, 2] as x, y
TOLERANCE = 1 / 2000  # of the image's longer side, and at least half a pixel


def _run_lengths(counts: str | bytes | list[int]) -> NDArray[np.int64]:
    """Compressed counts have 5 signed bits a character and a flag for more. From the fourth, they are differences."""
    if isinstance(counts, list):
        return np.array(counts, np.int64)
    codes = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] & 16) << 5 * lengths - 4
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def paint(labels: Labels, shape: Any, label: int) -> None:
    """Draw polygons, or RLE with its counts as a list or as text, onto a column-major label map."""
    height, width = labels.shape
    if not isinstance(shape, dict):
        if not all(polygon.ndim == 1 and np.abs(polygon).max() <= 10 * max(height, width) for polygon in shape):
            raise ValueError("a polygon is not a flat list of coordinates near the image")
        shape = rle.merge(rle.frPyObjects([polygon.tolist() for polygon in shape], height, width))
    # pycocotools' own decoder walks the whole image for each instance, and does not check that the runs fill it.
    counts = _run_lengths(shape["counts"])
    if list(shape["size"]) != [height, width] or counts.sum() != height * width or counts.min() < 0:
        raise ValueError(f"its RLE does not cover {width} x {height} pixels")
    inner = counts[1 : len(counts) - len(counts) % 2]  # from the first run of the object to its last
    inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
    np.copyto(labels.ravel("F")[counts[0] : counts[0] + len(inside)], np.uint8(label), where=inside)


def rectangle(left: float, top: float, width: float, height: float) -> NDArray[np.float64]:
    """As a flat polygon."""
    return np.array([left, top, left + width, top, left + width, top + height, left, top + height], np.float64)


@dataclass(frozen=True)
class Region:
    """Connected pixels of one class."""

    label: int
    window: tuple[slice, slice]
    inside: NDArray[np.bool_]  # within the window
    shape: tuple[int, ...]  # of the image

    def rle(self) -> dict[str, Any]:
        """COCO's compressed run lengths."""
        columns, rows = np.nonzero(np.diff(self.inside.T, axis=1, prepend=False, append=False))
        edges = (columns + self.window[1].start) * self.shape[0] + rows + self.window[0].start
        places, repeats = np.unique(edges, return_counts=True)  # a run that wraps to the next column is one run
        counts = np.trim_zeros(np.diff(places[repeats == 1], prepend=0, append=np.prod(self.shape)), "b")
        encoded = rle.frPyObjects({"size": list(self.shape), "counts": counts.tolist()}, *self.shape)
        return {"size": list(self.shape), "counts": encoded["counts"].decode()}

    def polygon(self, level: float = 0.5) -> Polygon:
        """Its outline, in which pixel centres are whole numbers. ``level`` near 1 runs through the edge pixels.

        No format here has holes, so each is joined to the outline by a slit of no width.
        """
        padded = np.pad(self.inside, 1).astype(np.float32)
        lines: Any = contourpy.contour_generator(z=padded, line_type="Separate").lines(level)
        tolerance = max(0.5, TOLERANCE * max(self.shape))
        rings = sorted(map(shapely.Polygon, lines), key=lambda ring: -ring.area)
        outline, *holes = (shapely.get_coordinates(ring.simplify(tolerance))[:-1] for ring in rings)
        for hole in holes:
            distances, nearest = KDTree(outline).query(hole)
            start = int(distances.argmin())
            joint = int(nearest[start])
            outline = np.concatenate([outline[: joint + 1], hole[start:], hole[: start + 1], outline[joint:]])
        return outline + (self.window[1].start - 1, self.window[0].start - 1)


def regions(labels: Labels) -> Iterator[Region]:
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if window is not None:
            parts = ndimage.label(labels[window] == label)[0]
            for number, part in enumerate(ndimage.find_objects(parts), 1):
                rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(window, part, strict=True))
                yield Region(label, (rows, columns), parts[part] == number, labels.shape)

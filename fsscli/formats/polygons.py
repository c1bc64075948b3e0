"""Drawing COCO's polygons and run lengths onto label maps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from fsscli.formats.masks import Labels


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

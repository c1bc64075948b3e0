"""Further views of an example, which make a few examples go further."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.segmenter.photos import Photo, Pixels, Window

ZOOM = 0.66  # of each side, that a closer view keeps
WANTED = 15  # views of all examples together


class View(NamedTuple):
    window: Window = (0, 0, 1, 1)
    flipped: tuple[int, ...] = ()  # axes: -1 mirrors it, and -2 turns it upside down

    def of(self, maps: Tensor) -> Tensor:
        """The same view of maps [..., h, w] that span the image."""
        height, width = maps.shape[-2:]
        left, top, right, bottom = np.round(np.multiply(self.window, (width, height) * 2)).astype(int).tolist()
        return maps[..., top : max(bottom, top + 1), left : max(right, left + 1)].flip(self.flipped)


ITSELF = View()


def view_pixels(photo: Photo, view: View, size: tuple[int, int]) -> Pixels:
    """At ``size``, as height and width."""
    return np.ascontiguousarray(np.flip(photo.stretched(*size, view.window), tuple(axis - 1 for axis in view.flipped)))


def views_of(labels: Labels, examples: int) -> list[View]:
    """The image itself, and as many others as one of so many examples needs."""
    places = np.argwhere((labels[::4, ::4] != 0) & (labels[::4, ::4] != IGNORE)) * 4 / labels.shape
    top, left = np.clip((np.median(places, 0) if len(places) else np.full(2, 0.5)) - ZOOM / 2, 0, 1 - ZOOM).tolist()
    closer = (left, top, left + ZOOM, top + ZOOM)
    views = [ITSELF, View(flipped=(-1,)), View(closer), View(flipped=(-2,)), View(closer, (-1, -2))]
    return views[: max(1, round(WANTED / examples))]

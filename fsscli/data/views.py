"""Views of an image: 0 is the image itself, 1 its mirror, and each later one a seeded augmentation.

A view is drawn at the image's own size and then stretched, so encoders with different input sizes,
and the labels, all see the same geometry.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from fsscli.config.settings import IGNORE, AugmentSettings
from fsscli.formats.masks import Labels

PLAIN_VIEWS = 2
MEAN_COLOUR = (124, 116, 104)
BLUR_SIGMA = 1.1  # that of the field's 5 x 5 Gaussian kernel


@dataclass(frozen=True)
class Transform:
    mirror: bool = False
    scale: float = 1.0
    degrees: float = 0.0
    shift: tuple[float, float] = (0.0, 0.0)  # of the window's centre, as a share of width and height
    blur: bool = False

    @staticmethod
    def of(digest: str, view: int, augment: AugmentSettings) -> "Transform":
        """The transform of one view of the image whose content has this hex digest."""
        if view < PLAIN_VIEWS:
            return Transform(mirror=view == 1)
        draw = np.random.RandomState([int(digest[:8], 16), view]).random_sample(7).tolist()
        scale = augment.scale[0] + draw[0] * (augment.scale[1] - augment.scale[0])
        slack = abs(1 - 1 / scale)
        degrees = (2 * draw[1] - 1) * augment.rotate if draw[2] < 0.5 else 0.0
        shift = ((draw[3] - 0.5) * slack, (draw[4] - 0.5) * slack)
        return Transform(draw[5] < 0.5, scale, degrees, shift, draw[6] < augment.blur)

    def pixels(self, image: Image.Image, size: int) -> NDArray[np.uint8]:
        """RGB [size, size, 3]."""
        if self.blur:
            image = image.filter(ImageFilter.GaussianBlur(BLUR_SIGMA))
        return self._warp(image, size, Image.Resampling.BILINEAR, MEAN_COLOUR)

    def labels(self, labels: Labels, size: int) -> Labels:
        return self._warp(Image.fromarray(labels), size, Image.Resampling.NEAREST, IGNORE)

    def _warp(
        self, image: Image.Image, size: int, resample: Image.Resampling, fill: int | tuple[int, ...]
    ) -> NDArray[np.uint8]:
        if (self.scale, self.degrees) != (1.0, 0.0):
            angle = math.radians(self.degrees)
            cos, sin = math.cos(angle) / self.scale, math.sin(angle) / self.scale
            x, y = image.width / 2, image.height / 2
            left = x + self.shift[0] * image.width - cos * x - sin * y
            top = y + self.shift[1] * image.height + sin * x - cos * y
            matrix = (cos, sin, left, -sin, cos, top)
            image = image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill)
        image = image.resize((size, size), resample)
        return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.mirror else image)

"""Label maps as pictures: palette masks, and outlines on a photograph."""

import colorsys
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels

TINT = 0.3  # of a class's colour inside its outline
UNKNOWN_TINT = 0.6
LINE_SHARE = 1 / 600  # of the picture's longer side


def _voc_palette() -> Labels:
    """The bits of a label, dealt to red, green and blue from the top."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return (bits << np.array([7, 6, 5])[:, None]).sum(1).astype(np.uint8)


def _tints() -> Labels:
    """Colours for pictures, by label. Unlike the masks' palette, they are bright, and the first shows on tissue."""
    # Steps of the golden angle come close to an earlier hue after five, so each five have their own shade.
    shades = [(0.78, 1), (0.35, 1), (1, 0.7)]  # saturation and value
    shares = [colorsys.hsv_to_rgb((0.47 + 0.382 * n) % 1, *shades[n // 5 % 3]) for n in range(-1, IGNORE)]
    colours = (np.array(shares) * 255).astype(np.uint8)
    colours[IGNORE] = 150
    return colours


PALETTE = _voc_palette()
TINTS = _tints()


def saved(image: Image.Image, file_format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    image.save(output, file_format, **options)
    return output.getvalue()


def mask_png(labels: Labels) -> bytes:
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    return saved(image, "PNG", compress_level=3)


def _edges(labels: Labels, width: int) -> NDArray[np.bool_]:
    """The pixels of each class within ``width`` of another label."""
    edges = np.zeros(labels.shape, bool)
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    edges[:, 1:] |= across
    edges[:, :-1] |= across
    edges[1:] |= down
    edges[:-1] |= down
    if width > 1:
        edges = ndimage.maximum_filter(edges, 2 * width - 1)
    return edges & (labels > 0) & (labels < IGNORE)


def overlay_jpeg(photo: Image.Image, labels: Labels, side: int | None = None) -> bytes:
    """The classes tinted and outlined, and unknown pixels greyed. ``side`` limits the size."""
    height, width = labels.shape
    scale = min(1.0, side / max(height, width)) if side else 1.0
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    colours = Image.fromarray(labels).resize(size, Image.Resampling.NEAREST)
    shown = np.asarray(colours)
    strengths = np.array([0, *[TINT] * (IGNORE - 1), UNKNOWN_TINT]) * 255
    strength = strengths.astype(np.uint8)[shown]
    strength[_edges(shown, max(1, round(LINE_SHARE * max(size))))] = 255
    colours.putpalette(TINTS.tobytes())
    photo = photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    drawn = Image.composite(colours.convert("RGB"), photo, Image.fromarray(strength))
    return saved(drawn, "JPEG", quality=85, subsampling=0)  # halved colour would smear the lines

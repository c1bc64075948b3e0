"""Episodes as rows of captioned pictures."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, font_manager
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Panel = tuple[str, Image.Image]
WIDTH, HEIGHT, CAPTION, GAP = 200, 160, 18, 4
SUPPORT, TRUTH, PREDICTION = (40, 110, 255), (170, 60, 230), (255, 50, 40)


def _fitted(image: Image.Image) -> Image.Image:
    scale = min(WIDTH / image.width, HEIGHT / image.height)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def with_mask(image: Image.Image, mask: NDArray[np.bool_], colour: tuple[int, int, int]) -> Image.Image:
    """The mask in colour on a grey picture, where it cannot be taken for an object's own colour."""
    small = _fitted(image)
    opacity = Image.fromarray(mask.astype(np.uint8) * 150).resize(small.size)
    return Image.composite(Image.new("RGB", small.size, colour), small.convert("L").convert("RGB"), opacity)


def with_heat(image: Image.Image, values: NDArray[np.float32]) -> Image.Image:
    """``values`` lie in 0..1, on a grid of any size that spans the image."""
    small = _fitted(image)
    spread = np.asarray(Image.fromarray(values).resize(small.size, Image.Resampling.BILINEAR))
    heat = Image.fromarray(colormaps["inferno"](spread.clip(0, 1), bytes=True)).convert("RGB")
    return Image.blend(small.convert("L").convert("RGB"), heat, 0.72)


def sheet(rows: Sequence[Sequence[Panel]], file_format: str) -> bytes:
    font = ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), 11)
    heights = [max(image.height for _, image in row) + CAPTION + GAP for row in rows]
    page = Image.new("RGB", (max(map(len, rows)) * (WIDTH + GAP), sum(heights)), "white")
    pen = ImageDraw.Draw(page)
    for number, row in enumerate(rows):
        for column, (caption, image) in enumerate(row):
            x, y = column * (WIDTH + GAP), sum(heights[:number])
            caption = " ".join(caption.split())[:80]
            while font.getlength(caption) > WIDTH:
                caption = caption[:-2] + "…"
            pen.text((x, y + 3), caption, "black", font)
            page.paste(image, (x, y + CAPTION))
    output = io.BytesIO()
    page.save(output, file_format, quality=85)
    return output.getvalue()

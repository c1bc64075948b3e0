"""Write sample/ and the README's picture, from scikit-image's photographs: python scripts/make_sample.py"""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from fsscli import Segmenter
from fsscli.labelling.pictures import overlay_jpeg

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "sample"
# Around the astronaut. A model estimated these points from the picture.
OUTLINE = [
    (228, 15), (265, 22), (292, 45), (301, 85), (290, 120), (268, 140), (257, 168), (280, 188), (301, 212), (308, 232),
    (335, 252), (350, 290), (362, 325), (366, 345), (335, 358), (305, 385), (286, 420), (279, 465), (285, 512),
    (38, 512), (24, 475), (20, 420), (25, 370), (30, 315), (48, 268), (80, 230), (112, 208), (116, 185), (140, 160),
    (165, 150), (186, 149), (178, 127), (160, 110), (151, 80), (158, 50), (185, 24),
]  # fmt: skip
HEIGHT, GAP = 200, 8


def write_sample() -> None:
    (SAMPLE / "photos").mkdir(parents=True, exist_ok=True)
    Image.fromarray(data.astronaut()).save(SAMPLE / "person.jpg", quality=85)
    for name in ("camera", "cat", "coffee"):
        Image.fromarray(getattr(data, name)()).save(SAMPLE / "photos" / f"{name}.jpg", quality=80)
    mask = Image.new("1", (512, 512))
    ImageDraw.Draw(mask).polygon(OUTLINE, fill=1)
    mask.save(SAMPLE / "person.png")


def panel(path: Path, labels: np.ndarray) -> Image.Image:
    image = Image.open(io.BytesIO(overlay_jpeg(Image.open(path).convert("RGB"), labels)))
    return image.resize((image.width * HEIGHT // image.height, HEIGHT))


def draw_result() -> None:
    """What the README's first command finds."""
    example, mask = SAMPLE / "person.jpg", SAMPLE / "person.png"
    segmenter = Segmenter.load()
    segmenter.add_example(example, mask, name="person")
    panels = [("the example and its mask", panel(example, np.array(Image.open(mask), np.uint8)))]
    for path in sorted((SAMPLE / "photos").iterdir()):
        labels = segmenter.predict(path).labels
        panels.append(("found" if labels.any() else "nothing found", panel(path, labels)))
    page, left = Image.new("RGB", (sum(image.width + GAP for _, image in panels) - GAP, HEIGHT + 24), "white"), 0
    for caption, image in panels:
        page.paste(image, (left, 0))
        ImageDraw.Draw(page).text((left, HEIGHT + 4), caption, "black", ImageFont.load_default(15))
        left += image.width + GAP
    page.save(ROOT / "docs" / "example.jpg", quality=88)


write_sample()
draw_result()

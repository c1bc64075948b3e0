"""Write sample/ and the README's pictures, from scikit-image's photographs: python scripts/make_sample.py"""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data, filters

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
GAP = 8


def write_sample() -> None:
    (SAMPLE / "photos").mkdir(parents=True, exist_ok=True)
    Image.fromarray(data.astronaut()).save(SAMPLE / "person.jpg", quality=85)
    for name in ("camera", "cat", "coffee"):
        Image.fromarray(getattr(data, name)()).save(SAMPLE / "photos" / f"{name}.jpg", quality=80)
    mask = Image.new("1", (512, 512))
    ImageDraw.Draw(mask).polygon(OUTLINE, fill=1)
    mask.save(SAMPLE / "person.png")


def draw(name: str, panels: list[tuple[str, Image.Image, np.ndarray]], height: int) -> None:
    """A row of captioned images with their labels."""
    drawn = [Image.open(io.BytesIO(overlay_jpeg(image.convert("RGB"), labels))) for _, image, labels in panels]
    drawn = [image.resize((image.width * height // image.height, height)) for image in drawn]
    page, left = Image.new("RGB", (sum(image.width + GAP for image in drawn) - GAP, height + 24), "white"), 0
    for (caption, *_), image in zip(panels, drawn, strict=True):
        page.paste(image, (left, 0))
        ImageDraw.Draw(page).text((left, height + 4), caption, "black", ImageFont.load_default(15))
        left += image.width + GAP
    page.save(ROOT / "docs" / name, quality=88)


def draw_everyday() -> None:
    """What the README's first command finds."""
    example, mask = SAMPLE / "person.jpg", SAMPLE / "person.png"
    segmenter = Segmenter.load()
    segmenter.add_example(example, mask, name="person")
    panels = [("the example and its mask", Image.open(example), np.array(Image.open(mask), np.uint8))]
    for path in sorted((SAMPLE / "photos").iterdir()):
        labels = segmenter.predict(path).labels
        panels.append(("found" if labels.any() else "nothing found", Image.open(path), labels))
    draw("example.jpg", panels, 200)


def draw_specialist() -> None:
    """Vessels in the lower part of a retina, from one example in its upper part. A ridge filter makes that mask."""
    upper, lower = (data.retina()[top : top + 540, 330:1050] for top in (150, 720))
    ridges = filters.sato(upper[..., 1] / 255, sigmas=(2, 3, 4))
    mask = filters.apply_hysteresis_threshold(ridges, *np.quantile(ridges, (0.9, 0.97))).astype(np.uint8)
    panels = [("the example and its mask", Image.fromarray(upper), mask)]
    for caption, fit in (("another part: the trained head alone", False), ("fitted to the example", True)):
        segmenter = Segmenter.load(fit=fit)
        segmenter.add_example(upper, mask, name="blood vessel")
        panels.append((caption, Image.fromarray(lower), segmenter.predict(lower).labels))
    draw("specialist.jpg", panels, 240)


write_sample()
draw_everyday()
draw_specialist()

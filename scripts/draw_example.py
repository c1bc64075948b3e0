"""The README's picture, from photographs that come with scikit-image: python scripts/draw_example.py"""

import io
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from skimage import data

from fsscli import Segmenter
from fsscli.labelling.pictures import overlay_jpeg

BOX, HEIGHT = (300, 120, 345, 412), 200

example = Image.fromarray(data.rocket())
segmenter = Segmenter.load()
segmenter.add_example(example, box=BOX, name="rocket")
ImageDraw.Draw(example).rectangle(BOX, outline="red", width=4)
panels = [("one example: a box, named rocket", example)]
for name in ("astronaut", "rocket", "coffee"):
    photo = Image.fromarray(getattr(data, name)())
    photo = photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).crop((150, 60, 560, 427)) if name == "rocket" else photo
    labels = segmenter.predict(photo).labels
    panels.append(
        (
            ("found" if labels.any() else "nothing found") + " (the example, mirrored)" * (name == "rocket"),
            Image.open(io.BytesIO(overlay_jpeg(photo, labels))),
        )
    )
panels = [(caption, image.resize((image.width * HEIGHT // image.height, HEIGHT))) for caption, image in panels]
page, left = Image.new("RGB", (sum(image.width + 8 for _, image in panels) - 8, HEIGHT + 24), "white"), 0
for caption, image in panels:
    page.paste(image, (left, 0))
    ImageDraw.Draw(page).text((left, HEIGHT + 4), caption, "black", ImageFont.load_default(15))
    left += image.width + 8
page.save(Path(__file__).parents[1] / "docs" / "example.jpg", quality=88)

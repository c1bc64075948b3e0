"""Write a COCO folder of full size, to time indexing: python scripts/make_large_coco.py FOLDER

It has 120,000 images of 640 x 480 and 900,000 instances of 8 to 48 vertices, 1% of them crowds. The
images are hard links to a few JPEGs of COCO's usual 160 kB, so the disk's speed is left out.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

random, root = np.random.RandomState(0), Path(sys.argv[1])
(root / "annotations").mkdir(parents=True)
for split, count in (("train2014", 80_000), ("val2014", 40_000)):
    (root / split).mkdir()
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(count)]
    for number, image in enumerate(images):
        if number % 10_000:
            os.link(root / split / images[number - 1]["file_name"], root / split / image["file_name"])
        else:
            Image.fromarray(random.randint(0, 232, (480, 640, 3), np.uint8)).save(root / split / image["file_name"])
    with (root / "annotations" / f"instances_{split}.json").open("w") as file:
        categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for number in range(count * 15 // 2):
            angles = np.linspace(0, 2 * np.pi, random.randint(8, 49), endpoint=False)
            radii = np.exp(random.uniform(2, 5.3)) * random.uniform(0.7, 1, len(angles))
            points = np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None] + random.rand(2) * (640, 480)
            crowd = number % 100 == 0
            polygon = [points.clip(0, (640, 480)).round(2).ravel().tolist()]
            record = {
                "id": number,
                "image_id": random.randint(count),
                "category_id": random.randint(1, 81),
                "iscrowd": int(crowd),
                "segmentation": {"size": [480, 640], "counts": [400, 80] * 640} if crowd else polygon,
                "area": 1000.5,
                "bbox": [1.5, 2.5, 30.5, 40.5],
            }
            if number > 0:
                file.write(", ")
            file.write(json.dumps(record))
        file.write("]}")

"""What fitting does to everyday photographs, with held-out heads: python scripts/measure_everyday.py VOC

Each class gets eight val images, shared with other classes where possible. The first one or five are the examples.
Every other chosen image that shows the class is scored, and 30 that lack it are checked for marks.
"""

import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from fsscli import Segmenter
from fsscli.cli.options import WORKDIR, open_session
from fsscli.experiments.evaluate import count_pixels
from fsscli.metrics import iou

LARGE, POOL, LACKING = 2048, 8, 30
WAYS = {
    "name alone": (0, True),
    "1, head": (1, False),
    "1, fitted": (1, True),
    "5, head": (5, False),
    "5, fitted": (5, True),
}

dataset = open_session(Path(os.environ.get("FSS_WORKDIR", WORKDIR)), Path(sys.argv[1])).dataset
random, pools, chosen = np.random.RandomState(0), {}, set()
for label in range(1, 21):
    showing = random.permutation(np.flatnonzero(dataset.in_split("val") & (dataset.areas[:, label] >= LARGE))).tolist()
    pools[label] = sorted(showing, key=lambda image: image not in chosen)[:POOL]
    chosen |= set(pools[label])

scores, marked = defaultdict(list), defaultdict(list)
for fold in range(4):
    segmenters = {fit: Segmenter.load("fusion-pascal", fold=fold, fit=fit) for fit in (False, True)}
    for label in range(5 * fold + 1, 5 * fold + 6):
        name, images = dataset.name_of(label), sorted(chosen)
        lacking = random.choice([image for image in images if not dataset.areas[image, label]], LACKING, replace=False)
        for way, (shots, fit) in WAYS.items():
            segmenter, examples = segmenters[fit], pools[label][:shots]
            segmenter.add_name(name)
            for image in examples:
                segmenter.add_example(dataset.image_path(image), dataset.labels(image) == label, name=name, key=image)
            queries = [image for image in images if dataset.areas[image, label] >= LARGE and image not in examples]
            masks = {image: segmenter.predict(dataset.image_path(image)).mask(name) for image in [*queries, *lacking]}
            scores[way].append(iou(np.sum([count_pixels(masks[q], dataset.labels(q), label) for q in queries], 0)))
            marked[way] += [masks[image].mean() > 0.01 for image in lacking]
            for image in examples:
                segmenter.remove_example(image)
            segmenter.remove_class(name)

print(f"{len(chosen)} images. Examples, mIoU with the class, % of images without it that have over 1% marked")
for way in WAYS:
    print(f"{way:12}{np.mean(scores[way]):6.1f}{100 * np.mean(marked[way]):6.1f}")

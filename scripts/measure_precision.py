"""What the encoders' precision does to the held-out heads: python scripts/measure_precision.py VOC

It takes the few val images that give every class four. Each is in turn the one example for the others of its class, so
all precisions score the same episodes. bfloat16 runs a GPU's code, but its products are done in float32 and then
rounded: that is what a GPU does, and a processor without bfloat16 would otherwise take hours.
"""

import os
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from fsscli import Segmenter
from fsscli.cli.options import WORKDIR, open_session
from fsscli.devices import Processor, keep_freed_memory
from fsscli.experiments.evaluate import count_pixels
from fsscli.metrics import iou

LARGE, POOL, LABELS = 2048, 4, range(1, 21)
PRECISIONS = ("float32", "bfloat16", "int8")
WAYS = [*((precision, precision) for precision in PRECISIONS), ("bfloat16", "int8")]  # of the example, and the query


class WideProducts(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.scaled_dot_product_attention and args[0].dtype == torch.bfloat16:
            q, k, v = (x.float() for x in args)
            weights = (q @ k.mT * kwargs["scale"]).softmax(-1).bfloat16()
            return (weights.float() @ v).bfloat16()
        if function is F.linear and args[0].dtype == torch.bfloat16:
            return F.linear(*(x.float() for x in args)).bfloat16()
        if function.__name__ in ("matmul", "__matmul__") and args[0].dtype == torch.float16:
            return (args[0].float() @ args[1].float()).half()
        return function(*args, **(kwargs or {}))


def pools_of(dataset):
    """Images that show many of the classes still wanted come first."""
    shows, pools = (dataset.areas >= LARGE) & dataset.in_split("val")[:, None], {label: [] for label in LABELS}
    while wanted := [label for label in LABELS if len(pools[label]) < POOL]:
        image = int(shows[:, wanted].sum(1).argmax())
        for label in wanted:
            if shows[image, label]:
                pools[label].append(image)
        shows[image] = False
    return pools


def load(fold, precision):
    settings = {"clip.precision": precision, "dino.precision": precision}
    return Segmenter.load("fusion-pascal", fold=fold, device="cpu", fit=False, settings=settings)


keep_freed_memory()
dataset = open_session(Path(os.environ.get("FSS_WORKDIR", WORKDIR)), Path(sys.argv[1])).dataset
pools = pools_of(dataset)
images = sorted(set().union(*pools.values()))
for precision in PRECISIONS:  # into the cache
    segmenter = load(0, precision)
    with WideProducts(), patch.object(Processor, "prefers_loops", precision != "bfloat16"):
        for image in images:
            segmenter.encode([segmenter.read(dataset.image_path(image))])

scores = defaultdict(list)
for fold in range(4):
    for way in WAYS:
        segmenter, other = (load(fold, precision) for precision in way)
        segmenter.encode = other.encode  # which only queries go through
        for label in LABELS[5 * fold : 5 * fold + 5]:
            name, counts, shown = dataset.name_of(label), [], None
            for example, query in permutations(pools[label], 2):
                if example != shown:
                    mask, shown = dataset.labels(example) == label, example
                    segmenter.add_example(dataset.image_path(example), mask, name=name, key="only")
                found = segmenter.predict(dataset.image_path(query), absence=False).mask(name)
                counts.append(count_pixels(found, dataset.labels(query), label))
            scores[way].append(iou(np.sum(counts, 0)))
            segmenter.remove_example("only")
            segmenter.remove_class(name)

print(f"{len(images)} images, {len(LABELS) * POOL * (POOL - 1)} episodes.")
print("Example, query, mIoU, and its difference from float32 with the standard error over classes")
for way in WAYS:
    change = np.subtract(scores[way], scores[WAYS[0]])
    error = change.std(ddof=1) / len(change) ** 0.5
    print(f"{way[0]:10}{way[1]:10}{np.mean(scores[way]):7.2f}{change.mean():+7.2f}{error:6.2f}")

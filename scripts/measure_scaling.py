"""Time and memory at ten times the size, on generated images and tiny encoders: python scripts/measure_scaling.py"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from fsscli.data.shapes import ShapesReader
from fsscli.store.cache import FeatureCache

TINY = {
    "clip.model": Path(__file__).parents[1].resolve() / "tests/samples/tiny-clip.json", "clip.weights": "random",
    "clip.size": 64, "clip.attention_blocks": 2, "clip.mid_block": 2, "dino.model": "test_vit", "dino.size": 128,
    "dino.weights": "random", "dino.blocks": [2, 3], "data.min_pixels": 100, "data.novel_images": "keep",
    "train.views": 1, "train.epochs": 1, "train.max_episodes": "null", "eval.seeds": 1,
}  # fmt: skip
FLAGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]


def measure(title: str, *words: object) -> dict:
    command = [sys.executable, "-m", "fsscli", *map(str, words), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        found = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    print(f"{title}, {words[0]}: {found['seconds']:.1f} s, {peak / 1e6:.2f} GB", flush=True)
    return found


with TemporaryDirectory() as temporary:
    os.chdir(temporary)
    for count in (676, 6760):
        listing = ShapesReader(Path(f"{count}/images"), 12, count // 2, count // 2, (96, 72)).read()
        Path(f"{count}/masks").mkdir()
        Path(f"{count}/classes.txt").write_text("\n".join(listing.classes))
        for item in listing.items:
            Image.fromarray(item.labels()).save(f"{count}/masks/{item.image.name}")
        flags = ["--data", count, "--workdir", f"work{count}", *FLAGS]
        for words in (["cache-features"], ["train"], ["evaluate", "--episodes", count // 2]):
            measure(f"{count} images", *words, *flags)
    (run,) = measure("676 images, fusion", "train", "--arch", "fusion", "--data", 676, "--workdir", "work676", *FLAGS)[
        "runs"
    ]
    images = sorted(Path("6760/images").iterdir())
    for count in (50, 500):
        example = ["--support", images[0], "--box", "0,0,48,36", "--weights", run]
        measure(f"{count} images", "predict", *images[:count], *example, "--out", f"out{count}")

    cache, rows = FeatureCache(Path("large"), {}), {"x": torch.zeros(64, 8, dtype=torch.int8)}
    for shard in range(120_000 // 64):
        cache.write([f"{shard * 64 + row:032x}-0" for row in range(64)], [rows])
    cache, started = FeatureCache(Path("large"), {}), time.perf_counter()
    cache.scan()
    print(f"Opening a cache of {len(cache.places):,} entries: {time.perf_counter() - started:.1f} s")

"""Time whole fss predict commands on real images: python scripts/measure_commands.py VOC [--beside CHECKOUT]

VOC is any labelled set with a val split and ten classes. Its commonest class, or its ten commonest, get five examples
each. The time for an image is that of a command for many val images, less that of a command for one. A checkout
given with --beside is timed on the same images; it needs no fss teach. All runs start from caches of their own.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from fsscli.cli.options import open_session
from fsscli.experiments.yardstick import yardstick

ROOT = Path(__file__).resolve().parents[1]
SHOTS, FAST_FACTOR = 5, 3  # fusion-fast gets this many times the images, so that its time stands out from the noise


class Commands:
    def __init__(self, folder, measure):
        self.folder, self.measure, self.numbers = folder, measure, count()
        self.yardsticks, self.seconds = [], {}

    def fresh(self, like=None):
        """A new path: a copy of the cache ``like``, if that is given."""
        path = self.folder / str(next(self.numbers))
        return shutil.copytree(like, path, copy_function=os.link) if like else path

    def run(self, words, cache, checkout=ROOT):
        environment = os.environ | {"PYTHONPATH": str(checkout), "FSS_CACHE_DIR": str(cache)}
        environment.pop("FSS_CACHE_GB", None)
        command = [sys.executable, "-m", "fsscli", *map(str, words)]
        started = time.perf_counter()
        done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)}\n{done.stderr}")
        return time.perf_counter() - started

    def predict(self, images, options, cache, checkout=ROOT):
        return self.run(["predict", *images, *options, "--out", self.fresh()], cache, checkout)

    def show(self, title, seconds):
        self.yardsticks.append(self.measure())
        self.seconds[title] = seconds
        print(f"{title:58}{seconds:8.3f} s{seconds / median(self.yardsticks[-3:]):8.3f} Y", flush=True)

    def taught(self, title, examples, images, in_full):
        """``in_full`` repeats the command for one image, and also times images that are in the cache."""
        cache, file = self.fresh(), self.fresh()
        self.run(["teach", *examples, "--out", file], cache)
        options = ["--weights", file]
        one = median(self.predict(images[:1], options, self.fresh(cache)) for _ in range(3 if in_full else 1))
        self.show(f"{title}: a whole process for one image", one)
        self.show(f"{title}: a new image", (self.predict(images, options, cache) - one) / (len(images) - 1))
        if in_full:
            one, many = (self.predict(part, options, cache) for part in (images[:1], images))
            self.show(f"{title}: an image seen before", (many - one) / (len(images) - 1))

    def beside(self, checkout, examples, images):
        one, many = (self.predict(part, examples, self.fresh(), checkout) for part in (images[:1], images))
        self.show("beside: a whole process for one image, with its examples", one)
        self.show("beside: a new image", (many - one) / (len(images) - 1))

    def compare(self, title, other):
        if title in self.seconds and other in self.seconds:
            print(f"{title} / {other} = {self.seconds[title] / self.seconds[other]:.2f}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
parser.add_argument("--images", type=int, default=13, help="in a command for many; at least 2")
parser.add_argument("--only", action="append", choices=["default", "fast", "ten"], help="repeatable")
given = parser.parse_args()
parts, data = given.only or ["default", "fast", "ten"], given.data.resolve()

with TemporaryDirectory(prefix="fss-commands-") as folder, yardstick() as measure:
    dataset = open_session(Path(folder) / "work", data, "cpu").dataset
    commonest = 1 + np.argsort(-np.count_nonzero(dataset.areas[:, 1:], axis=0), kind="stable")[:10]
    classes = [word for label in commonest for word in ("--class", dataset.name_of(label))]
    one_class, ten_classes = (["--examples", data, "--shots", SHOTS, *words] for words in (classes[:2], classes))
    val = np.random.RandomState(0).permutation(np.flatnonzero(dataset.in_split("val")))
    images = [dataset.image_path(image) for image in val[: FAST_FACTOR * given.images]]
    commands = Commands(Path(folder), measure)
    if "default" in parts:
        commands.taught("default", one_class, images[: given.images], in_full=True)
    if given.beside:
        commands.beside(given.beside.resolve(), one_class, images[: given.images])
    if "fast" in parts:
        commands.taught("fusion-fast", [*one_class, "--weights", "fusion-fast"], images, in_full=True)
    if "ten" in parts:
        commands.taught("ten classes", ten_classes, images[: given.images], in_full=False)
    commands.compare("default: a new image", "beside: a new image")
    commands.compare("fusion-fast: a new image", "beside: a new image")
    commands.compare("ten classes: a new image", "default: a new image")
    print(f"Y = {median(commands.yardsticks):.2f} s")

"""Train the shipped heads and copy them into weights/: python scripts/build_weights.py VOC COCO [NAME ...]"""

import os
import shutil
import sys
from pathlib import Path

from fsscli.cli.options import WORKDIR, open_session
from fsscli.config.recipe import override
from fsscli.data.folds import FOLDS
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.train import Training
from fsscli.store.runs import Run

SHIPPED = {  # each one's recipe and folds
    "fusion-pascal": ("pascal", FOLDS),
    "fusion-general": ("general", [0]),
    "fusion-fast-pascal": ("fast", FOLDS),
    "fusion-fast": ("fast-general", [0]),
}

voc, coco = map(Path, sys.argv[1:3])
session = open_session(Path(os.environ.get("FSS_WORKDIR", WORKDIR)), voc, "auto")
for name in sys.argv[3:] or SHIPPED:
    recipe_name, folds = SHIPPED[name]
    recipe = session.recipe(recipe_name, "fusion", {"data.extra": str(coco), "runtime.memory_gb": 12})
    for fold in folds:
        run = Training(Experiment(session, recipe, training=True), fold).train().run
        shipped = Run(Path(__file__).parents[1] / "weights" / name / f"fold{fold}")
        # The facts name the extra set by its fingerprint; its path means nothing elsewhere.
        shipped.create(override(run.recipe, {"data.extra": coco.resolve().name, "runtime.memory_gb": None}), run.facts)
        shutil.copyfile(run.weights, shipped.weights)

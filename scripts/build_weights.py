"""Train the shipped heads and copy them into weights/: python scripts/build_weights.py VOC COCO"""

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

voc, coco = map(Path, sys.argv[1:])
session = open_session(Path(os.environ.get("FSS_WORKDIR", WORKDIR)), voc, "auto")
for name, folds in (("pascal", FOLDS), ("general", [0])):
    recipe = session.recipe(name, "fusion", {"data.extra": str(coco), "runtime.memory_gb": 12})
    for fold in folds:
        run = Training(Experiment(session, recipe, training=True), fold).train().run
        shipped = Run(Path(__file__).parents[1] / "weights" / f"fusion-{name}" / f"fold{fold}")
        # The facts name the extra set by its fingerprint; its path means nothing elsewhere.
        shipped.create(override(run.recipe, {"data.extra": coco.resolve().name, "runtime.memory_gb": None}), run.facts)
        shutil.copyfile(run.weights, shipped.weights)

"""The errors of fusion's test for absence, with held-out heads: python scripts/measure_absence.py VOC

Each episode of a fold's first seed is asked twice: with its own query, and with a val image that lacks the class.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch

from fsscli.cli.options import WORKDIR, open_session
from fsscli.data.episodes import View
from fsscli.experiments.batches import views_of
from fsscli.experiments.checkpoints import plan_evaluations
from fsscli.experiments.evaluate import count_pixels
from fsscli.metrics import mean_iou
from fsscli.store.runs import locate_weights

THRESHOLDS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)

session = open_session(Path(os.environ.get("FSS_WORKDIR", WORKDIR)), Path(sys.argv[1]), "auto")
dataset, random = session.dataset, np.random.RandomState(0)
settings = {"eval.seeds": 1, "eval.episodes": 200, "eval.text": "--no-text" not in sys.argv, "runtime.memory_gb": 4}
shown, marked = [], []
for evaluation in plan_evaluations(session, locate_weights("fusion-pascal"), None, None, None, settings):
    episodes = evaluation.episodes[0]
    others = [
        random.choice(np.flatnonzero(dataset.in_split("val") & (dataset.areas[:, e.label] == 0))) for e in episodes
    ]
    episodes = episodes + [e._replace(query=View(int(image))) for e, image in zip(episodes, others, strict=True)]
    evaluation.experiment.prepare(views_of(episodes))
    for batch, inputs in evaluation.batches(episodes):
        with torch.inference_mode():
            output = evaluation.model(inputs)
        for episode, logits, chance in zip(batch, output.logits, output.presence.sigmoid().tolist(), strict=True):
            labels = dataset.labels(episode.query.image)
            mask = (evaluation.model.resize(logits[None], labels.shape)[0] > 0).cpu().numpy()
            masks = [mask & (chance > threshold) for threshold in THRESHOLDS]
            if dataset.areas[episode.query.image, episode.label]:
                shown.append((episode.label, [count_pixels(mask, labels, episode.label) for mask in masks]))
            else:
                marked.append([mask.mean() > 0.01 for mask in masks])

scores = mean_iou(*map(np.array, zip(*shown, strict=True)))
print("eval.presence, mIoU with the class, % of images without it that have over 1% marked")
for row in zip(THRESHOLDS, scores, 100 * np.mean(marked, 0), strict=True):
    print("{:.1f}  {:.1f}  {:.1f}".format(*row))

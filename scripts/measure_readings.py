"""Score other readings of MTGNet's equations as untrained priors: python scripts/measure_readings.py VOC WORKDIR

Each fold has the first episodes of seed 0. A prior's threshold is the one that scores best on the other folds, whose
classes are this fold's base classes. Changes are against the first row of their group, with paired 95% intervals.
"""

import argparse
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from fsscli.cli.options import open_session
from fsscli.config.settings import IGNORE
from fsscli.data.folds import FOLDS
from fsscli.experiments.batches import views_of
from fsscli.experiments.evaluate import THRESHOLDS, Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.metrics import Scores, mean_iou, paired_interval
from fsscli.models.mtgnet.priors import anchor_prototypes, fuse_anchors, propagate, text_similarity
from fsscli.models.ops import best_cosine, coverage, foreground, min_max
from fsscli.store.codec import unpack

SHOTS = 5


def readings(text, query, attention, support, support_attention, mask, tau):
    """Maps [1, N] by group and name. All arguments have a batch axis of one."""

    def spread(cosines):
        return propagate(min_max(cosines)[:, None], attention, tau)[:, 0]

    def fcwa(tokens, shots=slice(1), mixing=support_attention):
        return best_cosine(tokens, support[:, shots], mask[:, shots], mixing[:, shots])

    initial = text_similarity(text, query)
    refined, unscaled = propagate(initial, attention, tau), (initial * (initial >= tau)) @ attention
    anchors = propagate(text_similarity(text[:, None], support), support_attention, tau)
    prototypes = anchor_prototypes(anchors[:, :1], support[:, :1], mask[:, :1])
    fused = fuse_anchors(query, refined, prototypes)
    fused_with_all = fuse_anchors(query, refined, anchor_prototypes(anchors, support, mask))
    as_printed = (anchors[:, 0] * mask[:, :1]).softmax(-1) @ support[:, 0]
    plain = best_cosine(query, support[:, :1], mask[:, :1])
    evened = support_attention[:, :1] / (support_attention[:, :1] * mask[:, :1, None]).sum(-1, keepdim=True).clamp_min(
        1e-9
    )
    each_shot = torch.stack([fcwa(fused_with_all, slice(shot, shot + 1)) for shot in range(SHOTS)])
    ours, without_text = spread(fcwa(fused)), spread(fcwa(query))
    mean_text = F.normalize(text.mean(1, keepdim=True), dim=-1)
    return {
        "descriptions": {
            "one": refined[:, 0],
            "several, mean (acc)": refined.mean(1),
            "several, maximum (glb)": refined.amax(1),
            "several, mean, no min-max after Eq. 4": min_max(unscaled.mean(1)),
            "several, as one mean embedding": propagate(text_similarity(mean_text, query), attention, tau)[:, 0],
        },
        "modules": {
            "highest cosine": min_max(plain),
            "TAFF": min_max(best_cosine(fused, support[:, :1], mask[:, :1])),
            "FCWA": without_text,
            "TAFF + FCWA": ours,
        },
        "readings": {
            "ours": ours,
            "Eq. 8 as printed, over all cells": spread(fcwa(fuse_anchors(query, refined, as_printed))),
            "Eq. 9 without min-max after Eq. 4": spread(fcwa(fuse_anchors(query, unscaled, prototypes))),
            "Eq. 9 as a mean over descriptions": spread(fcwa(fuse_anchors(query, refined / text.shape[1], prototypes))),
            "Eq. 13 with rows that sum to one": spread(fcwa(fused, mixing=evened)),
        },
        "shots": {
            "one": ours,
            "five, mean": spread(each_shot.mean(0)),
            "five, maximum": spread(each_shot.amax(0)),
            "five, mean after Eq. 16": torch.stack([spread(cosines) for cosines in each_shot]).mean(0),
        },
        "shots without TAFF": {"one": without_text, "five, mean": spread(fcwa(query, slice(SHOTS)))},
    }


def counts_of(prior, inside, counted):
    """[thresholds, 4], at the image's own size."""
    side = int(prior.shape[-1] ** 0.5)
    values = F.interpolate(prior.view(1, 1, side, side), inside.shape, mode="bilinear")[0, 0].numpy()
    steps = len(THRESHOLDS) + 1
    levels = (values * steps).astype(np.uint8).clip(0, steps - 1)
    above = [np.bincount(levels[part], minlength=steps)[::-1].cumsum()[::-1] for part in (inside, counted & ~inside)]
    return np.stack([above[0][1:], above[1][1:], above[0][0] - above[0][1:], above[1][0] - above[1][1:]], 1)


@cache
def tokens_of(view):
    source = experiment.sources["clip"]
    features = unpack(source.finish(source.load([view])))
    return features["dense"].flatten(1, 2), features["attention"]


def counted_episodes(episodes):
    dataset, counts = experiment.dataset, defaultdict(list)
    experiment.prepare(views_of(episodes))
    for label, query, supports in episodes:
        # The list sorts an episode's supports, which must not decide the one that stands alone.
        supports = [supports[index] for index in np.random.RandomState(query.image).permutation(SHOTS)]
        support, support_attention = (torch.stack(part, 1) for part in zip(*map(tokens_of, supports), strict=True))
        maps, side = experiment.sources["clip"].pixels.labels(supports), int(support.shape[2] ** 0.5)
        mask = foreground(coverage((maps == label)[None], (side, side)).flatten(2))
        text, labels = experiment.bank.embeddings[label - 1][None], dataset.labels(query.image)
        found = readings(text, *tokens_of(query), support, support_attention, mask, experiment.recipe.mtgnet.tau)
        for group, priors in found.items():
            for name, prior in priors.items():
                counts[group, name].append(counts_of(prior, labels == label, labels != IGNORE))
    tokens_of.cache_clear()
    return {key: np.stack(rows) for key, rows in counts.items()}


def scores_of(key):
    labels = [np.array([episode.label for episode in episodes]) for episodes in lists]
    by_threshold = np.stack([mean_iou(own, counts[key]) for own, counts in zip(labels, counted, strict=True)])
    for fold, episodes in enumerate(lists):
        best = np.delete(by_threshold, fold, 0).mean(0).argmax()
        classes = {label: experiment.dataset.name_of(label) for label in set(labels[fold].tolist())}
        queries = np.array([[episode.query.image for episode in episodes]])
        yield Scores(classes, labels[fold][None], queries, queries[..., None], counted[fold][key][None, :, best])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("workdir", type=Path)
parser.add_argument("--episodes", type=int, default=170, help="in each fold")
given = parser.parse_args()
session = open_session(given.workdir, given.data)
settings = {"eval.shots": SHOTS, "eval.seeds": 1, "eval.episodes": given.episodes}
experiment = Experiment(session, session.recipe(None, "mtgnet", settings))
lists = [Evaluation(experiment, fold).episodes[0] for fold in FOLDS]
counted, first = [counted_episodes(episodes) for episodes in lists], {}
for group, name in counted[0]:
    scores = list(scores_of((group, name)))
    reference = first.setdefault(group, scores)
    mean, base = (np.mean([fold.miou for fold in folds]) for folds in (scores, reference))
    change = (
        ""
        if scores is reference
        else "{:+.1f} ({:.1f} to {:.1f})".format(mean - base, *paired_interval(scores, reference))
    )
    print(
        f"| {group} | {name} | {' | '.join(f'{fold.miou:.1f}' for fold in scores)} | {mean:.1f} | {change} |",
        flush=True,
    )

"""Seeded episodes. They depend on the pools, K and the seed alone."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, cycle, islice
from typing import NamedTuple

import numpy as np

from fsscli.config.settings import TrainSettings
from fsscli.data.dataset import Dataset
from fsscli.data.folds import Pools
from fsscli.errors import FssError

MOST_TICKETS = 10
MORE_SHOTS_SHARE = 0.3  # of the steps


class View(NamedTuple):
    image: int  # index into the data set's samples
    number: int = 0  # see fsscli.data.views


class Episode(NamedTuple):
    label: int
    query: View
    supports: tuple[View, ...]  # sorted, since their order never matters


def _questions(
    dataset: Dataset, pools: Pools, random: np.random.RandomState, balance: bool
) -> Iterator[tuple[int, int]]:
    """Queries with their classes: each query once, shuffled, with one of the classes that it shows, however small.

    With ``balance``, as many pairs, but every class equally often and from its pool.
    """
    own = len(dataset.tested.samples)
    images = {label: kept for label, pool in pools.images.items() if (kept := pool[: bisect_left(pool, own)])}
    labels, total = np.array(list(images)), len(pools.queries)
    if not images:
        raise FssError(f"{dataset.tested.root} has no base class to train on. Give data.extra's set as --data.")
    if balance:
        for label in random.permutation(np.resize(random.permutation(labels), total)).tolist():
            yield images[label][int(random.rand() * len(images[label]))], label
        return
    for query in np.resize(random.permutation(pools.queries[: bisect_left(pools.queries, own)]), total).tolist():
        present = labels[dataset.areas[query, labels] > 0]
        yield query, int(present[int(random.rand() * len(present))])


def _mixed(
    questions: Iterator[tuple[int, int]], dataset: Dataset, pools: Pools, random: np.random.RandomState
) -> Iterator[tuple[int, int]]:
    """Some are replaced by those about added images. A class counts by its number of them, up to a limit."""
    own = len(dataset.tested.samples)
    added = {label: pool[bisect_left(pool, own) :] for label, pool in pools.images.items()}
    tickets = [label for label, pool in added.items() for _ in pool[:MOST_TICKETS]]
    for question in questions:
        if tickets and random.rand() < pools.extra_share:
            label = tickets[random.randint(len(tickets))]
            yield added[label][random.randint(len(added[label]))], label
        else:
            yield question


def _one_pass(
    dataset: Dataset, pools: Pools, shots: int, views: range, seed: list[int], balance: bool
) -> Iterator[Episode]:
    # Two streams, so that queries and classes are the same for every K. RandomState never changes.
    for_queries, for_supports = np.random.RandomState([*seed, 0]), np.random.RandomState([*seed, 1])

    def view(image: int) -> View:
        return View(image, views[int(for_supports.rand() * len(views))])

    questions = _questions(dataset, pools, for_queries, balance)
    for query, label in _mixed(questions, dataset, pools, for_queries):
        pool, chosen = pools.images[label], set[int]()
        while len(chosen) < shots:
            support = pool[int(for_supports.rand() * len(pool))]
            if support != query:
                chosen.add(support)
        yield Episode(label, view(query), tuple(view(image) for image in sorted(chosen)))


def episode_stream(
    dataset: Dataset,
    pools: Pools,
    shots: int,
    seed: int,
    views: range = range(1),
    start: int = 0,
    balance: bool = False,
) -> Iterator[Episode]:
    """Endless passes over the queries, from the episode numbered ``start``."""
    first, skip = divmod(start, len(pools.queries))
    passes = (_one_pass(dataset, pools, shots, views, [seed, number], balance) for number in count(first))
    return islice((episode for one_pass in passes for episode in one_pass), skip, None)


def varied(
    dataset: Dataset, pools: Pools, batch: list[Episode], step: int, settings: TrainSettings, views: range
) -> list[Episode]:
    """A training batch under ``train.max_shots`` and ``train.absent``. It depends on the seed and the step alone."""
    if settings.max_shots <= settings.shots and not settings.absent:
        return batch
    random = np.random.RandomState([settings.seed, step, 0, 2])
    more = max(0, settings.max_shots - settings.shots)
    added = random.randint(more) + 1 if more and random.rand() < MORE_SHOTS_SHARE else 0
    episodes = []
    for label, query, supports in batch:
        used = {query.image, *(view.image for view in supports)}
        drawn = random.choice(pools.images[label], 4 * added).tolist()
        others = [View(image, views[random.randint(len(views))]) for image in dict.fromkeys(drawn) if image not in used]
        # A small pool repeats its supports.
        supports = tuple(sorted(islice(cycle([*supports, *others]), len(supports) + added)))
        if random.rand() < settings.absent:
            tried = [pools.queries[index] for index in random.randint(len(pools.queries), size=20)]
            query = next((query._replace(image=image) for image in tried if not dataset.areas[image, label]), query)
        episodes.append(Episode(label, query, supports))
    return episodes

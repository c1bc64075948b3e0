"""Seeded episodes. They depend on the pools, K and the seed alone."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from fsscli.data.dataset import Dataset
from fsscli.data.folds import Pools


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
    labels = np.array(list(pools.images))
    if balance:
        for label in random.permutation(np.resize(random.permutation(labels), len(pools.queries))).tolist():
            yield pools.images[label][int(random.rand() * len(pools.images[label]))], label
        return
    for query in random.permutation(pools.queries).tolist():
        present = labels[dataset.areas[query, labels] > 0]
        yield query, int(present[int(random.rand() * len(present))])


def _one_pass(
    dataset: Dataset, pools: Pools, shots: int, views: range, seed: list[int], balance: bool
) -> Iterator[Episode]:
    # Two streams, so that queries and classes are the same for every K. RandomState never changes.
    queries, others = np.random.RandomState([*seed, 0]), np.random.RandomState([*seed, 1])

    def view(image: int) -> View:
        return View(image, views[int(others.rand() * len(views))])

    for query, label in _questions(dataset, pools, queries, balance):
        pool, chosen = pools.images[label], set[int]()
        while len(chosen) < shots:
            chosen |= {pool[int(others.rand() * len(pool))]} - {query}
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

"""The threads that keep a device busy: some read ahead of it, and some finish what it has made.

They are no processes, which would need shared memory, die of a signal to the group, and start slowly on Windows.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from fsscli.devices import hardware
from fsscli.threads import in_threads

READERS_A_FINISHER = 4


def _count(workers: int | None, device: torch.device) -> int:
    return hardware(device).workers if workers is None else workers


def load_ahead[Item](
    load: Callable[[Item], Any], jobs: Iterable[Item], workers: int | None, device: torch.device
) -> Iterator[tuple[Item, Any]]:
    """Yield each job with ``load(job)``, in order. That gives tensors in dictionaries, which may be nested."""

    def pinned(loaded: Any) -> Any:
        if isinstance(loaded, Tensor):
            return hardware(device).pinned(loaded)
        return {name: pinned(inner) for name, inner in loaded.items()}

    return in_threads(lambda job: (job, pinned(load(job))), jobs, _count(workers, device))


def finish_behind[Item, Done](
    finish: Callable[[Item], Done], results: Iterable[Item], workers: int | None, device: torch.device
) -> Iterator[Done]:
    """Yield ``finish(result)`` for each of the device's results, in order."""
    return in_threads(finish, results, math.ceil(_count(workers, device) / READERS_A_FINISHER))

"""Reading ahead of the main process."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from fsscli.errors import FssError

Job = TypeVar("Job")


class _Jobs(Dataset[Any]):
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, job: Any) -> Any:
        try:
            return self.load(job)
        except (FssError, OSError) as error:  # raised here, torch would add its traceback to the message
            return error


def _unchanged(value: Any) -> Any:
    return value


def load_ahead(
    load: Callable[[Job], Any], jobs: Iterable[Job], workers: int | None, device: torch.device
) -> Iterator[tuple[Job, Any]]:
    """Yield each job with ``load(job)``, in order. By default a GPU gets workers, and a CPU keeps its cores."""
    if workers is None:
        workers = min(8, (os.cpu_count() or 1) - 1) if device.type == "cuda" else 0
    started: deque[Job] = deque()

    def sampler() -> Iterator[Job]:
        for job in jobs:
            started.append(job)
            yield job

    loader = DataLoader(
        _Jobs(load),
        batch_size=None,
        sampler=sampler(),
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or it would draw from the generator that dropout uses
    )
    for loaded in loader:
        if isinstance(loaded, Exception):
            raise loaded
        yield started.popleft(), loaded

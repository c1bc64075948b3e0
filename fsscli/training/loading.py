"""Reading ahead of the main process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from fsscli.devices import hardware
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
    """Yield each job with ``load(job)``, in order."""
    started: deque[Job] = deque()

    def sampler() -> Iterator[Job]:
        for job in jobs:
            started.append(job)
            yield job

    loader = DataLoader(
        _Jobs(load),
        batch_size=None,
        sampler=sampler(),
        num_workers=hardware(device).workers if workers is None else workers,
        collate_fn=_unchanged,
        pin_memory=hardware(device).pins_memory,
        generator=torch.Generator(),  # or it would draw from the generator that dropout uses
    )
    for loaded in loader:
        if isinstance(loaded, Exception):
            raise loaded
        yield started.popleft(), loaded

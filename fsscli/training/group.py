"""The processes that torchrun starts for one command. A command started by itself is a group of one."""

import atexit
import faulthandler
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fsscli.devices import hardware
from fsscli.errors import FssError
from fsscli.progress import Reporter

PATIENCE = timedelta(days=1)  # the leader may be waiting for another command's lock
CALL_SECONDS = 15  # between roll calls, while each process works by itself
EXIT_SECONDS = 15  # that a process which has failed may take to end


def _bound_exit() -> None:
    """The others learn of a failure when its process ends, so nothing may hold that up."""
    faulthandler.dump_traceback_later(EXIT_SECONDS, exit=True)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @staticmethod
    def join(device: torch.device) -> "ProcessGroup":
        hardware(device).make_current()
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return ProcessGroup()
        if not dist.is_initialized():
            dist.init_process_group(hardware(device).process_backend, timeout=PATIENCE)
            atexit.register(_bound_exit)
        return ProcessGroup(dist.get_rank(), dist.get_world_size())

    def leave(self) -> None:
        """Only after a success: closing the group can wait for the other processes."""
        if self.size > 1:
            dist.destroy_process_group()
            atexit.unregister(_bound_exit)

    @property
    def leads(self) -> bool:
        """The leader alone takes locks, and writes all files but cache shards."""
        return self.rank == 0

    def span(self, count: int) -> range:
        """This process's part of ``count`` items."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def part[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        span = self.span(len(items))
        return items[span.start : span.stop]

    def sum(self, values: Tensor) -> Tensor:
        """Over all processes, in place."""
        if self.size > 1:
            try:
                dist.all_reduce(values)
            except RuntimeError as error:
                raise FssError(
                    f"Process {self.rank} lost touch with the others ({error}). One of them may have failed: "
                    "see its message, then run the same command again."
                ) from error
        return values

    def copy_leader(self, tensors: Iterable[Tensor]) -> None:
        """Give the tensors, in place, the values that the leader has in them."""
        if self.size > 1:
            for values in tensors:
                dist.broadcast(values, 0)

    def gather(self, value: Any) -> list[Any]:
        """Each process's JSON value, the leader's first."""
        own = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        lengths = self.sum(torch.tensor([len(own) if rank == self.rank else 0 for rank in range(self.size)]))
        joined = torch.zeros(int(lengths.sum()), dtype=torch.uint8)
        texts = joined.split(lengths.tolist())
        texts[self.rank].copy_(own)
        self.sum(joined)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(torch.tensor([int(flag)])))

    def wait(self) -> None:
        self.any(False)

    @contextmanager
    def track(self, reporter: Reporter, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """``reporter.track`` for work that each process does by itself. It ends when all have finished.

        Meanwhile they hold roll calls, so that all stop soon after one fails, on whichever machine.
        """
        called = time.monotonic()

        def advance_and_call(count: int) -> None:
            nonlocal called
            advance(count)
            if time.monotonic() - called >= CALL_SECONDS:
                self.any(True)
                called = time.monotonic()

        with reporter.track(title, total) as advance:
            yield advance_and_call
        while self.any(False):  # answer the calls of those that are still at work
            pass

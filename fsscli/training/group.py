"""The processes that torchrun starts for one command. A command started by itself is a group of one."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from fsscli.devices import hardware

Item = TypeVar("Item")
PATIENCE = timedelta(days=1)  # the leader may be waiting for another command's lock


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @staticmethod
    def join(device: torch.device) -> "ProcessGroup":
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return ProcessGroup()
        if not dist.is_initialized():
            hardware(device).make_current()
            dist.init_process_group(hardware(device).process_backend, timeout=PATIENCE)
            atexit.register(dist.destroy_process_group)
        return ProcessGroup(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """The leader alone takes locks, and writes all files but cache shards."""
        return self.rank == 0

    def span(self, count: int) -> range:
        """This process's part of ``count`` items."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def part(self, items: Sequence[Item]) -> Sequence[Item]:
        span = self.span(len(items))
        return items[span.start : span.stop]

    def sum(self, values: Tensor) -> Tensor:
        """Over all processes, in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(torch.tensor([int(flag)])))

    def wait(self) -> None:
        self.any(False)

"""Lets what the user waits for go ahead of the background's work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

LONGEST_SECONDS = 1.0  # so that a request which itself waits for the background still ends
DRAWING_SECONDS = 0.1  # after an answer, the browser needs the processor
CHECK_SECONDS = 0.02


class RightOfWay(TorchFunctionMode):
    """A thread that has entered it stands still before each tensor operation while a claim lasts.

    A low priority would not do: only Linux has one for each thread, and it leaves the interpreter's lock contested.
    """

    def __init__(self) -> None:
        super().__init__()
        self._claimed_until = 0.0

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self._claimed_until = time.monotonic() + LONGEST_SECONDS
        try:
            yield
        finally:
            self._claimed_until = time.monotonic() + DRAWING_SECONDS

    def give_way(self) -> None:
        while time.monotonic() < self._claimed_until:
            time.sleep(CHECK_SECONDS)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.give_way()
        return func(*args, **(kwargs or {}))

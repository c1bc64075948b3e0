"""How long jobs tell their caller what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Says nothing. The command line has a subclass that prints."""

    def note(self, text: str) -> None:
        """One line for the user."""

    @contextmanager
    def track(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with each number of newly finished items."""
        yield lambda count: None

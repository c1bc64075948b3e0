"""What the server has to tell the user outside the answer to a request."""

import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from fsscli.errors import FssError
from fsscli.progress import Reporter

KEPT = 8


def explain(error: BaseException) -> str:
    if isinstance(error, FssError):
        return str(error)
    if isinstance(error, OSError):
        return f"This could not be saved: {error}. Earlier work is safe. Check the free space, then try again."
    return f"fss failed ({type(error).__name__}: {error}). Earlier work is safe. The terminal has the details."


class Notices(Reporter):
    """Each goes to every open page, and to the terminal."""

    def __init__(self, terminal: Reporter) -> None:
        self._terminal, self._numbers, self._lock = terminal, count(1), threading.Lock()
        self._latest: deque[dict[str, Any]] = deque(maxlen=KEPT)

    def note(self, text: str, error: bool = False) -> None:
        with self._lock:
            self._latest.append({"id": next(self._numbers), "text": text, "error": error})
        self._terminal.note(text)

    def latest(self) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._latest)

    @contextmanager
    def reporting_errors(self, only_new: bool = False) -> Iterator[None]:
        """For work in the background, which has no request to answer."""
        try:
            yield
        except Exception as error:
            if only_new and explain(error) in [notice["text"] for notice in self.latest()]:
                return
            if not isinstance(error, FssError | OSError):
                self._terminal.note(traceback.format_exc())
            self.note(explain(error), error=True)

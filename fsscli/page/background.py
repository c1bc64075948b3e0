"""The work that goes on while the user looks: refitting, and getting the next images ready."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from fsscli.page.desk import Desk, Unreadable
from fsscli.page.right_of_way import RightOfWay
from fsscli.progress import Reporter

AHEAD_NICENESS, LEARNING_NICENESS = 12, 19  # a click goes first, and then the image that the user will want next
IDLE_SECONDS = 0.2
RETRY_SECONDS = 5.0

Step = Callable[[], None]


class Stopped(BaseException):
    """Ends a fit that nobody will use."""


class Background(Reporter):
    """One thread encodes and another learns, since a user may go through several images during one refit.

    As the segmenter's reporter, it ends a fit when the server stops.
    """

    def __init__(self, desk: Desk) -> None:
        self._desk, self._stopping = desk, threading.Event()
        self._threads = [
            threading.Thread(target=self._encode_first, daemon=True),
            threading.Thread(target=self._work, args=[self._next_ahead, AHEAD_NICENESS], daemon=True),
            threading.Thread(target=self._work, args=[self._next_learning, LEARNING_NICENESS], daemon=True),
        ]
        self._changing_model = threading.Lock()
        self._is_held = False
        self.right_of_way = RightOfWay()
        desk.learner.segmenter.reporter = self

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    @contextmanager
    def track(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        def advance(_: int) -> None:
            if self._stopping.is_set():
                raise Stopped

        yield advance

    @contextmanager
    def holding_model(self) -> Iterator[None]:
        """It has learnt from all that is accepted by now, and does not change during the block."""
        self._is_held = True
        try:
            with self._changing_model:
                if self._desk.learner.is_behind:
                    self._desk.learner.learn()
                yield
        finally:
            self._is_held = False

    def _encode_first(self) -> None:
        """The image that a new page will ask for, while the browser starts."""
        with suppress(Stopped), self._desk.notices.reporting_errors(), suppress(Unreadable):
            if (first := self._desk.next_image(None)) is not None:
                self._desk.encode(first)

    def _work(self, next_step: Callable[[], Step | None], niceness: int) -> None:
        if sys.platform == "linux":  # elsewhere, it would apply to the whole process
            with suppress(OSError):
                os.nice(niceness)
        while not self._stopping.is_set():
            pause = RETRY_SECONDS
            self.right_of_way.give_way()
            with suppress(Stopped), self._desk.notices.reporting_errors(only_new=True), self.right_of_way:
                if step := next_step():
                    with suppress(Unreadable):  # opening it in the page says why
                        step()
                pause = 0 if step else IDLE_SECONDS
            self._stopping.wait(pause)

    def _next_learning(self) -> Step | None:
        return self._learn if self._desk.learner.is_behind and not self._is_held else None

    def _learn(self) -> None:
        with self._changing_model:
            self._desk.learner.learn()

    def _next_ahead(self) -> Step | None:
        """The most urgent step."""
        desk, learner = self._desk, self._desk.learner
        shown, images = desk.shown, desk.open_images()
        if shown in images and images[shown].needs_renewal:
            return images[shown].prepare_renewal
        if shown not in images and shown not in desk.unreadable:
            return None  # the user is waiting for it
        upcoming = desk.upcoming()
        if upcoming and images.keys().isdisjoint(upcoming):
            return partial(desk.encode, upcoming[0])
        for index in upcoming:
            if index not in images:
                return partial(desk.encode, index)
            if images[index].needs_renewal:
                return images[index].prepare_renewal
        if not learner.fit or learner.is_behind or self._is_held:
            return None
        unseen = desk.order.to_survey(desk.entries(), {*desk.unreadable, shown}, learner.fit)
        return None if unseen is None else partial(self._survey, unseen)

    def _survey(self, index: int) -> None:
        desk, learner = self._desk, self._desk.learner
        with desk.reading(index):
            photo = learner.segmenter.read(desk.source(index)[0])
        desk.order.note(index, learner.fit, learner.segmenter.predict_photos([photo])[0].confidence)

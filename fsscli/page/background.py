"""The work that goes on while the user looks: refitting, and getting the next images ready."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from fsscli.page.desk import Desk, Unreadable

NICENESS = 5
IDLE_SECONDS = 0.2
RETRY_SECONDS = 5.0
QUIET_SECONDS = 0.7  # after an action, before work that can wait


def _give_way() -> None:
    """Let a click have the cores. Only on Linux does this affect just one thread, and those that it starts."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(NICENESS)


class Background(threading.Thread):
    """Works in short steps, the most urgent first."""

    def __init__(self, desk: Desk) -> None:
        super().__init__(name="fss-background", daemon=True)
        self._desk = desk
        self._stopping = threading.Event()
        self._has_just_learnt = False
        self.turn = threading.Lock()  # whoever holds it may change the model
        self.paused = False
        self.last_action = 0.0

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        _give_way()
        while not self._stopping.is_set():
            pause = RETRY_SECONDS
            with self._desk.notices.reporting_errors(only_new=True):
                step = None if self.paused else self._next_step()
                if step:
                    with self.turn:
                        step()
                pause = 0 if step else IDLE_SECONDS
            self._stopping.wait(pause)

    def _next_step(self) -> Callable[[], None] | None:
        desk, learner = self._desk, self._desk.learner
        shown, images, upcoming = desk.shown, desk.open_images(), desk.upcoming()
        missing = [index for index in upcoming if index not in images]
        just_learnt, self._has_just_learnt = self._has_just_learnt, False
        if shown in images and images[shown].needs_renewal:
            return images[shown].prepare_renewal
        # A user who accepts faster than the model refits would otherwise never find an image ready.
        if learner.is_behind and not (just_learnt and missing and missing == upcoming):
            self._has_just_learnt = True
            return learner.learn
        if shown not in images and shown not in desk.unreadable:
            return None  # the image that the user waits for goes first
        if missing and missing == upcoming:
            return partial(self._prepare, missing[0])
        if time.monotonic() - self.last_action < QUIET_SECONDS:
            return None
        for index in upcoming:
            if index not in images:
                return partial(self._prepare, index)
            if images[index].needs_renewal:
                return images[index].prepare_renewal
        unseen = desk.order.to_survey(desk.entries(), {*desk.unreadable, shown}, learner.fit) if learner.fit else None
        return None if unseen is None else partial(self._survey, unseen)

    def _prepare(self, index: int) -> None:
        with contextlib.suppress(Unreadable):
            self._desk.encode(index)

    def _survey(self, index: int) -> None:
        desk, learner = self._desk, self._desk.learner
        with contextlib.suppress(Unreadable):
            with desk.reading(index):
                photo = learner.segmenter.read(desk.source(index)[0])
            desk.order.note(index, learner.fit, learner.segmenter.predict_photos([photo])[0].confidence)

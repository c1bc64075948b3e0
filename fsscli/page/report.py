"""The state of the folder, which each open page asks for several times a second."""

import threading
from typing import Any

from fsscli.labelling.entries import Entry
from fsscli.labelling.pictures import TINTS
from fsscli.page.desk import Desk
from fsscli.page.jobs import Jobs

LETTERS = {"unlabelled": "u", "predicted": "p", "corrected": "a"}
EDITED, UNREADABLE = "e", "x"
STAMP_LENGTH = 3  # of a mask's digest: enough to tell that its thumbnail is out of date


class Report:
    def __init__(self, desk: Desk, jobs: Jobs) -> None:
        self._desk, self._jobs, self._lock = desk, jobs, threading.Lock()
        self._last: dict[str, Any] = {}
        self._version = 0
        self._entries: list[Entry] = []
        self._letters = self._stamps = ""

    def since(self, version: int) -> dict[str, Any] | None:
        """None if nothing has changed since that version."""
        with self._lock:
            self._desk.out.catch_up()
            now = self._now()
            if now != self._last:
                self._last, self._version = now, self._version + 1
            return None if version == self._version else {**now, "version": self._version}

    def _now(self) -> dict[str, Any]:
        desk, learner, job = self._desk, self._desk.learner, self._jobs.running
        if (entries := desk.entries()) != self._entries:
            self._entries = entries
            self._letters = "".join(LETTERS[entry.state] for entry in entries)
            self._stamps = "".join(entry.mask[:STAMP_LENGTH].ljust(STAMP_LENGTH) for entry in entries)
        states = bytearray(self._letters, "ascii")
        for letter, indices in ((EDITED, desk.edited), (UNREADABLE, desk.unreadable)):
            for index in indices.copy():
                states[index] = ord(letter)
        classes = [
            {
                "number": number,
                "name": name,
                "colour": TINTS[number].tolist(),
                "iou": learner.expected.get(number),
                "history": learner.history.get(number, []),
            }
            for number, name in desk.out.classes.items()
        ]
        return {
            "out": str(desk.out.folder),
            "classes": classes,
            "states": states.decode(),
            "stamps": self._stamps,
            "revisions": {  # none for a mask that will change when it is asked for
                index: image.revision
                for index, image in desk.open_images().items()
                if image.knows(entries[index]) and not image.has_renewal
            },
            "fit": learner.fit,
            "learning": learner.is_behind,
            "job": job and {"title": job.title, "done": job.done, "total": job.total, "stoppable": job.stoppable},
            "notices": desk.notices.latest(),
        }

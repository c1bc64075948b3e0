"""The record of an output folder: its images, their classes, and which masks a user has corrected."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fsscli.errors import FssError
from fsscli.formats.files import path_from
from fsscli.formats.masks import Labels
from fsscli.labelling.classes import CLASS_LIST
from fsscli.labelling.entries import Entry, measured, source_stamp
from fsscli.labelling.following import is_settled, settle
from fsscli.labelling.naming import Query, assign_names
from fsscli.labelling.pictures import mask_png
from fsscli.labelling.record import Record
from fsscli.labelling.written import Conflict

SHOWN_CONFLICTS = 10


class OutputFolder(Record):
    """Threads and processes may share a folder: each change takes a short lock and is on the disk when it returns.

    Opening one reads its journal and writes nothing. Masks are in the numbering of ``classes``.
    """

    def plan(self, queries: Sequence[Query]) -> list[Entry]:
        """The entry that ``register`` would give each query. No image is read, unless it may be one that has moved."""
        entries = []
        for query, name in zip(queries, assign_names(queries, self.images(), self.folder), strict=True):
            source = path_from(self.folder, query.path)
            entry = self.entries.get(name) or Entry(name, source, query.page, source_stamp(query.path) or [])
            counted = list(query.counted) or entry.counted
            is_same = (entry.source, entry.counted) == (source, counted)
            entries.append(entry if is_same else replace(entry, source=source, counted=counted))
        return entries

    def check_free(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.files.knows(name) and os.path.lexists(os.path.join(self.folder, name)):
                raise FssError(
                    f"{self.folder / name} is an input or was not written by fss, so it is kept. Use another --out."
                )

    def register(self, queries: Sequence[Query]) -> list[Entry]:
        """Make the images part of the folder."""
        with self.journal.locked():
            entries = self.plan(queries)
            self.check_free(entry.mask_file for entry in entries if entry.name not in self.entries)
            self.check_free([] if self.entries else [CLASS_LIST])
            self.journal.commit({"images": {e.name: e for e in entries if self.entries.get(e.name) != e}})
        return entries

    def refresh(self) -> list[Entry]:
        """Take in what users have edited, deleted or replaced, and return the new corrections.

        All that is clear is taken in before a ``Conflict`` is raised for the rest.
        """
        self.catch_up()
        self.classes.take_in_edits()
        corrected, conflicts = [], []
        for before in self.images():
            try:
                after = self.current(before.name)
                if after.state == "corrected" and (before.state, before.mask) != (after.state, after.mask):
                    corrected.append(after)
            except FssError as error:
                conflicts.append(str(error))
        if len(conflicts) > SHOWN_CONFLICTS:
            conflicts[SHOWN_CONFLICTS:] = [f"There are {len(conflicts) - SHOWN_CONFLICTS:,} more like these."]
        if conflicts:
            raise Conflict("\n".join(conflicts))
        return corrected

    def current(self, name: str) -> Entry:
        """``refresh`` for one image."""
        if not is_settled(self, self.entries[name]):
            settle(self, name)
        return self.entries[name]

    def read_mask(self, name: str) -> Labels | None:
        """None if the image has no mask."""
        entry = self.current(name)
        return None if entry.state == "unlabelled" else self.stored_mask(entry)

    def save_prediction(
        self, name: str, labels: Labels, key: str, confidence: float, certainty: NDArray[np.float32] | None = None
    ) -> Entry | None:
        """None if a correction stands in its way, or the image file has been replaced meanwhile.

        ``certainty`` spans the image, and gives each object its score.
        """
        facts, content = measured(labels, certainty), mask_png(labels)
        with self.journal.locked():
            entry = self._ready(name)
            if entry is None or entry.state == "corrected":
                return None
            removed = [label for label, _, _ in facts["areas"] if label not in self.classes]
            if removed:
                return self.save_prediction(name, _without(labels, removed), key, confidence, certainty)
            entry = replace(entry, state="predicted", key=key, confidence=confidence, known=len(self.classes.lines))
            return self.store(replace(entry, **facts), content)

    def accept(self, name: str, labels: Labels, replaces: str | None = None) -> Entry:
        """Make this mask the image's truth. ``replaces`` is the ``Entry.mask`` that the user started from."""
        facts, content = measured(labels), mask_png(labels)
        with self.journal.locked():
            entry = self._ready(name)
            if entry is None:
                raise Conflict(f"{self.source(self.entries[name])} was replaced meanwhile. Open it again.")
            if entry.state == "corrected" and replaces is not None and entry.mask not in (replaces, facts["mask"]):
                raise Conflict(f"{self.folder / entry.mask_file} was corrected elsewhere meanwhile. Open it again.")
            for label, _, _ in facts["areas"]:
                self.classes.check(label)
            return self.store(self.as_corrected(entry, facts), content)

    def discard(self, name: str) -> bool:
        """Drop an image's mask, so that it is predicted anew. True for a correction, which is copied aside first."""
        with self.journal.locked():
            entry = self.entries[name]
            edited = [file for file in (entry.mask_file, entry.labelme_file) if self.files.state(file) == "foreign"]
            self.journal.commit({"files": {file: self.files.as_it_is(file, "", precious=True) for file in edited}})
            if edited or entry.state != "unlabelled":
                self.clear(entry)
        return bool(edited) or entry.state == "corrected"

    def remove_class(self, number: int) -> None:
        """Its pixels become background in every mask. No other class will get its number."""
        self.refresh()
        self.classes.check(number)
        for entry in self.images():
            self._erase(entry.name, number)
        with self.journal.locked():
            for entry in self.images():  # those that another process wrote meanwhile
                self._erase(entry.name, number)
            self.classes.retire(number)

    def _erase(self, name: str, number: int) -> None:
        if number in self.entries[name].labels:
            with self.journal.locked():
                entry = self.current(name)
                if number in entry.labels:
                    labels = _without(self.stored_mask(entry), [number])
                    owners = [label for label, _, count in entry.areas for _ in range(count)]
                    scores = [score for label, score in zip(owners, entry.scores, strict=False) if label != number]
                    self.store(replace(replace(entry, **measured(labels)), scores=scores), mask_png(labels))

    def _ready(self, name: str) -> Entry | None:
        """The entry, ready for a mask. None if its image is no longer the one that the caller read."""
        before, entry = self.entries[name], self.current(name)
        if before.stamp != entry.stamp and not (before.digest and before.digest == entry.digest):
            return None
        return self.with_image(entry)


def _without(labels: Labels, numbers: list[int]) -> Labels:
    return np.where(np.isin(labels, numbers), np.uint8(0), labels)

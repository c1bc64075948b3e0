"""What an output folder holds, and the steps by which a mask is put there or taken away."""

import os
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fsscli.formats.files import file_digest
from fsscli.formats.images import Bands, Page
from fsscli.formats.masks import Labels
from fsscli.labelling.classes import FolderClasses, Slot
from fsscli.labelling.copies import map_position
from fsscli.labelling.edits import read_numbers
from fsscli.labelling.entries import Entry, source_stamp
from fsscli.labelling.journal import Journal
from fsscli.labelling.written import Written, WrittenFiles
from fsscli.store.files import digest_of

AS_READ = ".fss/read"  # edited masks in the folder's numbering, so that a new class cannot change what they mean
AREAS, COCO_FILE, YOLO_FILE = "areas.csv", "coco/annotations/instances_default.json", "yolo/data.yaml"


@lru_cache(maxsize=16)
def _digest(path: Path, *stamp: int) -> str:
    """Remembered, because each page of a stack asks for it."""
    return file_digest(path)


class Record:
    """The steps that change it need the journal's lock, and check nothing. ``OutputFolder`` does both."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.journal = Journal(self.folder, {"images": Entry, "files": Written, "classes": Slot})
        self.files = WrittenFiles(self.journal)
        self.classes = FolderClasses(self.journal, self.files)

    @property
    def entries(self) -> dict[str, Entry]:
        """By name. Other threads may change it, so loop over ``images()``."""
        return self.journal.tables["images"]

    @property
    def settings(self) -> dict[str, Any]:
        """What the folder remembers of earlier commands, such as its formats."""
        return self.journal.tables["settings"]

    @property
    def bands(self) -> Bands | None:
        """Those that the model is shown now."""
        return tuple(self.settings.get("bands") or ()) or None

    def images(self) -> list[Entry]:
        return sorted(self.entries.copy().values(), key=lambda entry: entry.name)

    def corrections(self) -> list[Entry]:
        return [entry for entry in self.images() if entry.state == "corrected"]

    def source(self, entry: Entry) -> Path:
        return Path(os.path.normpath(os.path.join(self.folder, entry.source)))

    def picture(self, entry: Entry) -> Path | Page:
        """What ``read_photo`` and a segmenter take."""
        return self.source(entry) if entry.page is None else Page(self.source(entry), entry.page)

    def catch_up(self) -> None:
        """See what other processes have done. It costs next to nothing, but does not look for edited files."""
        self.journal.catch_up()

    def remember(self, **settings: Any) -> None:
        self.journal.commit({"settings": {k: v for k, v in settings.items() if self.settings.get(k) != v}})

    def labelme_key(self, entry: Entry) -> str:
        names = [self.classes.get(label) for label in entry.labels]
        return digest_of([entry.mask, entry.source, entry.bands, entry.object_scores, names])

    def image_digest(self, entry: Entry) -> str:
        return _digest(self.source(entry), *source_stamp(self.source(entry)) or [])

    def with_image(self, entry: Entry) -> Entry:
        """With the facts of its image file that a mask needs."""
        entry = replace(entry, bands=list(self.bands or ()))
        if entry.state != "unlabelled":
            return entry
        return replace(entry, digest=self.image_digest(entry), on_map=bool(map_position(self.source(entry))))

    def as_corrected(self, entry: Entry, facts: dict[str, Any]) -> Entry:
        entry = replace(self.with_image(entry), **facts, known=len(self.classes.lines))
        return replace(entry, state="corrected", key="", confidence=1.0, corrected_at=time.time())

    def store(self, entry: Entry, content: bytes) -> Entry:
        if entry.mask != self.entries[entry.name].mask:
            self.withdraw_exports(entry)
        changes = {"images": {entry.name: entry}}
        self.files.write(entry.mask_file, "", content, changes, precious=entry.state == "corrected")
        return entry

    def clear(self, entry: Entry) -> Entry:
        self.withdraw_exports(entry)
        self.files.remove(entry.mask_file, {"images": {entry.name: entry.unlabelled()}})
        return entry.unlabelled()

    def withdraw_exports(self, entry: Entry, but: str = "") -> None:
        """They would contradict the new mask, and it may be long until ``publish`` runs."""
        for name in (entry.labelme_file, AREAS, COCO_FILE, YOLO_FILE):
            if name != but and self.files.knows(name) and self.files.state(name) != "foreign":
                self.files.remove(name)

    def as_read(self, entry: Entry, digest: str) -> Path:
        return self.folder / AS_READ / f"{digest_of([entry.name, digest])}.png"

    def stored_mask(self, entry: Entry) -> Labels:
        copy = self.as_read(entry, self.files.records[entry.mask_file].digest)
        return read_numbers(copy if copy.is_file() else self.folder / entry.mask_file)

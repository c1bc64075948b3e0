"""Labelling a folder. A second run does only what is missing or out of date."""

import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from fsscli.errors import FssError
from fsscli.formats.files import file_digest, read_lines
from fsscli.labelling.exports import Labelled, folder_files, mask_name
from fsscli.labelling.outputs import Entry, OutputFolder
from fsscli.labelling.queries import assign_names, find_queries, folded
from fsscli.segmenter.segmenter import Photo, Segmenter
from fsscli.store.files import LEFTOVERS, digest_of, locked

READERS = 2  # threads that decode ahead of the encoder


@dataclass
class Labelling:
    images: int = 0  # predicted by this call
    reused: int = 0
    seconds: float = 0.0
    skipped: list[dict[str, str]] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # outputs that someone has changed since


class _Job:
    def __init__(self, segmenter: Segmenter, out: OutputFolder, formats: set[str], absence: bool) -> None:
        self.segmenter, self.out, self.formats, self.absence = segmenter, out, formats, absence
        self.classes, self.report = segmenter.classes, Labelling()
        self.setup = digest_of([segmenter.fingerprint, absence])

    def key(self, entry: Entry) -> str:
        return digest_of([self.setup, entry.digest])

    def labelled(self, entry: Entry) -> Labelled:
        return Labelled(self.out.folder, entry, self.classes)

    def skip(self, path: Path, reason: object) -> None:
        self.report.skipped.append({"path": str(path), "reason": str(reason)})

    def plan(self, inputs: Sequence[Path]) -> list[Entry]:
        """An entry for each readable image. Refuses if a file that is not ours is in the way."""
        digests = {}
        for query in find_queries(inputs, self.out, list(self.segmenter.mask_files)):
            try:
                digests[query] = file_digest(query.path)
            except OSError as error:
                self.skip(query.path, f"{query.path} cannot be opened ({error.strerror}).")
        names = assign_names(list(digests), list(digests.values()), self.out)
        entries = [
            replace(self.out.entries.get(name, Entry(name, "", "")), digest=digest,
                    source=os.path.relpath(query.path, self.out.folder))
            for name, (query, digest) in zip(names, digests.items(), strict=True)
        ]  # fmt: skip
        paths = [path for entry in entries for path in self.labelled(entry).files(self.formats)]
        paths += folder_files(self.out.folder, [], self.classes, self.formats)
        sources, uses = {query.path for query in digests}, Counter(map(folded, paths))
        for path in paths:
            full = self.out.folder / path
            if full in sources or (os.path.lexists(full) and not self.out.knows(path)):
                raise FssError(
                    f"{full} is an input or was not written by fss predict, so it is kept. Use another --out."
                )
            if uses[folded(path)] > 1:
                raise FssError(f"Two images would both be written to {full}. Rename the input's sub-folder.")
        return entries

    def needs_prediction(self, entry: Entry) -> bool:
        state = self.out.state(mask_name(entry.name), self.key(entry))
        return state in ("missing", "stale") or entry.key != self.key(entry)

    def write(self, labelled: Labelled) -> None:
        """What is missing or out of date. If the user has corrected the mask, the other files follow it."""
        entry, mask = labelled.entry, mask_name(labelled.entry.name)
        self.out.add(entry)
        key = entry.key
        if self.out.state(mask) == "foreign":
            labelled.predicted, key = None, file_digest(self.out.folder / mask)
            if labelled.labels.max() > len(self.classes):
                raise FssError(f"{self.out.folder / mask} holds values over {len(self.classes)}. Correct or remove it.")
        for path, content in labelled.files(self.formats).items():
            own = digest_of([key, entry.source]) if path.endswith(".json") else key  # LabelMe's names its image
            if self.due(path, own):
                self.out.write(path, own, [content()])

    def due(self, path: str, key: str) -> bool:
        state = self.out.state(path, key)
        if state == "foreign":
            self.report.kept.append(str(self.out.folder / path))
        return state in ("missing", "stale")

    def photos(self, entries: Sequence[Entry], pool: ThreadPoolExecutor) -> Iterator[tuple[Entry, Photo]]:
        reading = ((entry, pool.submit(self.segmenter.read, self.labelled(entry).source)) for entry in entries)
        ahead = deque(islice(reading, self.segmenter.batch_size))
        while ahead:
            entry, photo = ahead.popleft()
            ahead.extend(islice(reading, 1))
            try:
                yield entry, photo.result()
            except FssError as error:
                self.skip(self.labelled(entry).source, error)

    def predict(self, entries: Sequence[Entry]) -> None:
        with (
            self.segmenter.reporter.track("Predicting", len(entries)) as advance,
            ThreadPoolExecutor(READERS) as readers,
            ThreadPoolExecutor(1) as writer,
        ):
            stream, writing = self.photos(entries, readers), list[Future[None]]()
            while batch := list(islice(stream, self.segmenter.batch_size)):
                predictions = self.segmenter.predict_photos([photo for _, photo in batch], self.absence)
                while writing:
                    writing.pop().result()
                for (entry, photo), prediction in zip(batch, predictions, strict=True):
                    found = [name for label, name in enumerate(self.classes, 1) if np.any(prediction.labels == label)]
                    entry = replace(entry, key=self.key(entry), confidence=prediction.confidence, classes=found)
                    labelled = Labelled(self.out.folder, entry, self.classes, prediction.labels, photo.image)
                    writing.append(writer.submit(self.write, labelled))
                self.report.images += len(batch)
                advance(len(batch))
            for future in writing:
                future.result()

    def finish(self) -> None:
        """The folder's own files, over every image that these examples have labelled, in this run or an earlier one."""
        masks = {name: self.out.folder / mask_name(name) for name in sorted(self.out.entries)}
        entries = [self.out.entries[name] for name, mask in masks.items() if mask.is_file()]
        entries = [entry for entry in entries if entry.key == self.key(entry)]
        key = digest_of([self.setup, [(entry.name, file_digest(masks[entry.name])) for entry in entries]])
        for path, content in folder_files(self.out.folder, entries, self.classes, self.formats).items():
            if self.due(path, key):
                self.out.write(path, key, (part.encode(errors="replace") for part in content()))


def label_folder(
    segmenter: Segmenter, inputs: Sequence[Path], folder: Path, formats: set[str], absence: bool = True
) -> Labelling:
    with locked(folder, segmenter.reporter):
        for leftover in folder.rglob(LEFTOVERS):
            leftover.unlink()
        job = _Job(segmenter, OutputFolder(folder), formats, absence)
        entries = job.plan(inputs)
        # Masks of other classes would be misread under the new classes.txt.
        planned = {entry.name for entry in entries}
        others = [name for name in job.out.entries if name not in planned and (folder / mask_name(name)).is_file()]
        if (
            others
            and job.out.state("classes.txt") != "missing"
            and read_lines(folder / "classes.txt")[1:] != job.classes
        ):
            raise FssError(
                f"{folder} holds masks of other images with other classes, such as {others[0]}. Use another --out."
            )
        new = {entry.name: entry for entry in entries if job.needs_prediction(entry)}
        if new:
            segmenter.prepare()
        started = time.perf_counter()
        for entry in entries:
            if entry.name not in new:
                job.write(job.labelled(entry))
        job.predict(list(new.values()))
        job.finish()
    return replace(job.report, reused=len(entries) - len(new), seconds=time.perf_counter() - started)

"""Labelling a folder. A second run does only what is missing or out of date."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from fsscli.errors import FssError
from fsscli.labelling import review
from fsscli.labelling.corrections import teach_corrections
from fsscli.labelling.entries import Entry
from fsscli.labelling.exports import Labelled
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.publish import Published, check_room, formats_of, publish, write_image_files
from fsscli.labelling.queries import find_queries
from fsscli.labelling.written import REPLACED
from fsscli.segmenter.decision import Prediction
from fsscli.segmenter.photos import Photo
from fsscli.segmenter.segmenter import Segmenter
from fsscli.store.files import digest_of

READERS = 2  # threads that decode ahead of the encoder


@dataclass
class Labelling:
    images: int = 0  # predicted by this call
    reused: int = 0
    seconds: float = 0.0
    skipped: list[dict[str, str]] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # exports that someone has changed since
    corrected: list[str] = field(default_factory=list)  # the names of all the folder's corrected images
    learnt_from: list[str] = field(default_factory=list)  # those of them that were examples
    notes: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # of the masks' labels 1..N
    expected_iou: dict[str, float | None] = field(default_factory=dict)


class Predicting:
    """Predicts images of a folder and saves their masks. Corrections are left alone."""

    def __init__(self, segmenter: Segmenter, out: OutputFolder, formats: set[str], absence: bool = True) -> None:
        self.segmenter, self.out, self.formats, self.absence = segmenter, out, formats, absence
        self.report = Labelling()
        out.remember(bands=list(segmenter.bands or ()))
        self._numbers = out.classes.numbering(segmenter.classes)
        self._key = digest_of([segmenter.fingerprint, absence, self._numbers.tolist()])

    def show_examples(self) -> dict[str, float | None]:
        """Put them on the review page, and return each class's expected IoU. Both are kept while nothing changes."""
        names = [self.out.classes[number] for number in self._numbers[1 : len(self.segmenter.classes) + 1].tolist()]
        key = digest_of([self._key, names])
        if not review.shows_examples(self.out, key):
            expected = self.segmenter.expected_iou()
            shown = (review.Shown(e.source, e.picture, self._numbers[e.labels]) for e in self.segmenter.examples)
            by_name = {name: expected[own] for name, own in zip(names, self.segmenter.classes, strict=True)}
            review.show_examples(self.out, key, shown, by_name)
        return dict(self.out.settings["expected"])

    def is_due(self, entry: Entry) -> bool:
        return entry.state == "unlabelled" or (entry.state == "predicted" and entry.key != self._key)

    def run(self, entries: Sequence[Entry], should_stop: Callable[[], bool] = lambda: False) -> None:
        with (
            self.segmenter.reporter.track("Predicting", len(entries)) as advance,
            ThreadPoolExecutor(READERS) as readers,
            ThreadPoolExecutor(1) as writer,
        ):
            stream, writing = self._photos(entries, readers, advance), list[Future[None]]()
            while not should_stop() and (batch := list(islice(stream, self.segmenter.batch_size))):
                predictions = self.segmenter.predict_photos([photo for _, photo in batch], self.absence)
                while writing:
                    writing.pop().result()
                for (entry, photo), prediction in zip(batch, predictions, strict=True):
                    writing.append(writer.submit(self._save, entry, photo, prediction))
                advance(len(batch))
            for future in writing:
                future.result()

    def _photos(
        self, entries: Sequence[Entry], pool: ThreadPoolExecutor, advance: Callable[[int], None]
    ) -> Iterator[tuple[Entry, Photo]]:
        reading = ((entry, pool.submit(self.segmenter.read, self.out.picture(entry))) for entry in entries)
        ahead = deque(islice(reading, self.segmenter.batch_size))
        while ahead:
            entry, photo = ahead.popleft()
            ahead.extend(islice(reading, 1))
            try:
                yield entry, photo.result()
            except FssError as error:
                self._skip(entry, str(error))
                advance(1)

    def _skip(self, entry: Entry, reason: str) -> None:
        self.report.skipped.append({"path": str(self.out.picture(entry)), "reason": reason})

    def _save(self, entry: Entry, photo: Photo, prediction: Prediction) -> None:
        labels = self._numbers[prediction.labels]
        saved = self.out.save_prediction(entry.name, labels, self._key, prediction.confidence, prediction.certainty)
        if saved:
            self.report.images += 1
            write_image_files(Labelled(self.out, saved, given_photo=photo.image), self.formats, Published([]))
        elif self.out.entries[entry.name].state != "corrected":
            self._skip(entry, f"{self.out.source(entry)} changed while it was read. Run the same command again.")

    def say_what_is_replaced(self, due: Sequence[Entry]) -> None:
        replaced = [entry for entry in due if entry.state == "predicted"]
        held = {label for entry in replaced for label in entry.labels}
        dropped = [self.out.classes[label] for label in sorted(held - set(self._numbers.tolist()))]
        if replaced:
            self.segmenter.reporter.note(
                f"The examples or settings have changed, so {len(replaced):,} predicted masks are replaced. "
                "The folder's exports follow."
            )
        if dropped:
            self.segmenter.reporter.note(f"No example shows {', '.join(dropped)} any more, so these masks lose it.")


def _discard(out: OutputFolder, names: Sequence[str], segmenter: Segmenter) -> None:
    dropped = set(names)
    if not segmenter.has_examples and not any(e.labels and e.name not in dropped for e in out.corrections()):
        raise FssError("--redo would drop the only examples, which are the folder's corrections. Give other examples.")
    corrected = sum(out.discard(name) for name in names)
    if corrected:
        segmenter.reporter.note(f"Dropped {corrected:,} corrections. Copies of them are in {out.folder / REPLACED}.")


def label_folder(
    segmenter: Segmenter,
    inputs: Sequence[Path],
    folder: Path,
    formats: set[str],
    absence: bool = True,
    *,
    redo: bool = False,
    seed: int | None = None,
) -> Labelling:
    """The segmenter also learns the folder's corrections. ``redo`` drops the inputs' masks first, corrected or not."""
    out = OutputFolder(folder)
    queries, formats = find_queries(inputs, out, segmenter.mask_files), formats_of(out, formats)
    check_room(out, out.plan(queries), formats)
    names = [entry.name for entry in out.register(queries)]
    if redo:
        _discard(out, names, segmenter)
    out.refresh()
    taught = teach_corrections(segmenter, out)
    if not out.classes:
        segmenter.prepare()  # if it fails, no class has taken a number yet
    out.remember(formats=sorted(formats))
    job = Predicting(segmenter, out, formats, absence)
    due = [out.entries[name] for name in names if job.is_due(out.entries[name])]
    job.say_what_is_replaced(due)
    if due:
        segmenter.prepare()
    expected = job.show_examples()
    started = time.perf_counter()
    job.run(due)
    published = publish(out, formats, seed, segmenter.reporter)
    return replace(
        job.report,
        reused=len(names) - len(due),
        seconds=time.perf_counter() - started,
        kept=published.kept,
        notes=published.notes,
        corrected=[entry.name for entry in out.corrections()],
        learnt_from=sorted(taught),
        classes=out.classes.lines,
        expected_iou=expected,
    )

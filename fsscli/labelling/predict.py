"""Labelling a folder. A second run does only what is missing or out of date."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from fsscli.devices import hardware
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
from fsscli.threads import in_threads
from fsscli.training.group import ProcessGroup

HELPERS_A_LANE = 2  # threads that read its images, and as many that write its masks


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

    def __init__(
        self,
        segmenter: Segmenter,
        out: OutputFolder,
        formats: set[str],
        absence: bool = True,
        group: ProcessGroup | None = None,
    ) -> None:
        self.segmenter, self.out, self.formats, self.absence = segmenter, out, formats, absence
        self.report, self._group = Labelling(), group or ProcessGroup()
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
        """Reading, predicting and writing overlap, each in as many threads as suit the machine."""
        machine = hardware(self.segmenter.device)
        progress = self._group.track(self.segmenter.reporter, "Predicting", len(entries))
        with progress as advance, machine.lanes() as lanes:
            helpers = max(HELPERS_A_LANE * lanes, machine.workers)
            batches = self._batches(self._photos(entries, helpers, advance), should_stop)
            predicted = in_threads(self._predict, batches, lanes if lanes > 1 else 0)
            with closing(predicted), closing(in_threads(self._save, chain.from_iterable(predicted), helpers)) as saved:
                for entry, is_saved in saved:
                    self._count(entry, is_saved)
                    advance(1)

    def _photos(
        self, entries: Sequence[Entry], readers: int, advance: Callable[[int], None]
    ) -> Iterator[tuple[Entry, Photo]]:
        for entry, photo in zip(entries, in_threads(self._read, entries, readers), strict=True):
            if isinstance(photo, FssError):
                self._skip(entry, str(photo))
                advance(1)
            else:
                yield entry, photo

    def _read(self, entry: Entry) -> Photo | FssError:
        try:
            return self.segmenter.read(self.out.picture(entry))
        except FssError as error:
            return error

    def _batches(
        self, photos: Iterator[tuple[Entry, Photo]], should_stop: Callable[[], bool]
    ) -> Iterator[list[tuple[Entry, Photo]]]:
        size = self.segmenter.batch_size
        while not should_stop() and (batch := list(islice(photos, size))):
            yield batch

    def _predict(self, batch: list[tuple[Entry, Photo]]) -> list[tuple[Entry, Photo, Prediction]]:
        entries, photos = zip(*batch, strict=True)
        return list(zip(entries, photos, self.segmenter.predict_photos(photos, self.absence), strict=True))

    def _save(self, predicted: tuple[Entry, Photo, Prediction]) -> tuple[Entry, bool]:
        entry, photo, prediction = predicted
        labels = self._numbers[prediction.labels]
        saved = self.out.save_prediction(entry.name, labels, self._key, prediction.confidence, prediction.certainty)
        if saved:
            write_image_files(Labelled(self.out, saved, given_photo=photo.image), self.formats, Published([]))
        return entry, saved is not None

    def _count(self, entry: Entry, is_saved: bool) -> None:
        if is_saved:
            self.report.images += 1
        elif self.out.entries[entry.name].state != "corrected":
            self._skip(entry, f"{self.out.source(entry)} changed while it was read. Run the same command again.")

    def _skip(self, entry: Entry, reason: str) -> None:
        self.report.skipped.append({"path": str(self.out.picture(entry)), "reason": reason})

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


def _register(
    segmenter: Segmenter, inputs: Sequence[Path], out: OutputFolder, formats: set[str], redo: bool
) -> list[str]:
    """Make the inputs part of the folder, and return their names there."""
    queries = find_queries(inputs, out, segmenter.mask_files)
    check_room(out, out.plan(queries), formats)
    names = [entry.name for entry in out.register(queries)]
    if redo:
        _discard(out, names, segmenter)
    out.refresh()
    return names


def label_folder(
    segmenter: Segmenter,
    inputs: Sequence[Path],
    folder: Path,
    formats: set[str],
    absence: bool = True,
    *,
    redo: bool = False,
    seed: int | None = None,
    group: ProcessGroup | None = None,
) -> Labelling:
    """The segmenter also learns the folder's corrections. ``redo`` drops the inputs' masks first, corrected or not.

    The processes of a ``group`` share the images. The leader does the rest, and its result speaks for all.
    """
    out, group = OutputFolder(folder), group or ProcessGroup()
    formats = formats_of(out, formats)
    names: list[str] = group.gather(_register(segmenter, inputs, out, formats, redo) if group.leads else [])[0]
    out.catch_up()
    if group.any(not out.entries.keys() >= set(names)):
        raise FssError(f"Not all processes see what the first wrote to {folder}. Put --out on a shared disk.")
    taught = teach_corrections(segmenter, out)
    if not out.classes:
        segmenter.prepare()  # if it fails, no class has taken a number yet
    out.remember(formats=sorted(formats))
    job = Predicting(segmenter, out, formats, absence, group)
    due = [out.entries[name] for name in group.gather([name for name in names if job.is_due(out.entries[name])])[0]]
    job.say_what_is_replaced(due)
    own = due[group.rank :: group.size]
    if own:
        segmenter.prepare()
    expected = job.show_examples() if group.leads else {}
    started = time.perf_counter()
    job.run(own)
    reports = [Labelling(**report) for report in group.gather(vars(job.report))]
    if not group.leads:
        return job.report
    published = publish(out, formats, seed, segmenter.reporter)
    return Labelling(
        images=sum(report.images for report in reports),
        reused=len(names) - len(due),
        seconds=time.perf_counter() - started,
        skipped=[item for report in reports for item in report.skipped],
        kept=published.kept,
        notes=published.notes,
        corrected=[entry.name for entry in out.corrections()],
        learnt_from=sorted(taught),
        classes=out.classes.lines,
        expected_iou=expected,
    )

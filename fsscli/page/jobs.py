"""The long jobs that a button starts: labelling the rest, exporting, and saving the taught file."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from fsscli.errors import FssError
from fsscli.labelling.exports import FOLDERS
from fsscli.labelling.predict import Predicting
from fsscli.labelling.publish import Published, check_room, formats_of, publish
from fsscli.page.background import Background, Stopped
from fsscli.page.desk import Desk
from fsscli.progress import Reporter

SHOWN_PROBLEMS = 3


@dataclass
class Job(Reporter):
    title: str
    stoppable: bool = False
    done: int = 0
    total: int = 0
    stopping: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def track(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        def advance(count: int) -> None:
            self.done += count

        outer = self.title, self.total, self.done  # the model may fit itself while it predicts
        self.title, self.total, self.done = title, total, done
        yield advance
        self.title, self.total, self.done = outer


class Jobs:
    """One runs at a time. The user can go on labelling meanwhile."""

    def __init__(self, desk: Desk, background: Background) -> None:
        self._desk, self._background, self._out = desk, background, desk.out
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._taught_file: Path | None = None
        self.running: Job | None = None

    def label_rest(self) -> None:
        self._start(Job("Learning", stoppable=True), self._label_rest)

    def export(self, formats: set[str]) -> None:
        if all(entry.state == "unlabelled" for entry in self._out.images()):
            raise FssError("There is no mask to export yet. Accept an image first.")
        self._start(Job("Exporting"), lambda job: self._export(job, formats))

    def teach(self) -> None:
        self._start(Job("Saving the taught file"), self._teach)

    def stop(self) -> None:
        if job := self.running:
            job.stopping.set()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _start(self, job: Job, work: Callable[[Job], None]) -> None:
        def run() -> None:
            with suppress(Stopped), self._desk.notices.reporting_errors():
                work(job)
            self.running = None

        with self._starting:
            if self.running:
                raise FssError(f"Another job is running ({self.running.title.lower()}). Wait for it, or stop it.")
            self.running, self._thread = job, threading.Thread(target=run, name="fss-job", daemon=True)
            self._thread.start()

    @contextmanager
    def _fitted_model(self) -> Iterator[None]:
        with self._background.holding_model():
            if not self._desk.learner.fit:
                raise FssError("The model has no example yet. Mark an object and accept its image first.")
            yield

    def _label_rest(self, job: Job) -> None:
        desk, segmenter, formats = self._desk, self._desk.learner.segmenter, formats_of(self._out)
        with self._fitted_model():
            self._out.refresh()
            check_room(self._out, desk.entries(), formats)
            predicting = Predicting(segmenter, self._out, formats)
            due = [entry for entry in desk.entries() if predicting.is_due(entry)]
            segmenter.reporter = job
            try:
                predicting.run(due, job.stopping.is_set)
            finally:
                segmenter.reporter = self._background
            predicting.show_examples()
        job.title, job.stoppable = "Finishing", False
        published, report = publish(self._out, reporter=job), predicting.report
        lines = [f"Labelled {report.images:,} of {len(due):,} images." if due else "Every mask is up to date."]
        if job.stopping.is_set() and report.images + len(report.skipped) < len(due):
            lines.append("Label the rest again to go on from there.")
        if report.skipped:
            lines += [f"Skipped {len(report.skipped):,}:", *(s["reason"] for s in report.skipped[:SHOWN_PROBLEMS])]
        self._conclude([*lines, f"The masks are in {self._out.folder}."], published)

    def _export(self, job: Job, formats: set[str]) -> None:
        entries = [entry for entry in self._out.images() if entry.state != "unlabelled"]
        check_room(self._out, entries, formats)
        published = publish(self._out, formats, reporter=job)
        places = ", ".join(sorted({str(self._out.folder / FOLDERS[name]) for name in formats}))
        self._conclude([f"Exported the masks of {len(entries):,} images to {places}."], published)

    def _conclude(self, lines: list[str], published: Published) -> None:
        kept = [f"Kept {path}: it was changed after it was written." for path in published.kept[:SHOWN_PROBLEMS]]
        if edited := len(self._desk.edited):
            lines.append(f"The edits of {edited:,} images are not accepted, and so not in them.")
        self._desk.notices.note(" ".join([*lines, *kept, *published.notes]))

    def _teach(self, job: Job) -> None:
        """A file from an earlier start may hold other examples, and is kept."""
        paths = (self._out.folder / ("taught.fss" if number == 1 else f"taught-{number}.fss") for number in count(1))
        path = self._taught_file or next(path for path in paths if not path.exists())
        with self._fitted_model():
            self._desk.learner.segmenter.save(path)
        self._taught_file = path
        self._desk.notices.note(f"Saved {path}. Give it to fss predict or fss label as --weights.")

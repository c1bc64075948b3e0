"""An image that is open for editing: its draft, kept in step with the disk."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.masks import Labels
from fsscli.labelling.entries import Entry
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.written import Conflict
from fsscli.page.edit_log import EditLog, Json
from fsscli.page.learner import Learner
from fsscli.page.pictures import Window, plane
from fsscli.progress import Reporter
from fsscli.segmenter.drafting.draft import Draft
from fsscli.store.files import Damaged


class OpenImage:
    """One thread at a time may use it. Its labels are the folder's class numbers.

    ``_records`` restores the draft exactly. The first is its start, and each later one an action or an acceptance.
    Each holds the names that the classes had at the time.
    """

    def __init__(self, out: OutputFolder, learner: Learner, entry: Entry, reporter: Reporter) -> None:
        """Encodes the image, and takes up its edits if the disk has any."""
        self._out, self._learner, self._scene = out, learner, learner.drafter.encode(out.picture(entry))
        self.name, self.stamp, self.shape = entry.name, entry.stamp, self._scene.photo.shape
        self._digest = entry.digest or out.image_digest(entry)
        self._log = EditLog(out.folder, entry.name)
        self._draft: Draft
        self._records: list[Json] = []
        self._saved_actions: list[Json] = []  # those in force at the start, or at the last acceptance
        self._replaces = ""  # the stored mask that the draft began with, or knew of
        self._fit = 0  # the model's, when the draft began
        self._follows = False  # it is a prediction that nobody has touched
        self._renewal: tuple[int, Draft] | None = None  # a later fit, and its prediction
        self._revision = secrets.token_hex(8)
        self.is_edited = False
        try:
            records = self._log.read()
            if records and records[0]["digest"] != self._digest:
                raise Damaged("The image has been replaced.")
            if records:
                self._replay(records)
                return
        except (Damaged, KeyError, TypeError) as error:
            reporter.note(f"The edits of {self.name} cannot be used, and are kept in {self._log.set_aside()}. {error}")
        self._begin(entry)

    @property
    def revision(self) -> str:
        """Changes with the mask."""
        return f"{self._revision}-{len(self._out.classes.lines) - len(self._out.classes)}"

    @property
    def needs_renewal(self) -> bool:
        latest = self._renewal[0] if self._renewal else self._fit
        return self._follows and latest != self._learner.fit

    @property
    def has_renewal(self) -> bool:
        return self._follows and self._renewal is not None

    def prepare_renewal(self) -> None:
        """Predict with the latest fit. It changes no mask, so another thread may use the image meanwhile."""
        self._renewal = self._first_draft(corrected=False)

    def take_renewal(self) -> None:
        """Only a page knows when its user is between gestures, so only a page asks for this."""
        if self._follows and self._renewal:
            self._begin(self._out.entries[self.name], self._renewal)

    def knows(self, entry: Entry) -> bool:
        """False if the stored mask has changed, and should be shown instead. Edits always stay."""
        shows_stored = entry.state == "corrected" or not self._follows or not self._fit
        return self.is_edited or entry.mask == self._replaces or not shows_stored

    def follow_folder(self, entry: Entry) -> None:
        if not self.knows(entry):
            self._begin(entry)

    def act(self, action: Mapping[str, Any]) -> None:
        """If the action cannot be saved, it is taken back."""
        draft = self._draft
        names = self._out.classes.lines
        draft.classes[:] = names
        before = self._records or [self._start()]
        records = [*before, {"action": draft.apply(action), "classes": names}]
        try:
            self._log.save(records)
        except OSError:
            self._replay(before)
            raise
        self._records, self._follows, self._revision = records, False, secrets.token_hex(8)
        self.is_edited = draft.actions != self._saved_actions
        if not self.is_edited:
            self._log.remove()

    def accept(self) -> None:
        try:
            entry = self._out.accept(self.name, self._shown(self._draft.labels), self._replaces)
        except Conflict:
            entry = self._out.current(self.name)
            if entry.stamp != self.stamp or entry.mask == self._replaces:
                raise
            self._replaces = entry.mask
            raise FssError(
                f"{self._out.folder / entry.mask_file} was corrected elsewhere while you edited it. Accept again to "
                "put your mask in its place. The other one is then kept in .fss/replaced."
            ) from None
        self._replaces, self._saved_actions = entry.mask, self._draft.actions
        self._follows = self.is_edited = False
        if self._records:
            self._records.append({"accepted": entry.mask})
        self._log.remove()

    def labels(self, window: Window) -> Json:
        window.check(self.shape)
        return plane(self._shown(self._draft.view(window.box, window.size)), window)

    def view(self, detail: Window | None, doubt: bool) -> Json:
        """All that the page needs to show it."""
        draft, whole = self._draft, Window.whole(self._draft.shape)
        return {
            "revision": self.revision,
            "height": draft.shape[0],
            "width": draft.shape[1],
            "labels": self.labels(whole),
            "detail": self.labels(detail) if detail else None,
            "doubt": plane((draft.doubt * 255).astype(np.uint8), whole) if doubt else None,
            "clicks": self._clicks(),
            "canUndo": draft.can_undo,
            "canRedo": draft.can_redo,
            "follows": self._follows,
            "blank": self._follows and not self._fit and not self._replaces,
        }

    def _clicks(self) -> list[Json]:
        """Those since the mask was last cleared."""
        numbers = {name: n for record in self._records for n, name in enumerate(record.get("classes", []), 1)}
        clicks: list[Json] = []
        for action in self._draft.actions:
            if action["kind"] == "clear":
                clicks.clear()
            elif action["kind"] == "click" and numbers.get(action["name"]) in self._out.classes:
                place = {key: action[key] for key in ("kind", "x", "y", "inside")}
                clicks.append(place | {"number": numbers[action["name"]]})
        return clicks

    def _shown(self, labels: Labels) -> Labels:
        """Without the classes that have been removed since the draft began."""
        classes = self._out.classes
        if len(classes) == len(classes.lines):
            return labels
        table = np.zeros(IGNORE + 1, np.uint8)
        table[[*classes, IGNORE]] = [*classes, IGNORE]
        return table[labels]

    def _first_draft(self, corrected: bool) -> tuple[int, Draft]:
        """The fit, and a draft: of the accepted mask, else its prediction, else one that an earlier run stored."""
        fit = self._learner.fit
        stored = self._out.read_mask(self.name) if corrected or not fit else None
        return fit, self._learner.drafter.open(self._scene, stored, classes=self._learner.model_names())

    def _begin(self, entry: Entry, renewal: tuple[int, Draft] | None = None) -> None:
        corrected = entry.state == "corrected"
        self._fit, self._draft = renewal if renewal and not corrected else self._first_draft(corrected)
        self._records, self._saved_actions, self._replaces = [], [], entry.mask
        self._follows, self._renewal, self._revision = not corrected, None, secrets.token_hex(8)

    def _start(self) -> Json:
        return {"start": self._draft.start, "digest": self._digest, "replaces": self._replaces}

    def _replay(self, records: list[Json]) -> None:
        first, *later = records
        try:
            draft = self._learner.drafter.open(self._scene, classes=first["start"]["classes"], start=first["start"])
            self._saved_actions, self._replaces = [], first["replaces"]
            for record in later:
                if "accepted" in record:
                    self._saved_actions, self._replaces = draft.actions, record["accepted"]
                else:
                    draft.classes[:] = record["classes"]
                    draft.apply(record["action"])
        except FssError as error:
            raise Damaged(str(error)) from error
        self._draft, self._records, self.is_edited = draft, records, draft.actions != self._saved_actions

"""Keeps the model in step with the folder's classes and accepted masks."""

import uuid
from collections import defaultdict
from typing import NamedTuple

from fsscli.labelling.corrections import example_key, teach_correction, worth_learning
from fsscli.labelling.entries import Entry
from fsscli.labelling.outputs import OutputFolder
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter

MAX_HISTORY = 40  # fits whose expected IoU the page plots


class Material(NamedTuple):
    """What there is to learn from."""

    classes: dict[int, str]
    masks: dict[str, tuple[str, int]]  # by its image's name: its digest, and how many classes it speaks of


class Learner:
    """Only one thread at a time may call ``learn``. Others go on with the last fit meanwhile."""

    def __init__(self, segmenter: Segmenter, out: OutputFolder, reporter: Reporter) -> None:
        segmenter.relearns = False
        self.segmenter, self.drafter = segmenter, segmenter.drafter
        self._out, self._reporter = out, reporter
        numbers = out.classes.numbering(segmenter.classes)[1:].tolist()
        self._names = dict(zip(numbers, segmenter.classes, strict=False))  # the segmenter's, by the folder's numbers
        self._taught: dict[str, tuple[str, int]] = {}
        self._learnt: Material | None = None
        self._fits = 0
        self.fit = 0  # a number for each fit; 0 while the model can predict nothing
        self.expected: dict[int, float | None] = {}  # IoU in percent, by the class's number
        self.history: dict[int, list[float]] = defaultdict(list)

    @property
    def is_behind(self) -> bool:
        return self._material(self._corrections()) != self._learnt

    def model_names(self) -> list[str]:
        """The folder's labels 1..N as the model names them, which may not yet know that a class was renamed."""
        return [self._names.get(number, name) for number, name in enumerate(self._out.classes.lines, 1)]

    def learn(self) -> None:
        corrections = self._corrections()
        material = self._material(corrections)
        try:
            self._follow_classes(material.classes)
            self._follow_masks(worth_learning(corrections), material)
            self._refit()
        finally:
            self._learnt = material  # what failed is not tried again until something changes

    def _corrections(self) -> list[Entry]:
        return [entry for entry in list(self._out.entries.values()) if entry.state == "corrected"]

    def _material(self, corrections: list[Entry]) -> Material:
        return Material(dict(self._out.classes), {entry.name: (entry.mask, entry.known) for entry in corrections})

    def _follow_classes(self, classes: dict[int, str]) -> None:
        for number in self._names.keys() - classes.keys():
            self.segmenter.remove_class(self._names.pop(number))
        renamed = [number for number, name in self._names.items() if name != classes[number]]
        # By way of a spare name, since two classes may have swapped theirs.
        for new_names in ({number: uuid.uuid4().hex for number in renamed}, classes):
            for number in renamed:
                self.segmenter.rename_class(self._names[number], new_names[number])
                self._names[number] = new_names[number]
        for number in sorted(classes.keys() - self._names.keys()):
            self.segmenter.add_class(classes[number])
            self._names[number] = classes[number]

    def _follow_masks(self, chosen: list[Entry], material: Material) -> None:
        wanted = {entry.name: material.masks[entry.name] for entry in chosen}
        for name, _ in self._taught.items() - wanted.items():
            self.segmenter.remove_example(example_key(self._out, name))
            del self._taught[name]
        for entry in chosen:
            is_new = entry.name not in self._taught
            if is_new and teach_correction(self.segmenter, self._out, entry, self._names, self._reporter):
                self._taught[entry.name] = wanted[entry.name]

    def _refit(self) -> None:
        if not self.segmenter.has_examples:
            self.fit, self.expected = 0, {}
            return
        self.segmenter.prepare()
        self._fits += 1
        self.fit = self._fits
        expected = self.segmenter.expected_iou()
        self.expected = {number: expected[name] for number, name in self._names.items()}
        for number, iou in self.expected.items():
            if iou is not None and [iou] != self.history[number][-1:]:
                self.history[number] = [*self.history[number], iou][-MAX_HISTORY:]

"""What a draft began with, and the steps that were made on it."""

from dataclasses import dataclass, field
from typing import Any

from fsscli.formats.masks import Labels
from fsscli.segmenter.drafting.layers import Layer, Patch, Wipe
from fsscli.segmenter.drafting.options import Cue

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    record: Json
    layer: Layer
    cue: Cue | None = None


@dataclass
class History:
    given: Labels | None = None  # the labels that it began with
    first: list[Patch] = field(default_factory=list)  # or else the prediction
    steps: list[Step] = field(default_factory=list)  # those in force
    undone: list[Step] = field(default_factory=list)

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.undone.clear()

    def undo(self) -> None:
        if self.steps:
            self.undone.append(self.steps.pop())

    def redo(self) -> None:
        if self.undone:
            self.steps.append(self.undone.pop())

    @property
    def layers(self) -> list[Layer]:
        return [*self.first, *(step.layer for step in self.steps)]

    def cues(self, label: int) -> list[Cue]:
        """The hints about a class since it was last cleared."""
        cues = []
        for step in self.steps:
            if step.cue and step.layer.label == label:
                cues.append(step.cue)
            elif isinstance(step.layer, Wipe) and step.layer.label in (None, label):
                cues.clear()
        return cues

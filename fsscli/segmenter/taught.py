"""The taught file: a head, its classes, its examples' features and the fit to them. docs/formats.md lists its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsscli.data.dataset import compress_labels, expand_labels
from fsscli.errors import FssError
from fsscli.formats.files import MALFORMED
from fsscli.models.fitted.blend import Blend
from fsscli.models.fitted.cells import Basis
from fsscli.models.fitted.detail import DetailNet
from fsscli.models.fitted.ridge import Ridge
from fsscli.progress import Reporter
from fsscli.segmenter.examples import KEPT_SIDE, Category, Example, Remembered
from fsscli.segmenter.fit import Fit, Lens
from fsscli.segmenter.lesson import Lesson
from fsscli.store.codec import pack
from fsscli.store.files import Damaged, load_arrays, save_arrays
from fsscli.store.runs import Run

Tensors = dict[str, Tensor]
PICTURE = "colour"  # DINOv2's feature of this name is a small copy of the photograph, so it is left out


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}/{name}": values for name, values in tensors.items()}


def _part(prefix: str, tensors: Tensors) -> Tensors:
    return {key.removeprefix(f"{prefix}/"): values for key, values in tensors.items() if key.startswith(f"{prefix}/")}


def _fit_tensors(fit: Fit) -> Tensors:
    parts = {
        "whole": fit.lens.whole,
        "tiled": fit.lens.tiled,
        "ridge": fit.ridge,
        "first": fit.first,
        "second": fit.second,
    }
    tensors = _under("net", fit.net.state_dict()) if fit.net else {}
    for name, part in parts.items():
        tensors |= _under(name, part._asdict() if part else {})
    return tensors


def save_taught(path: Path, facts: Mapping[str, Any], names: Sequence[str], lesson: Lesson, reporter: Reporter) -> None:
    """``facts`` are the head's, as in a run folder. ``names`` are all classes in label order."""
    if path.exists():
        try:
            load_arrays(path, "taught")
        except (Damaged, OSError) as error:
            raise FssError(f"{path} exists and is not a taught file, so it is kept. Choose another name.") from error
    fitted = lesson.fitted(reporter) if lesson.can_fit else None
    tensors = _under("head", lesson.study.head.model.state_dict())
    tensors |= _under("fit", _fit_tensors(fitted.fit) if fitted else {})
    tensors |= _under("texts", {str(label): text for label, text in lesson.texts.items()})
    examples = []
    for number, example in enumerate(lesson.examples):
        own = {"labels": torch.from_numpy(np.frombuffer(compress_labels(example.labels)[0], np.uint8).copy())}
        for encoder, packed in example.codes.items():
            blanked = {key: values * 0 for key, values in packed.items() if key.startswith(PICTURE)}
            own |= _under(f"codes/{encoder}", packed | blanked)
        if isinstance(example.image, Remembered):
            own |= _under("cells", example.image.cells)
        elif fitted and example in fitted.cells:
            own |= _under("cells", pack({"cells": fitted.cells[example].float()}))
        tensors |= _under(f"examples/{number}", own)
        examples.append(
            {
                "digest": example.image.digest,
                "shape": example.image.shape,
                "size": example.labels.shape,
                "spoken_of": sorted(example.spoken_of),
                "negative": example.negative,
            }
        )
    expected = lesson.expected_iou(reporter)
    header = {
        "head": facts,
        "classes": list(names),
        "learnt": [
            {"name": c.name, "by_name": c.found_by_name, "expected_iou": expected[c]} for c in lesson.categories
        ],
        "examples": examples,
        "fit": fitted
        and {"level": fitted.fit.lens.level, "detailed": fitted.fit.detailed, "net_weights": fitted.fit.net_weights},
    }
    save_arrays(path, "taught", {name: values.cpu().numpy() for name, values in tensors.items()}, header)


@dataclass(frozen=True)
class Contents:
    categories: list[Category]  # in the user's order
    learnt: list[Category]  # in the fit's
    examples: list[Example]
    fit: Fit | None
    expected: dict[Category, float | None]

    def fit_for(self, categories: Sequence[Category]) -> Fit | None:
        """The fit, numbered by these classes. Its ridge holds only while they are the file's own."""
        if self.fit is None:
            return None
        before = [0, *(self.learnt.index(c) + 1 if c in self.learnt else -1 for c in categories)]
        before = [label if label < len(self.fit.first.biases) else -1 for label in before]

        def renumbered(blend: Blend) -> Blend:
            gains = torch.cat([blend.gains, blend.gains.mean(1, keepdim=True)], 1)  # a new class takes the last
            return Blend(gains[:, before], torch.cat([blend.biases, blend.biases.new_zeros(1)])[before])

        fit = replace(self.fit, first=renumbered(self.fit.first), second=renumbered(self.fit.second))
        if not set(fit.detailed) <= set(before):
            return replace(fit, net=None, detailed=(), net_weights=())
        return replace(fit, detailed=tuple(before.index(label) for label in fit.detailed))


class TaughtFile(Run):
    """It serves as the run of the head that it holds."""

    @property
    def weights(self) -> Path:
        return self.folder

    @cached_property
    def _stored(self) -> tuple[Tensors, dict[str, Any]]:
        try:
            arrays, header = load_arrays(self.folder, "taught")
        except Damaged as error:
            raise Damaged(f"{error} Give --weights a file from fss teach, or a run folder.") from error
        return {name: torch.from_numpy(values) for name, values in arrays.items()}, header

    @cached_property
    def facts(self) -> dict[str, Any]:
        return dict(self._stored[1]["head"])

    def load(self, path: Path) -> tuple[Tensors, dict[str, Any]]:
        return _part("head", self._stored[0]), {}

    def contents(self, device: torch.device) -> Contents:
        try:
            return self._contents({name: values.to(device) for name, values in self._stored[0].items()})
        except (*MALFORMED, RuntimeError) as error:
            raise Damaged(f"{self.folder} is damaged ({error}). Run fss teach again.") from error

    def _contents(self, tensors: Tensors) -> Contents:
        header = self._stored[1]
        by_name = {name: Category(str(name)) for name in header["classes"]}
        learnt = [by_name[entry["name"]] for entry in header["learnt"]]
        for label, (category, entry) in enumerate(zip(learnt, header["learnt"], strict=True), 1):
            category.found_by_name, category.text = entry["by_name"], tensors.get(f"texts/{label}")
        examples = [
            self._example(number, entry, _part(f"examples/{number}", tensors), learnt)
            for number, entry in enumerate(header["examples"])
        ]
        expected = {category: entry["expected_iou"] for category, entry in zip(learnt, header["learnt"], strict=True)}
        fit = header["fit"] and _read_fit(header["fit"], _part("fit", tensors))
        return Contents(list(by_name.values()), learnt, examples, fit, expected)

    def _example(self, number: int, entry: dict[str, Any], tensors: Tensors, learnt: list[Category]) -> Example:
        if max(entry["size"]) > KEPT_SIDE:
            raise ValueError("a mask is too large")
        labels = expand_labels(tensors["labels"].cpu().numpy().tobytes(), *entry["size"])
        spoken_of = sorted(entry["spoken_of"])
        numbers = np.arange(256, dtype=np.uint8)
        numbers[spoken_of] = range(1, len(spoken_of) + 1)
        encoders = {name.split("/")[0] for name in _part("codes", tensors)}
        codes = {encoder: _part(f"codes/{encoder}", tensors) for encoder in encoders}
        image = Remembered(entry["digest"], tuple(entry["shape"]), codes, _part("cells", tensors))
        categories = tuple(learnt[label - 1] for label in spoken_of)
        return Example(
            f"{self.folder.name}, example {number + 1}", image, numbers[labels], categories, negative=entry["negative"]
        )


def _read_fit(entry: dict[str, Any], tensors: Tensors) -> Fit:
    tiled, weights = _part("tiled", tensors), _part("net", tensors)
    lens = Lens(Basis(**_part("whole", tensors)), int(entry["level"]), Basis(**tiled) if tiled else None)
    net = None
    if weights:
        net = DetailNet(len(entry["detailed"]), weights["tokens.weight"].shape[1]).to(lens.whole.mean.device)
        net.requires_grad_(False).eval().load_state_dict(weights)
    blends = (Blend(**_part(name, tensors)) for name in ("first", "second"))
    return Fit(
        lens,
        Ridge(**_part("ridge", tensors)),
        next(blends),
        next(blends),
        net,
        tuple(entry["detailed"]),
        tuple(entry["net_weights"]),
    )

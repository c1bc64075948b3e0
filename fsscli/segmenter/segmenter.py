"""Labelling new images from a few examples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fsscli import __version__
from fsscli.config import recipe as recipes
from fsscli.data.examine import check_size
from fsscli.data.examples import read_examples
from fsscli.data.prompts import Prompts, load_prompts
from fsscli.data.views import Transform
from fsscli.devices import hardware, pick_device
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED
from fsscli.formats.files import file_digest
from fsscli.formats.images import Picture, describe, read_photo
from fsscli.formats.masks import Labels, box_mask, read_mask
from fsscli.models.base import Inputs
from fsscli.models.encoders.base import Features, ImageEncoder
from fsscli.progress import Reporter
from fsscli.segmenter.decision import Prediction, decide
from fsscli.segmenter.draft import Draft
from fsscli.segmenter.drafter import Drafter, Scene
from fsscli.segmenter.encoding import encode, entries
from fsscli.segmenter.logits import model_inputs
from fsscli.segmenter.supports import Example, Group, Pixels, Supports
from fsscli.segmenter.text import text_mode, text_table
from fsscli.store.bank import by_class, embed
from fsscli.store.files import digest_of
from fsscli.store.rescoring import scoring_recipe
from fsscli.store.runs import Run, locate_weights, runs_in
from fsscli.store.weights import Clip, backbone

DEFAULT_WEIGHTS = "fusion-general"
DEFAULT_SHOTS = 10


@dataclass(frozen=True)
class Photo:
    """An image, decoded and stretched for each encoder."""

    image: Image.Image  # perhaps smaller than the file
    shape: tuple[int, int]  # at full size
    pixels: Pixels


class Segmenter:
    """Load a model, add examples of each class, then predict. Examples are encoded once, on first use.

    An image is a path, a PIL image, or an array [height, width] or [height, width, RGB].
    """

    def __init__(
        self,
        run: Run,
        device: str = "auto",
        settings: Mapping[str, Any] | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.run, self.device, self.reporter = run, pick_device(device), reporter or Reporter()
        self.recipe = recipes.with_absolute_paths(scoring_recipe(run, settings or {}))
        self.model = run.model(self.recipe, self.device)
        self.mask_files: set[Path] = set()
        self._needs, self._text_mode = self.model.features(self.recipe), text_mode(self.recipe)
        self._backbones = {name: backbone(name, self.recipe) for name in self._needs}
        self._supports = Supports(next(iter(self._backbones.values())).settings.size)
        self._encoded: dict[tuple[str, bool], Features] = {}
        self.drafter = Drafter(self)

    @classmethod
    def load(
        cls,
        weights: str | Path = DEFAULT_WEIGHTS,
        *,
        fold: int | None = None,
        device: str = "auto",
        text: bool = True,
        settings: Mapping[str, Any] | None = None,
        reporter: Reporter | None = None,
    ) -> "Segmenter":
        """``weights`` names shipped weights or a run folder. ``settings`` are those of ``--set``."""
        found = runs_in(locate_weights(weights))
        chosen = [run for run in found if fold in (None, run.fold)]
        if len(chosen) != 1:
            raise FssError(
                f"{weights} has the folds {', '.join(str(run.fold) for run in found)}. Choose one with --fold."
            )
        return cls(chosen[0], device, {**({} if text else {"eval.text": False}), **(settings or {})}, reporter)

    @property
    def classes(self) -> list[str]:
        """The names of labels 1..N, in the order in which they were first added."""
        return self._supports.names

    @property
    def tests_absence(self) -> bool:
        return self.model.tests_absence()

    def add_example(
        self,
        image: Picture,
        mask: Picture | None = None,
        *,
        name: str | None = None,
        box: Sequence[float] | None = None,
        mask_value: int | str | None = None,
    ) -> None:
        """An image of the class ``name``, with its mask or with its box as left, top, right, bottom in pixels."""
        photo, where = self.read(image), describe(image, "image")
        if mask is not None and box is None:
            inside = read_mask(mask, mask_value, self.reporter) == 1
            check_size(inside.shape, describe(mask, "mask"), photo.shape, where)
            if not inside.any():
                raise FssError(f"{describe(mask, 'mask')} is empty. Mark the object, or give the image as --negative.")
        elif box is not None and mask is None:
            inside = box_mask(box, photo.shape, where)
        else:
            raise FssError(f"{where} needs either a mask or a box. Give one of them.")
        self._add(self._supports.group(name), photo, inside, box is not None)
        if isinstance(mask, str | Path):
            self.mask_files.add(Path(mask))

    def add_negative(self, image: Picture) -> None:
        """An image that shows none of the classes."""
        self._add(self._supports.negatives, self.read(image), np.zeros((1, 1), bool))

    def add_examples(
        self,
        path: str | Path,
        classes: Sequence[str] = (),
        shots: int = DEFAULT_SHOTS,
        mask_value: int | str | None = None,
    ) -> None:
        """Up to ``shots`` examples of each class of a labelled set, or of those in ``classes``."""
        found = read_examples(path, classes, shots, self.reporter, mask_value)
        owners = [self._supports.group(name) for name in found.classes]
        for image in found.images:
            photo = self.read(image.path)
            for label in image.chosen_for:
                inside = image.labels == label
                for box in (box for owner, box in image.boxes if owner == label):
                    inside |= box_mask(box, photo.shape, str(image.path))
                self._add(owners[label - 1], photo, inside)
        self.mask_files.update(found.files)

    def predict(self, image: Picture, *, absence: bool = True) -> Prediction:
        """One label a pixel. Without ``absence``, every class is taken to be in the image, as in a benchmark."""
        return self.predict_photos([self.read(image)], absence)[0]

    def predict_many(self, images: Iterable[Picture], *, absence: bool = True) -> Iterator[Prediction]:
        """``predict`` for a stream of images, in batches."""
        stream = map(self.read, images)
        while photos := list(islice(stream, self.batch_size)):
            yield from self.predict_photos(photos, absence)

    def draft(self, image: Picture | Scene, labels: Labels | None = None) -> Draft:
        """A mask to correct by clicks and then accept. It begins as ``labels``, or else as the prediction."""
        return self.drafter.open(image, labels)

    @property
    def batch_size(self) -> int:
        return min(8, hardware(self.device).encode_batch)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that a prediction depends on, but the image itself."""
        settings = {k: v for k, v in self.recipe.flat().items() if k not in recipes.BY_CONTENT and "runtime." not in k}
        prompts = self._prompts()
        texts = prompts and [prompts.templates, prompts.descriptions]
        shown = self._supports.contents
        return digest_of([__version__, file_digest(self.run.weights), settings, texts, self.classes, shown])

    def read(self, image: Picture) -> Photo:
        picture, shape = read_photo(image)
        pixels = {name: Transform().pixels(picture, b.settings.size) for name, b in self._backbones.items()}
        return Photo(picture, shape, pixels)

    def prepare(self) -> None:
        """Load the encoders and encode the examples now, instead of on first use."""
        _ = self._episodes

    @torch.inference_mode()
    def predict_photos(self, photos: Sequence[Photo], absence: bool = True) -> list[Prediction]:
        episodes = self._episodes
        encoded, found = self._encode([photo.pixels for photo in photos]), []
        least = self.recipe.eval.presence if self.tests_absence else None
        step = hardware(self.device).images_at_once(len(photos))
        for start in range(0, len(photos), step):
            query = encoded[start : start + step]
            outputs = {label: self.model(inputs(query)) for label, inputs in episodes.items()}
            found += [
                decide(self.model, self.classes, outputs, row, photos[start + row].shape, least, absence)
                for row in range(step)
            ]
        return found

    def _add(self, group: Group, photo: Photo, mask: NDArray[np.bool_], is_box: bool = False) -> None:
        self._supports.add(group, photo.pixels, mask, is_box)
        vars(self).pop("_episodes", None)

    @cached_property
    def _encoders(self) -> dict[str, ImageEncoder]:
        return {name: item.image_encoder(self.device) for name, item in self._backbones.items()}

    def _encode(self, images: Sequence[Pixels]) -> list[Features]:
        pixels = {name: torch.from_numpy(np.stack([image[name] for image in images])) for name in self._needs}
        codes = {name: encode(e, pixels[name], self.device, self._needs[name]) for name, e in self._encoders.items()}
        return entries(codes, self.model)

    def _prompts(self) -> Prompts | None:
        """None if no class is given any text. A class whose name is only a number has none."""
        named = [name for name in self.classes if name != UNNAMED and not name.isdigit()]
        shown = {item.name for item in self._supports.classes if item.examples}
        if self._text_mode == "none":
            return None
        if self.model.needs_text(self.recipe):
            if None in shown:
                raise FssError(f"This {self.recipe.arch} model needs the class's name. Add --name.")
            named = self.classes
        named = [name for name in named if name in shown]
        return load_prompts(self.recipe.prompts or "general", named) if named else None

    @cached_property
    @torch.inference_mode()
    def _episodes(self) -> dict[int, Callable[[Sequence[Features]], Inputs]]:
        """By label, what joins queries with that class's examples."""
        shown = {label: item for label, item in enumerate(self._supports.classes, 1) if item.examples}
        if not shown:
            raise FssError("There is no example yet. Add an image with its mask first.")
        prompts, texts = self._prompts(), {}
        if prompts:
            parts = by_class(prompts, embed(prompts, Clip(self.recipe.clip), self.reporter))
            texts = dict(zip(prompts.descriptions, text_table(parts, self._text_mode).to(self.device), strict=True))
        self._encode_examples()
        episodes: dict[int, Callable[[Sequence[Features]], Inputs]] = {}
        negatives = self._supports.negatives.examples
        for label, item in shown.items():
            text = texts.get(item.name or "")
            used = [e for e in item.examples + negatives if self.model.learns_from(e.mask)]
            used = sorted((self._outlined(e, text) if e.is_box else e for e in used), key=lambda e: e.image)
            episodes[label] = self._joiner(used, text)
        return episodes

    def _encode_examples(self) -> None:
        """A box's image keeps all its features, since it is also a query when the box is outlined."""
        sources = dict.fromkeys(example.source for group in self._supports.groups for example in group.examples)
        missing = [source for source in sources if source not in self._encoded]
        with self.reporter.track("Encoding the examples", len(missing)) as advance:
            for image, is_box in missing:
                entry = self._encode([self._supports.pixels[image]])[0]
                self._encoded[image, is_box] = entry if is_box else self.model.as_support(entry)
                advance(1)

    def _joiner(self, used: Sequence[Example], text: Tensor | None) -> Callable[[Sequence[Features]], Inputs]:
        masks = torch.from_numpy(np.stack([example.mask for example in used]))[None].to(self.device)
        supports = [self._encoded[example.source] for example in used]
        return partial(
            model_inputs, self.model, supports=supports, masks=masks, text=None if text is None else text[None]
        )

    def _outlined(self, box: Example, text: Tensor | None) -> Example:
        """The part of a box that the model marks in the box's own image, unless that is next to nothing."""
        query = [self._encoded[box.source]]
        logits = self.model(self._joiner([box], text)(query)).logits
        mask = (self.model.resize(logits, box.mask.shape)[0] > 0).cpu().numpy() & box.mask
        return replace(box, mask=mask) if mask.sum() > 0.1 * box.mask.sum() else box

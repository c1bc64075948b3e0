"""Labelling new images from a few examples."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsscli import __version__
from fsscli.config import recipe as recipes
from fsscli.config.settings import IGNORE
from fsscli.data.examine import check_size
from fsscli.data.examples import read_examples
from fsscli.devices import LANE_BATCH, hardware, pick_device
from fsscli.errors import FssError, suggest
from fsscli.formats.files import file_digest
from fsscli.formats.images import Bands, Picture, describe, locate
from fsscli.formats.masks import Labels, MaskValue, box_edges, read_mask
from fsscli.models.base import Architecture
from fsscli.models.registry import admit, code_of
from fsscli.progress import Reporter
from fsscli.segmenter.decision import Prediction, decide
from fsscli.segmenter.drafting.draft import Draft
from fsscli.segmenter.drafting.drafter import Drafter
from fsscli.segmenter.drafting.scene import Scene
from fsscli.segmenter.encoders import Codes
from fsscli.segmenter.examples import Category, Example, Examples, reduced
from fsscli.segmenter.forecast import confidence
from fsscli.segmenter.learning import Learning
from fsscli.segmenter.lesson import Lesson
from fsscli.segmenter.photos import Photo, Window
from fsscli.segmenter.taught import TaughtFile, save_taught
from fsscli.segmenter.zoom import look_closer
from fsscli.store.files import digest_of
from fsscli.store.rescoring import scoring_recipe
from fsscli.store.runs import Run, locate_weights, runs_in

DEFAULT_WEIGHTS = "fusion-general"
DEFAULT_SHOTS = 10
SCORING_ONLY = ("eval.shots", "eval.seeds", "eval.episode", "eval.batch_size", "features", "data.", "runtime.")
SHOWN_SIDE = 1024


class Understood(NamedTuple):
    """An example as the segmenter took it, for showing to the user."""

    source: str
    picture: Image.Image
    labels: Labels  # numbered like ``Segmenter.classes``; IGNORE is unknown


class Segmenter:
    """Load a model, add examples of each class, then predict. It learns from the examples on first use.

    An image is a path, a PIL image, or an array [height, width] or [height, width, RGB].
    """

    def __init__(
        self,
        run: Run,
        device: str = "auto",
        settings: Mapping[str, Any] | None = None,
        reporter: Reporter | None = None,
        *,
        fit: bool = True,
        bands: Bands | None = None,
        cache: Path | None = None,
    ) -> None:
        self.run, self.device, self.reporter, self.bands = run, pick_device(device), reporter or Reporter(), bands
        for key in settings or {}:
            if key.startswith(SCORING_ONLY):
                raise FssError(f"{key} is a setting of fss evaluate, and changes no prediction. Leave it out.")
        self.recipe = recipes.with_absolute_paths(scoring_recipe(run, settings or {}, cache, reporter))
        self.model = run.model(self.recipe, self.device).requires_grad_(False)
        self.mask_files: set[Path] = set()
        self.relearns = True  # if False, predictions use what ``prepare`` last learnt
        self._examples = Examples()
        self._learning = Learning(self.model, self.recipe, self.device, fit, cache)
        self._lesson: tuple[int, Lesson] | None = None  # with the version of the examples that it is from
        self._preparing = threading.Lock()
        if isinstance(run, TaughtFile):
            self._learning.resume(run.contents(self.device), self._examples, run.recipe)
        self.drafter = Drafter(self)

    @classmethod
    def load(
        cls,
        weights: str | Path = DEFAULT_WEIGHTS,
        *,
        arch: str | type[Architecture] | None = None,
        fold: int | None = None,
        device: str = "auto",
        text: bool = True,
        fit: bool = True,
        bands: Bands | None = None,
        cache: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        reporter: Reporter | None = None,
    ) -> "Segmenter":
        """``weights`` names shipped weights, a run folder or a taught file. ``settings`` are those of ``--set``.

        ``arch`` is the class of the weights, if it is your own.
        """
        arch, path = admit(arch) if arch else None, locate_weights(weights)
        found: list[Run] = [TaughtFile(path)] if path.is_file() else runs_in(path)
        chosen = [run for run in found if fold in (None, run.fold)]
        if len(chosen) != 1:
            raise FssError(
                f"{weights} has the folds {', '.join(str(run.fold) for run in found)}. Choose one with --fold."
            )
        if arch not in (None, chosen[0].recipe.arch):
            raise FssError(f"{weights} holds {chosen[0].recipe.arch}, not {arch}. Check --weights and --arch.")
        settings = {**({} if text else {"eval.text": False}), **(settings or {})}
        bands = bands or tuple(chosen[0].facts.get("bands") or ()) or None
        return cls(chosen[0], device, settings, reporter, fit=fit, bands=bands, cache=cache)

    @torch.no_grad()
    def save(self, path: str | Path) -> None:
        """Write all that was learnt as one file for ``load``. It holds features, and no example's photograph."""
        recipe = self.recipe.model_dump(mode="json") | {"prompts": None}  # the texts are stored, as embeddings
        facts = {key: self.run.facts[key] for key in ("id", "fold", "channels", "settings")}
        facts |= {"fss": __version__, "recipe": recipe, "bands": self.bands}
        save_taught(Path(path).expanduser(), facts, self.classes, self._latest(), self.reporter)

    # Classes

    @property
    def classes(self) -> list[str]:
        """The names of labels 1..N, in the order in which they were first added."""
        return self._examples.names

    def add_class(self, name: str | None) -> None:
        """Give it the next label. Nothing is marked as it until it has an example."""
        self._examples.category(name)

    def add_name(self, name: str) -> None:
        """Look for an everyday thing by its name alone, for as long as it has no example."""
        self._learning.check_name(Category(name.strip()))
        self._examples.category(name).found_by_name = True
        self._examples.version += 1

    def rename_class(self, name: str, new_name: str) -> None:
        category = self._category(name)
        if self._examples.find(new_name) not in (None, category):
            raise FssError(f"There is already a class {new_name}. Choose another name.")
        category.name, category.text = new_name, None
        self._examples.version += 1

    def remove_class(self, name: str) -> None:
        """Its pixels in the examples become background, and later classes move down one label."""
        self._examples.categories.remove(self._category(name))
        self._examples.version += 1

    def _category(self, name: str) -> Category:
        category = self._examples.find(name)
        if category is None:
            raise FssError(f"There is no class {name}. {suggest(name, self.classes)}")
        return category

    # Examples

    def add_example(
        self,
        image: Picture,
        mask: Picture | None = None,
        *,
        name: str | None = None,
        box: Sequence[float] | None = None,
        mask_value: MaskValue | None = None,
        partial: bool = False,
        key: Hashable | None = None,
    ) -> None:
        """An image of the class ``name``, with its mask or with a box as left, top, right, bottom in pixels.

        Outside a box, and with ``partial`` outside the mask, is unknown. An earlier example under ``key`` is replaced.
        """
        if (mask is None) == (box is None):
            raise FssError(f"{describe(image, 'image')} needs either a mask or a box. Give one of them.")
        photo, where = self._kept(image), describe(image, "image")
        if box is not None:
            window, category = _window(box, photo, where), self._examples.category(name)
            blank = reduced(np.zeros(photo.image.size[::-1], np.uint8))
            self._examples.put(Example(where, photo, blank, (category,), ((category, window),), partial=True), key)
        elif mask is not None:
            labels = read_mask(mask, mask_value, self.reporter)
            check_size(labels.shape, describe(mask, "mask"), photo.shape, where)
            if not (labels == 1).any():
                raise FssError(f"{describe(mask, 'mask')} is empty. Mark the object, or give the image as --negative.")
            categories = (self._examples.category(name),)
            self._examples.put(Example(where, photo, reduced(labels), categories, partial=partial), key)
            if isinstance(mask, str | Path):
                self.mask_files.add(locate(mask)[0])

    def add_negative(self, image: Picture, *, key: Hashable | None = None) -> None:
        """An image that shows none of the classes."""
        photo = self._kept(image)
        blank = reduced(np.zeros(photo.image.size[::-1], np.uint8))
        self._examples.put(Example(describe(image, "image"), photo, blank, (), negative=True), key)

    def add_labels(
        self, image: Picture, labels: Labels, names: Sequence[str | None], *, key: Hashable | None = None
    ) -> None:
        """An image with every object of these classes marked: n is names[n - 1], 0 background and 255 unknown."""
        photo, where = self._kept(image), describe(image, "image")
        check_size(labels.shape, "The label map", photo.shape, where)
        if labels.dtype != np.uint8 or any(Image.fromarray(labels).histogram()[len(names) + 1 : IGNORE]):
            raise FssError(f"The labels of {where} must be uint8, from 0 to {len(names)} or {IGNORE}.")
        # A class that is not ours makes its pixels background.
        categories = tuple(Category("") if name is None else self._examples.category(name) for name in names)
        self._examples.put(Example(where, photo, reduced(labels), categories), key)

    def add_examples(
        self,
        path: str | Path,
        classes: Sequence[str] = (),
        shots: int = DEFAULT_SHOTS,
        mask_value: MaskValue | None = None,
        *,
        partial: bool = False,
    ) -> None:
        """The images that give each class of a labelled set, or each of ``classes``, up to ``shots`` examples."""
        found = read_examples(path, classes, shots, self.reporter, mask_value)
        categories = tuple(self._examples.category(name) for name in found.classes)
        for image in found.images:
            photo, where = self._kept(image.path), str(image.path)
            boxes = tuple((categories[label - 1], _window(box, photo, where)) for label, box in image.boxes)
            self._examples.put(Example(where, photo, reduced(image.labels), categories, boxes, partial))
        self.mask_files.update(found.files)

    def remove_example(self, key: Hashable) -> None:
        if self._examples.by_key.pop(key, None) is None:
            raise FssError(f"There is no example under the key {key!r}.")
        self._examples.version += 1

    def _kept(self, image: Picture) -> Photo:
        """An example's photo. The caller may go on to change its own array."""
        photo = self.read(image)
        return replace(photo, source=image.copy()) if isinstance(image, np.ndarray | Image.Image) else photo

    @property
    def has_examples(self) -> bool:
        """Whether any class has an example, or is looked for by name."""
        categories, examples = self._examples.snapshot()
        return any(c.found_by_name or any(c in example.shown for example in examples) for c in categories)

    @property
    def examples(self) -> list[Understood]:
        """Those that have photographs, with boxes outlined and partial masks completed."""
        lesson = self._current()
        numbers = self._numbers(lesson)
        return [
            Understood(example.source, example.image.image, numbers[reduced(example.labels, SHOWN_SIDE)])
            for example in lesson.examples
            if isinstance(example.image, Photo)
        ]

    # Learning

    @torch.no_grad()
    def prepare(self) -> None:
        """Learn from the examples now, instead of on first use. Other threads predict as before meanwhile.

        With one example, or unlike ones, fitting waits for the first image that it would help.
        """
        self._latest(with_fit=True)

    @torch.no_grad()
    def expected_iou(self) -> dict[str, float | None]:
        """For each class, in percent, from examples left out in turn. None where there are too few to tell."""
        expected = self._current().expected_iou(self.reporter)
        return {category.name: expected.get(category) for category in self._examples.categories}

    @property
    def is_prepared(self) -> bool:
        """Whether it has learnt anything yet, if only from earlier examples."""
        return self._lesson is not None

    @property
    def tests_absence(self) -> bool:
        return self.model.tests_absence()

    @property
    def fingerprint(self) -> str:
        """Changes with anything that a prediction depends on, but the image itself."""
        settings = {k: v for k, v in self.recipe.flat().items() if k not in recipes.BY_CONTENT and "runtime." not in k}
        settings |= code_of(self.recipe.arch)
        learnt_from = self._learning.fingerprint(*self._examples.snapshot())
        return digest_of([__version__, file_digest(self.run.weights), settings, self.bands, self.classes, learnt_from])

    @torch.inference_mode(False)
    @torch.no_grad()
    def _latest(self, with_fit: bool = False) -> Lesson:
        with self._preparing:
            version = self._examples.version
            if self._lesson and self._lesson[0] == version:
                lesson = self._lesson[1]
            else:
                lesson = self._learning.lesson(*self._examples.snapshot(), self.reporter)
            if with_fit and (lesson.expects_to_fit or (lesson.can_fit and not self.relearns)):
                lesson.fitted(self.reporter)
            self._lesson = version, lesson
            return lesson

    def _current(self) -> Lesson:
        if self._lesson and (not self.relearns or self._preparing.locked()):
            return self._lesson[1]
        return self._latest()

    def _numbers(self, lesson: Lesson) -> Labels:
        """From a lesson's labels to those of ``classes``."""
        numbers, categories = np.zeros(256, np.uint8), list(self._examples.categories)
        for label, category in enumerate(lesson.categories, 1):
            numbers[label] = categories.index(category) + 1 if category in categories else 0
        numbers[IGNORE] = IGNORE
        return numbers

    # Predicting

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
        return min(LANE_BATCH, hardware(self.device).encode_batch)

    def read(self, image: Picture) -> Photo:
        return Photo.read(image, self._learning.encoders.sides, self.bands)

    def encode(self, photos: Sequence[Photo]) -> list[Codes]:
        """The slow step, which no example affects. Its results go into the user's cache."""
        return self._learning.encoders.codes(photos)

    def load_encoders(self) -> None:
        """Download and load them now, instead of for the first image that is not in the cache."""
        self._learning.encoders.load()

    def tokens(self, photo: Photo) -> Tensor | None:
        """DINOv2's unit tokens [h, w, blocks, C], from an early block to the last. None if the model has no DINOv2."""
        encoders = self._learning.encoders
        return encoders.tile_tokens([photo.squares["dino"]])[0] if encoders.fitted_blocks else None

    @torch.inference_mode(False)
    @torch.no_grad()
    def chances(self, photo: Photo, absence: bool = True) -> Tensor:
        """[1 + classes, h, w] on a grid that spans the image, with the background first."""
        lesson = self._current()
        chances = lesson.judge(photo, self.encode([photo])[0], absence, self.reporter).logs.exp()
        numbers = torch.from_numpy(self._numbers(lesson)[: len(chances)]).long().to(self.device)
        return chances.new_zeros(1 + len(self.classes), *chances.shape[1:]).index_add_(0, numbers, chances)

    @torch.inference_mode(False)
    @torch.no_grad()
    def predict_photos(self, photos: Sequence[Photo], absence: bool = True) -> list[Prediction]:
        lesson, found = self._current(), []
        numbers = self._numbers(lesson)
        for photo, codes in zip(photos, self.encode(photos), strict=True):
            logs, presence, trust, strangeness = lesson.judge(photo, codes, absence, self.reporter)
            labels = decide(logs, photo.shape, lesson.specks)
            if trust < 0.5 and self._learning.fits:
                look_closer(lesson, photo, logs, labels, absence)
            found.append(
                Prediction(
                    numbers[labels],
                    self.classes,
                    confidence(logs, lesson.usual_shares, strangeness),
                    {lesson.categories[label - 1].name: chance for label, chance in presence.items()},
                    logs.amax(0).exp().cpu().numpy(),
                )
            )
        return found


def _window(box: Sequence[float], photo: Photo, where: str) -> Window:
    left, top, right, bottom = box_edges(box, photo.shape, where)
    height, width = photo.shape
    return left / width, top / height, right / width, bottom / height

"""The seam between an architecture and the code that trains and uses it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from fsscli.config.settings import IGNORE, Recipe, Section
from fsscli.devices import Hardware
from fsscli.models.encoders.base import Features


@dataclass
class Inputs:
    """All that a prediction may depend on. Features are named ENCODER.FEATURE, such as ``clip.dense``."""

    query: Features  # [B, ...]
    support: Features  # [B, K, ...]
    support_masks: Tensor  # [B, K, S, S] bool, stretched like the images
    text: Tensor | None = None  # [B, n, d] unit vectors; rows of zeros pad a class with fewer descriptions
    support_unknown: Tensor | None = None  # like the masks: pixels that may or may not be background

    def tensors(self) -> list[Tensor]:
        others = self.support_masks, self.text, self.support_unknown
        return [*self.query.values(), *self.support.values(), *(values for values in others if values is not None)]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        query, support = ({name: change(x) for name, x in side.items()} for side in (self.query, self.support))
        text, unknown = (None if values is None else change(values) for values in (self.text, self.support_unknown))
        return Inputs(query, support, change(self.support_masks), text, unknown)


@dataclass
class Output:
    logits: Tensor  # [B, h, w]: the log-odds of foreground
    auxiliary: list[Tensor] = field(default_factory=list)  # maps that only the loss reads
    presence: Tensor | None = None  # [B]: the log-odds that the query shows the class at all


@dataclass
class Shown:
    """One class, as it is shown for query after query."""

    supports: Sequence[Features]  # K images, without a batch axis. Classes may share them.
    masks: Tensor  # [K, S, S] bool
    unknown: Tensor  # like the masks
    text: Tensor | None  # [n, d]


class Architecture(nn.Module):
    """A trainable head on frozen features. It serves any K, and the order of the supports does not matter.

    A subclass needs ``features`` and ``forward``. Everything else has a default.
    """

    Settings: ClassVar[type[Section]] = Section  # checks the recipe's ``model`` section
    defaults: ClassVar[dict[str, Any]] = {}  # settings that go over each shipped recipe, by dotted key
    family: ClassVar[str | None] = None  # the shipped architecture whose section and recipes it takes, if any

    def __init__(self, recipe: Recipe, channels: dict[str, int], align_corners: bool = False) -> None:
        """``channels`` gives the width of each feature, and the length of each group of the ``vocabulary``.

        ``align_corners`` says that the first and last cells are centred on the image's corners, as with a ResNet.
        """
        super().__init__()
        self.channels, self.align_corners, self.dice = channels, align_corners, recipe.train.dice

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        """The features needed, by encoder. Masks and targets come at the first encoder's input size."""
        raise NotImplementedError

    @staticmethod
    def text_mode(recipe: Recipe) -> str:
        """Which of a class's descriptions it is given: none, single or multi."""
        return "none"

    @classmethod
    def needs_text(cls, recipe: Recipe) -> bool:
        """Whether it cannot work on a class that has no name."""
        return cls.text_mode(recipe) != "none"

    @staticmethod
    def can_rescore(key: str, value: Any) -> bool:
        """Whether this setting of its own may be changed on a trained checkpoint."""
        return False

    @staticmethod
    def idle_settings(recipe: Recipe) -> set[str]:
        """Those of its own settings that change nothing, given the others."""
        return set()

    @staticmethod
    def vocabulary(recipe: Recipe) -> tuple[str, ...]:
        """The groups of prompts/vocabulary.yaml whose embeddings ``calibrate`` is given."""
        return ()

    def calibrate(self, episodes: Iterator[Inputs], words: dict[str, Tensor]) -> None:
        """Before all else, take statistics of the features from as many training episodes as it needs."""

    def analyser(self) -> Callable[[Features], Features] | None:
        """Any work on images [B, ...] that depends on no episode and no trained weight.

        It is done once an image, and ``Inputs`` then hold its results instead of the encoders' features.
        """
        return None

    def as_support(self, image: Features) -> Features:
        """What it reads of an image that is only a support."""
        return image

    def for_many_classes(self, classes: Sequence[Shown]) -> Callable[[Features], Output] | None:
        """Any quicker way than ``forward`` from one analysed query [1, ...] to an output with a row for each class."""
        return None

    def learns_from(self, mask: NDArray[np.bool_]) -> bool:
        """Whether a support with this mask tells it anything."""
        return bool(mask.any())

    def named_area(self, query: Features, text: Tensor) -> Tensor | None:
        """Log-odds [B, h, w] that a cell shows what ``text`` describes, if it can tell that with no support."""
        return None

    def tests_absence(self) -> bool:
        """Whether it has learnt to give ``Output.presence``."""
        return False

    def images_per_batch(self, hardware: Hardware) -> int:
        """Queries and supports to score at once."""
        return hardware.score_batch

    @staticmethod
    def prior_names() -> tuple[str, ...]:
        """The maps of ``priors``, which need no training."""
        return ()

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        """Maps [B, h, w] in 0..1 by name, and under ``descriptions`` one for each text, [B, n, h, w]."""
        return {}

    def forward(self, inputs: Inputs) -> Output:
        raise NotImplementedError

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """The mean over the episodes. ``target`` is [B, S, S] uint8: 0 background, 1 object, 255 ignored."""
        return self.mask_loss(output.logits, target).mean()

    def input_parameters(self) -> list[nn.Parameter]:
        """Those that learn at ``train.input_lr``."""
        return []

    def resize(self, maps: Tensor, size: tuple[int, ...]) -> Tensor:
        """[B, h, w] to [B, *size]."""
        return F.interpolate(maps[:, None].float(), size, mode="bilinear", align_corners=self.align_corners)[:, 0]

    def mask_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """[B]: cross-entropy plus ``train.dice`` times the Dice loss, at the target's size, without ignored pixels."""
        # Bilinear resizing is linear along each axis, and two matrix products differentiate much faster.
        rows, columns = (
            F.interpolate(
                torch.eye(cells, device=logits.device)[None], pixels, mode="linear", align_corners=self.align_corners
            )[0]
            for cells, pixels in zip(logits.shape[1:], target.shape[1:], strict=True)
        )
        scores = rows.T @ (logits.float() @ columns)
        sign, counted = 1 - 2 * target.float(), target != IGNORE
        entropy = (F.softplus(scores * sign) * counted).sum((1, 2)) / counted.sum((1, 2)).clamp_min(1)
        if not self.dice:
            return entropy
        marked, inside = scores.sigmoid() * counted, (target == 1).float()
        overlap = (2 * (marked * inside).sum((1, 2)) + 1) / (marked.sum((1, 2)) + inside.sum((1, 2)) + 1)
        return entropy + self.dice * (1 - overlap)

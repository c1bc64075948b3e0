"""The seam between an architecture and the workflows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.config.settings import IGNORE, Recipe
from fsscli.models.encoders.base import Features


@dataclass
class Inputs:
    """All that a prediction may depend on. Features are named ENCODER.FEATURE, such as ``clip.dense``."""

    query: Features  # [B, ...]
    support: Features  # [B, K, ...]
    support_masks: Tensor  # [B, K, S, S] bool, stretched like the images
    text: Tensor | None = None  # [B, n, d] unit vectors; rows of zeros pad a class with fewer descriptions


@dataclass
class Output:
    logits: Tensor  # [B, h, w]: the log-odds of foreground
    auxiliary: list[Tensor] = field(default_factory=list)  # maps that only the loss reads
    presence: Tensor | None = None  # [B]: the log-odds that the query shows the class at all


class Architecture(nn.Module):
    """A trainable head on frozen features. It serves any K, and the order of the supports does not matter."""

    # Whether the first and last cells are centred on the image's corners, as with a ResNet.
    align_corners: ClassVar[bool] = False
    # Settings, as KEY or KEY=VALUE, that may be changed on a trained checkpoint.
    rescorable: ClassVar[tuple[str, ...]] = ()
    # The maps of ``priors``, which need no training.
    prior_names: ClassVar[tuple[str, ...]] = ()
    # Whether a model that was trained with text also works without.
    text_optional: ClassVar[bool] = False
    # Whether it learns from supports with empty masks, and whether it gives ``Output.presence``.
    reads_negatives: ClassVar[bool] = False
    tells_presence: ClassVar[bool] = False
    # The groups of prompts/vocabulary.yaml that ``calibrate`` is given. ``channels`` then has their lengths.
    vocabulary: ClassVar[tuple[str, ...]] = ()
    calibration_episodes: ClassVar[int] = 64
    # Whether ``Inputs`` hold what ``describe`` gives, and which of that is not read for supports.
    describes: ClassVar[bool] = False
    query_only: ClassVar[tuple[str, ...]] = ()
    # Queries and supports to score at once, by device.
    images_per_batch: ClassVar[Mapping[str, int]] = {"cpu": 12, "cuda": 128}

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        """``channels`` gives the width of each feature."""
        super().__init__()
        self.channels, self.dice = channels, recipe.train.dice

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        """The features needed, by encoder. Masks and targets come at the first encoder's input size."""
        raise NotImplementedError

    @staticmethod
    def text_mode(recipe: Recipe) -> str:
        """Which of a class's descriptions it is given: none, single or multi."""
        return "none"

    def calibrate(self, batches: Iterator[Inputs], words: dict[str, Tensor]) -> None:
        """Take any statistics of the features from a few training episodes, before all else."""

    def describe(self, features: Features) -> Features:
        """The work on images [B, ...] that depends on no episode and no trained weight. It is done once an image."""
        raise NotImplementedError

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        """Maps [B, h, w] in 0..1 by name, and under ``descriptions`` one for each text, [B, n, h, w]."""
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> Output:
        raise NotImplementedError

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """The mean over the episodes. ``target`` is [B, S, S] uint8: 0 background, 1 object, 255 ignored."""
        raise NotImplementedError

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

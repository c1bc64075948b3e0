"""MFGNet: three chained SRMs on a frozen ResNet, an ASPP, and a decoder guided by every level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.config.settings import Recipe
from fsscli.devices import Hardware
from fsscli.models.base import Architecture, Inputs, Output
from fsscli.models.chance import Dropout
from fsscli.models.mfgnet.modules import Aspp, GuidedStep, Separable, Srm, Standardise
from fsscli.models.ops import best_cosine, coverage, foreground, masked_mean, min_max

LEVELS = ("high", "mid", "low")
CALIBRATION_EPISODES = 64


@dataclass(frozen=True)
class Level:
    query: Tensor  # [B, h, w, C]
    support: Tensor  # [B, K, N, C]
    shares: Tensor  # [B, K, N]
    # [B, h, w]: what brings the query to unit length. Scaling the narrow results instead spares a wide copy.
    to_unit: Tensor

    def prototype(self) -> Tensor:
        """The pooled, masked support of Eq. 7: [B, C]."""
        return F.normalize(masked_mean(self.support, self.shares), dim=-1).mean(1)

    def similarity(self) -> Tensor:
        """Eq. 4 and 5: each query cell's best cosine with the masked support, stretched to 0..1."""
        best = best_cosine(self.query.flatten(1, 2), self.support, foreground(self.shares))
        return min_max(best * self.to_unit.flatten(1)).view(self.query.shape[:3])

    def prototype_similarity(self) -> Tensor:
        cosines = self.prototype()[:, None] @ self.query.flatten(1, 2).mT
        return min_max(cosines[:, 0] * self.to_unit.flatten(1)).view(self.query.shape[:3])


class Mfgnet(Architecture):
    family = "mfgnet"

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        super().__init__(recipe, channels, align_corners=True)
        self.settings = settings = recipe.mfgnet
        width, widths = settings.width, {level: channels[f"resnet.{level}"] for level in LEVELS}
        self.standardise = nn.ModuleDict(
            {level: Standardise(widths[level]) if settings.standardise else nn.Identity() for level in LEVELS}
        )
        self.reduce = nn.ModuleDict({level: nn.Linear(widths[level], width) for level in LEVELS})
        self.dropout = Dropout(settings.feature_dropout, channels=True)
        self.reduce_support = nn.Linear(widths["mid"], width)
        chain = [level for level in LEVELS if level in settings.srm_levels]
        self.srms = nn.ModuleDict({level: Srm(width, settings.srm, level != chain[0]) for level in chain})
        prior_maps = 2 * len(chain) if settings.prior_maps else 0
        self.aspp = Aspp(width, recipe.resnet.size // recipe.resnet.stride + 1, prior_maps)
        self.steps = nn.ModuleDict(
            {level: GuidedStep(width, settings.guide if level in settings.guide_levels else None) for level in LEVELS}
        )
        self.auxiliary_head, self.head = (nn.Sequential(Separable(width), nn.Linear(width, 1)) for _ in range(2))

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        return {"resnet": LEVELS}

    @staticmethod
    def idle_settings(recipe: Recipe) -> set[str]:
        levels = {"mfgnet.srm": recipe.mfgnet.srm_levels, "mfgnet.guide": recipe.mfgnet.guide_levels}
        return {key for key, own in levels.items() if not own}

    @staticmethod
    def prior_names() -> tuple[str, ...]:
        return (*LEVELS, *(f"{level}-prototype" for level in LEVELS))

    def images_per_batch(self, hardware: Hardware) -> int:
        return hardware.wide_score_batch

    def input_parameters(self) -> list[nn.Parameter]:
        return [*self.reduce.parameters(), *self.reduce_support.parameters()]

    def calibrate(self, episodes: Iterator[Inputs], words: dict[str, Tensor]) -> None:
        if not self.settings.standardise:
            return
        for inputs in islice(episodes, CALIBRATION_EPISODES):
            for level, layer in self.standardise.items():
                assert isinstance(layer, Standardise)
                layer.observe(inputs.query[f"resnet.{level}"])

    def _levels(self, inputs: Inputs) -> dict[str, Level]:
        shares = coverage(inputs.support_masks, inputs.query["resnet.mid"].shape[1:3]).flatten(2)
        levels = {}
        for name, layer in self.standardise.items():
            query, support = layer(inputs.query[f"resnet.{name}"]), layer(inputs.support[f"resnet.{name}"])
            levels[name] = Level(query, support.flatten(2, 3), shares, 1 / query.norm(dim=-1).clamp_min(1e-12))
        return levels

    def _maps(self, levels: dict[str, Level], names: Sequence[str], with_prototypes: bool) -> dict[str, Tensor]:
        maps = {name: levels[name].similarity() for name in names}
        return maps | {f"{name}-prototype": levels[name].prototype_similarity() for name in names if with_prototypes}

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._maps(self._levels(inputs), LEVELS, self.settings.prior_maps)

    def _reduce(self, layer: nn.Module, features: Tensor, to_unit: Tensor | float = 1.0) -> Tensor:
        """Narrow features as if each channel had a root mean square of one."""
        x = F.linear(features, layer.get_parameter("weight")) * (to_unit * features.shape[-1] ** 0.5)
        return self.dropout(F.relu(x + layer.get_parameter("bias")))

    def forward(self, inputs: Inputs) -> Output:
        levels = self._levels(inputs)
        maps = self._maps(levels, list(self.srms), self.settings.prior_maps)
        query = {
            name: self._reduce(self.reduce[name], level.query, level.to_unit[..., None])
            for name, level in levels.items()
        }
        prototype = self._reduce(self.reduce_support, levels["mid"].prototype()[:, None, None])[:, 0, 0]

        reinforced = None
        for name, srm in self.srms.items():  # Eq. 2
            reinforced = srm(query[name], maps[name], reinforced)
        joined = list(maps.values()) if self.settings.prior_maps else []
        state = coarse = self.aspp(query["mid"] if reinforced is None else reinforced, prototype, joined)
        for name, step in self.steps.items():  # Eq. 3
            state = step(state, query[name])
        return Output(self.head(state)[..., 0], [self.auxiliary_head(coarse)[..., 0]] if self.training else [])

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """Eq. 9."""
        auxiliary = sum(self.mask_loss(logits, target) for logits in output.auxiliary)
        return (self.mask_loss(output.logits, target) + self.settings.auxiliary * auxiliary).mean()

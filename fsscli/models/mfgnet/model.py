"""MFGNet: three chained SRMs on a frozen ResNet, an ASPP, and a decoder guided by every level."""

import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.base import Architecture, Inputs, Output
from fsscli.models.mfgnet.modules import Aspp, GuidedStep, Separable, Srm
from fsscli.models.ops import best_cosine, coverage, drop_channels, foreground, masked_mean, min_max
from fsscli.settings import Recipe

LEVELS = ("high", "mid", "low")


class Mfgnet(Architecture):
    align_corners = True
    prior_names = LEVELS

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        super().__init__(recipe, channels)
        self.settings = settings = recipe.mfgnet
        width = settings.width
        self.reduce = nn.ModuleDict({level: nn.Linear(channels[f"resnet.{level}"], width) for level in LEVELS})
        self.reduce_support = nn.Linear(channels["resnet.mid"], width)
        chain = [level for level in LEVELS if level in settings.srm_levels]
        self.srms = nn.ModuleDict({level: Srm(width, settings.srm, level != chain[0]) for level in chain})
        self.aspp = Aspp(width, recipe.resnet.size // 8 + 1)
        self.steps = nn.ModuleDict(
            {level: GuidedStep(width, settings.guide if level in settings.guide_levels else None) for level in LEVELS}
        )
        self.auxiliary_head, self.head = (nn.Sequential(Separable(width), nn.Linear(width, 1)) for _ in range(2))

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        return {"resnet": LEVELS}

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._similarities(inputs, *self._prepare(inputs), LEVELS)

    def _prepare(self, inputs: Inputs) -> tuple[dict[str, Tensor], Tensor]:
        """Unit-length query features by level, and the supports' coverage [B, K, N]."""
        query = {level: F.normalize(inputs.query[f"resnet.{level}"], dim=-1) for level in LEVELS}
        return query, coverage(inputs.support_masks, query["mid"].shape[1:3]).flatten(2)

    def _similarities(
        self, inputs: Inputs, query: dict[str, Tensor], shares: Tensor, levels: tuple[str, ...]
    ) -> dict[str, Tensor]:
        """Eq. 4 and 5: each query cell's best cosine with the masked support, stretched to 0..1."""
        mask, maps = foreground(shares), {}
        for level in levels:
            best = best_cosine(query[level].flatten(1, 2), inputs.support[f"resnet.{level}"].flatten(2, 3), mask)
            maps[level] = min_max(best.float()).view(query[level].shape[:3])
        return maps

    def _reduce(self, layer: nn.Module, unit: Tensor) -> Tensor:
        """Narrow unit-length features, as if each channel had a root mean square of one."""
        x = F.linear(unit, layer.get_parameter("weight") * unit.shape[-1] ** 0.5, layer.get_parameter("bias"))
        return drop_channels(F.relu(x), self.settings.feature_dropout, self.training)

    def forward(self, inputs: Inputs) -> Output:
        unit, shares = self._prepare(inputs)
        similarities = self._similarities(inputs, unit, shares, tuple(self.srms))
        query = {level: self._reduce(self.reduce[level], unit[level]) for level in LEVELS}
        pooled = F.normalize(masked_mean(inputs.support["resnet.mid"].flatten(2, 3), shares), dim=-1).mean(1)
        prototype = self._reduce(self.reduce_support, pooled[:, None, None])[:, 0, 0]

        reinforced = None
        for level, srm in self.srms.items():  # Eq. 2
            reinforced = srm(query[level], similarities[level], reinforced)
        state = coarse = self.aspp(query["mid"] if reinforced is None else reinforced, prototype)
        for level, step in self.steps.items():  # Eq. 3
            state = step(state, query[level])
        return Output(self.head(state)[..., 0], [self.auxiliary_head(coarse)[..., 0]] if self.training else [])

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """Eq. 9."""
        auxiliary = sum(self.cross_entropy(logits, target) for logits in output.auxiliary)
        return self.cross_entropy(output.logits, target) + self.settings.auxiliary * auxiliary

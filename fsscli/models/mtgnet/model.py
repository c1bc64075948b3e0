"""MTGNet: three priors from CLIP guide HDMNet's decoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.config.settings import Recipe
from fsscli.models.base import Architecture, Inputs, Output
from fsscli.models.encoders.base import Features
from fsscli.models.encoders.dino import block_names
from fsscli.models.mtgnet import priors as equations
from fsscli.models.mtgnet.decoder import Decoder, distillation_loss
from fsscli.models.ops import coverage, foreground


def _decoder_features(recipe: Recipe) -> tuple[str, ...]:
    """Their names within the encoder that ``mtgnet.decoder_features`` names."""
    blocks = tuple(block_names(recipe.dino).values())
    return {"clip": ("mid",), "resnet": ("low", "mid"), "dino": blocks}[recipe.mtgnet.decoder_features]


class Mtgnet(Architecture):
    family = "mtgnet"

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        super().__init__(recipe, channels)
        self.settings = settings = recipe.mtgnet
        self.text_weighting = recipe.eval.text_weighting
        self.decoder_inputs = [f"{settings.decoder_features}.{name}" for name in _decoder_features(recipe)]
        width = sum(channels[name] for name in self.decoder_inputs)
        self.decoder = Decoder(width, settings.dropout, settings.feature_dropout)

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        needs, encoder = {"clip": ("dense", "attention")}, recipe.mtgnet.decoder_features
        return needs | {encoder: (*needs.get(encoder, ()), *_decoder_features(recipe))}

    @staticmethod
    def text_mode(recipe: Recipe) -> str:
        return recipe.mtgnet.text if recipe.mtgnet.mtpr or recipe.mtgnet.taff else "none"

    @staticmethod
    def can_rescore(key: str, value: Any) -> bool:
        return key == "mtgnet.tau" or (key == "mtgnet.text" and value != "none")

    @staticmethod
    def idle_settings(recipe: Recipe) -> set[str]:
        settings = recipe.mtgnet
        idle = {"mtgnet.mtpr", "mtgnet.taff"} if settings.text == "none" else set()
        if not settings.mtpr and not settings.taff:
            idle.add("mtgnet.text")
        if idle and not settings.fcwa:
            idle.add("mtgnet.tau")
        return idle if settings.taff and settings.text == "multi" else idle | {"mtgnet.anchors"}

    @staticmethod
    def prior_names() -> tuple[str, ...]:
        return "text-init", "glb", "acc", "visual-init", "visual"

    def input_parameters(self) -> list[nn.Parameter]:
        return [*self.decoder.reduce.parameters(), *self.decoder.merge.parameters()]

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._priors(inputs, coverage(inputs.support_masks, inputs.query["clip.dense"].shape[1:3]))

    def _priors(self, inputs: Inputs, shares: Tensor) -> dict[str, Tensor]:
        settings, text, tau = self.settings, inputs.text, self.settings.tau
        query, support = inputs.query["clip.dense"].flatten(1, 2), inputs.support["clip.dense"].flatten(2, 3)
        attention, support_attention = inputs.query["clip.attention"], inputs.support["clip.attention"]
        mask, maps = foreground(shares.flatten(2)), {}
        if text is not None:
            initial = equations.text_similarity(text, query)
            refined = equations.propagate(initial, attention, tau)
            # One support says too little about the descriptions, so the weighting grows from 0 with K.
            sharpness = 0 if self.training else self.text_weighting * (1 - 1 / mask.shape[1])
            real, weighted = text.ne(0).any(-1), refined
            if settings.taff or sharpness:
                anchors = equations.propagate(equations.text_similarity(text[:, None], support), support_attention, tau)
            if sharpness:
                weighted = (
                    refined * equations.description_weights(anchors, shares.flatten(2), real, sharpness)[..., None]
                )
            if settings.mtpr:
                maps = {"text-init": initial[:, 0], "descriptions": refined}
                maps["glb"], maps["acc"] = equations.aggregate(refined, weighted, real)
            if settings.taff:
                prototypes = equations.anchor_prototypes(anchors, support, mask)
                if settings.anchors == "mean":
                    prototypes = prototypes / real.sum(1)[:, None, None]
                query = equations.fuse_anchors(query, weighted, prototypes)
        visual = equations.visual_similarity(query, support, mask, support_attention if settings.fcwa else None)
        maps["visual-init"] = visual
        maps["visual"] = (
            equations.propagate(visual[:, None], attention, tau)[:, 0] if settings.fcwa else visual
        )  # Eq. 16
        return {name: values.unflatten(-1, shares.shape[2:]) for name, values in maps.items()}

    def _decoder_input(self, features: Features) -> Tensor:
        if self.settings.decoder_features == "clip":
            return features["clip.mid"]  # already normalised
        return torch.cat([F.layer_norm(features[name], features[name].shape[-1:]) for name in self.decoder_inputs], -1)

    def forward(self, inputs: Inputs) -> Output:
        """Eq. 17. A prior that is switched off is a map of zeros."""
        query, support = self._decoder_input(inputs.query), self._decoder_input(inputs.support)
        with torch.autocast(query.device.type, enabled=False):  # thresholds need the full precision
            shares = coverage(inputs.support_masks, inputs.query["clip.dense"].shape[1:3])
            maps = self._priors(inputs, shares)
            if shares.shape[2:] != query.shape[1:3]:
                shares = coverage(inputs.support_masks, query.shape[1:3])
        absent = torch.zeros_like(maps["visual"])
        priors = torch.stack([maps.get(name, absent) for name in ("glb", "acc", "visual")], 1)
        return self.decoder(query, support, shares, priors)

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """Eq. 18, plus HDMNet's distillation."""
        distillation = distillation_loss(output.auxiliary, target)
        return self.mask_loss(output.logits, target).mean() + self.settings.distillation * distillation

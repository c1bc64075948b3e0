"""fusion: cues from CLIP and DINOv2, refined in a few rounds and upsampled."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.config.settings import Recipe
from fsscli.models.base import Architecture, Inputs, Output
from fsscli.models.chance import Dropout, uniform
from fsscli.models.encoders.base import Features
from fsscli.models.encoders.dino import block_names
from fsscli.models.fusion import cues as evidence
from fsscli.models.fusion.describe import QUERY_ONLY, Compact, Moments, Whitening, describe
from fsscli.models.fusion.head import Presence, Round, Upsampler
from fsscli.models.ops import coverage

SCALING_EPISODES = 32
SHAPE_COMPONENTS, SHAPE_GAIN = 192, 10
# IoU pools pixels, so an episode's loss is weighted by its object's area to this power.
AREA_POWER, USUAL_AREA = 0.3, 0.12
LEAN = 0.5  # added to the logits: a class that the head never trained on is under-marked
PRIORS = {"acc": "acc", "margin": "margin-stretched", "words": "words-stretched", "visual": "discriminant-stretched"}


def _blocks(recipe: Recipe) -> tuple[str, str]:
    names = list(block_names(recipe.dino).values())
    return names[0], names[-1]


class Fusion(Architecture):
    prior_names = tuple(PRIORS)
    text_optional = reads_negatives = tells_presence = describes = True
    vocabulary = ("scenery", "objects")
    calibration_episodes = 192
    query_only = QUERY_ONLY
    centre: Tensor
    spread: Tensor

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        super().__init__(recipe, channels)
        self.settings = settings = recipe.fusion
        self.absent, self.scenery = recipe.train.absent, channels["scenery"]
        self.middle, self.last = (f"dino.{name}" for name in _blocks(recipe))
        self.words = Compact(channels["scenery"] + channels["objects"], channels["clip.dense"])
        self.whiten = Whitening(channels[self.last], settings.components, 0.25)
        self.whiten_shapes = Whitening(channels[self.middle], SHAPE_COMPONENTS, 0.35)
        count, width = sum(evidence.COUNTS[name] for name in set(settings.cues)), settings.width
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        self.embed = nn.Sequential(nn.Linear(count + 1, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.score = nn.Linear(width, 1)
        self.shapes = (
            nn.Sequential(Dropout(settings.dropout, True), nn.Linear(self.whiten_shapes.width, 2 * settings.shapes))
            if settings.shapes
            else None
        )
        self.rounds = nn.ModuleList(Round(width, settings.shapes) for _ in range(settings.rounds))
        self.upsampler = Upsampler(width + settings.shapes) if settings.upsample else None
        self.presence = Presence(count + 1)

    @staticmethod
    def features(recipe: Recipe) -> dict[str, tuple[str, ...]]:
        return {"clip": ("dense", "attention"), "dino": (*dict.fromkeys(_blocks(recipe)), "colour")}

    @staticmethod
    def text_mode(recipe: Recipe) -> str:
        return "multi" if "text" in recipe.fusion.cues else "none"

    def calibrate(self, batches: Iterator[Inputs], words: dict[str, Tensor]) -> None:
        self.words.set(torch.cat([words[group] for group in self.vocabulary]))
        moments, kept = {self.last: Moments(), self.middle: Moments()}, list[Inputs]()
        for inputs in batches:
            for name, gathered in moments.items():
                gathered.add(torch.cat([inputs.query[name], inputs.support[name][:, 0]])[:, :, ::2])
            kept += [inputs] * (len(kept) < SCALING_EPISODES)
        self.whiten.fit(moments[self.last])
        self.whiten_shapes.fit(moments[self.middle])
        scaling = Moments()
        for inputs in kept:
            support = self.describe({name: values[:, 0] for name, values in inputs.support.items()})
            support = {name: values[:, None] for name, values in support.items()}
            described = Inputs(self.describe(inputs.query), support, inputs.support_masks[:, :1], inputs.text)
            scaling.add(self._stacked(self._cues(described, described.text)))
        self.centre.copy_(scaling.mean)
        self.spread.copy_(scaling.covariance.diagonal().clamp_min(0.05**2).sqrt())

    def describe(self, features: Features) -> Features:
        tokens, shapes = self.whiten(features[self.last]), self.whiten_shapes(features[self.middle])
        return describe(features, tokens, shapes, self.words(), self.scenery)

    def _cues(self, inputs: Inputs, text: Tensor | None) -> evidence.Cues:
        """Those of the text come first, and are left out if there is none."""
        query, wanted, found = inputs.query, self.settings.cues, evidence.Cues()
        supports = evidence.Supports(
            inputs.support, coverage(inputs.support_masks, query["tokens"].shape[1:3]).flatten(2)
        )
        if "text" in wanted and text is not None:
            found |= evidence.text_cues(query, supports, text)
        if "words" in wanted:
            found |= evidence.word_cues(query, supports, self.scenery)
        if "prototype" in wanted:
            found |= evidence.prototype_cues(query, supports)
        if "matches" in wanted:
            found |= evidence.match_cues(query, supports)
        return found

    def _stacked(self, found: evidence.Cues) -> Tensor:
        """[B, N, cues], with zeros for those left out."""
        maps = torch.stack(torch.broadcast_tensors(*found.values()), -1)
        return F.pad(maps, (len(self.centre) - len(found), 0))

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        found, grid = self._cues(inputs, inputs.text), inputs.query["tokens"].shape[1:3]
        return {name: found[cue].unflatten(1, grid) for name, cue in PRIORS.items() if cue in found}

    def _unreliable(self, text: Tensor) -> Tensor:
        """Training also meets classes with no name, and with a name that says nothing about them."""
        chance, choice = uniform((len(text), 2), text.device).unbind(1)
        words = self.words()
        wrong = F.pad(words[(choice * len(words)).long()][:, None], (0, 0, 0, text.shape[1] - 1))
        text = torch.where((chance > 1 - self.settings.wrong_text)[:, None, None], wrong, text)
        return text * (chance >= self.settings.text_dropout)[:, None, None]

    def forward(self, inputs: Inputs) -> Output:
        query, text = inputs.query, inputs.text if "text" in self.settings.cues else None
        tokens = query["tokens"]
        with torch.no_grad(), torch.autocast(tokens.device.type, enabled=False):
            text = self._unreliable(text) if self.training and text is not None else text
            named = tokens.new_zeros(len(tokens)) if text is None else text.ne(0).flatten(1).any(1).float()
            cues = (self._stacked(self._cues(inputs, text)) - self.centre) / self.spread
            cues = F.pad(cues, (1, 0), value=1.0).unflatten(1, tokens.shape[1:3])  # the first says: there is text
            cues[..., : 1 + evidence.COUNTS["text"] * ("text" in self.settings.cues)] *= named[:, None, None, None]
        shapes = self.shapes(query["shapes"] * SHAPE_GAIN) if self.shapes else cues[..., :0]
        coarse, fine = shapes.tensor_split(2, -1)
        state = self.embed(cues)
        logits, stages = self.score(state) - 1, []
        for refine in self.rounds:
            state, logits = refine(state, logits, tokens.flatten(1, 2), query["affinity"], coarse)
            stages.append(logits[..., 0])
        if self.upsampler:
            stages.append(self.upsampler(torch.cat([state, fine], -1), logits, query["colour"]))
        *earlier, final = stages or [logits[..., 0]]
        return Output(final if self.training else final + LEAN, earlier, self.presence(cues, logits))

    def loss(self, output: Output, target: Tensor) -> Tensor:
        """The masks learn from queries that show the class, and the test for absence from all, as if half did."""
        assert output.presence is not None
        shown = (target == 1).flatten(1).any(1).float()
        target = target[:, 1::3, 1::3]  # about the size of the finest logits
        earlier = sum(self.mask_loss(logits, target) for logits in output.auxiliary) / max(len(output.auxiliary), 1)
        size = (((target == 1).float().mean((1, 2)) + 0.01) / USUAL_AREA) ** AREA_POWER
        losses = (self.mask_loss(output.logits, target) + earlier / 2) * size * shown
        if self.absent:
            weights = shown / (1 - self.absent) + (1 - shown) / self.absent
            losses = losses + F.binary_cross_entropy_with_logits(
                output.presence.float(), shown, weights / 4, reduction="none"
            )
        return losses.mean()

"""fusion: cues from DINOv2 and perhaps CLIP, refined in a few rounds and upsampled."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from fsscli.config.settings import Recipe
from fsscli.models.base import Architecture, Inputs, Output, Shown
from fsscli.models.chance import Dropout, uniform
from fsscli.models.encoders.base import Features
from fsscli.models.encoders.dino import block_names
from fsscli.models.fusion.analysis import (
    QUERY_ONLY,
    Compact,
    Moments,
    Whitening,
    analyse_cells,
    analyse_words,
    object_departures,
)
from fsscli.models.fusion.cues import (
    GROUPS,
    CueGroup,
    MaskedSupports,
    SharedMatching,
    masked,
    match_cues,
    name_margin,
    prototype_cues,
    text_cues,
    word_cues,
)
from fsscli.models.fusion.head import Presence, Round, Upsampler
from fsscli.models.ops import coverage

VOCABULARY = ("scenery", "objects")
CLASSES_AT_ONCE = 8
WHITENING_EPISODES, SCALING_EPISODES = {"overall": 192, "within-objects": 800}, 32
WHITENING_POWERS = {"overall": 0.25, "within-objects": 0.15}
DETAIL_COMPONENTS, DETAIL_GAIN = 192, 10
# IoU pools pixels, so an episode's loss is weighted by its object's area to this power.
AREA_POWER, USUAL_AREA = 0.3, 0.12
LEAN = 0.5  # added to the logits: a class that the head never trained on is under-marked
PRIORS = {  # each one's group and cue
    "acc": ("text", "acc"),
    "margin": ("text", "margin_stretched"),
    "words": ("words", "words_stretched"),
    "visual": ("prototype", "discriminant_stretched"),
}


def _blocks(recipe: Recipe) -> tuple[str, str]:
    names = list(block_names(recipe.dino).values())
    return names[0], names[-1]


class Fusion(Architecture):
    family = "fusion"
    centre: Tensor
    spread: Tensor

    def __init__(self, recipe: Recipe, channels: dict[str, int]) -> None:
        super().__init__(recipe, channels)
        self.settings = settings = recipe.fusion
        self.absent, self.scenery = recipe.train.absent, channels.get("scenery", 0)
        self.middle, self.last = (f"dino.{name}" for name in _blocks(recipe))
        self.has_clip = "clip" in settings.encoders
        if self.has_clip:
            self.words = Compact(sum(channels[group] for group in VOCABULARY), channels["clip.dense"])
        self.whiten = Whitening(channels[self.last], settings.components, WHITENING_POWERS[settings.whitening])
        # Recipes and checkpoints know the detail features, those of DINOv2's middle block, as "shapes".
        self.whiten_shapes = Whitening(channels[self.middle], DETAIL_COMPONENTS, 0.35)
        self.cue_widths = {name: len(group._fields) for name, group in GROUPS.items() if name in settings.cues}
        count, width = sum(self.cue_widths.values()), settings.width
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
        read = {"clip": ("dense", "attention"), "dino": (*dict.fromkeys(_blocks(recipe)), "colour")}
        return {name: features for name, features in read.items() if name in recipe.fusion.encoders}

    @staticmethod
    def text_mode(recipe: Recipe) -> str:
        return "multi" if "text" in recipe.fusion.cues else "none"

    @classmethod
    def needs_text(cls, recipe: Recipe) -> bool:
        return False

    @staticmethod
    def idle_settings(recipe: Recipe) -> set[str]:
        idle = set() if recipe.fusion.shapes else {"fusion.dropout"}
        return idle if "text" in recipe.fusion.cues else idle | {"fusion.text_dropout", "fusion.wrong_text"}

    @staticmethod
    def vocabulary(recipe: Recipe) -> tuple[str, ...]:
        return VOCABULARY if "clip" in recipe.fusion.encoders else ()

    def calibrate(self, episodes: Iterator[Inputs], words: dict[str, Tensor]) -> None:
        if self.has_clip:
            self.words.set(torch.cat([words[group] for group in VOCABULARY]))
        moments = {self.last: Moments(), self.middle: Moments()}
        kept = list(islice(episodes, SCALING_EPISODES))
        within = Moments() if self.settings.whitening == "within-objects" else None
        for inputs in islice(chain(kept, episodes), WHITENING_EPISODES[self.settings.whitening]):
            for name, gathered in moments.items():
                gathered.add(torch.cat([inputs.query[name], inputs.support[name][:, 0]])[:, :, ::2])
            if within:
                tokens = inputs.support[self.last][0, 0]
                shares = coverage(inputs.support_masks, tokens.shape[:2])[0, 0]
                within.add(object_departures(tokens.flatten(0, 1), shares.flatten()))
        self.whiten.fit(moments[self.last], within.covariance if within and within.count else None)
        self.whiten_shapes.fit(moments[self.middle])
        scaling = Moments()
        for inputs in kept:
            support = self._analyse({name: values[:, 0] for name, values in inputs.support.items()})
            support = {name: values[:, None] for name, values in support.items()}
            analysed = Inputs(self._analyse(inputs.query), support, inputs.support_masks[:, :1], inputs.text)
            scaling.add(self._stacked(self._cues(analysed, analysed.text)))
        self.centre.copy_(scaling.mean)
        self.spread.copy_(scaling.covariance.diagonal().clamp_min(0.05**2).sqrt())

    def analyser(self) -> Callable[[Features], Features]:
        return self._analyse

    def _analyse(self, features: Features) -> Features:
        tokens, detail = self.whiten(features[self.last]), self.whiten_shapes(features[self.middle])
        found = analyse_cells(tokens, detail) | {"colour": features["dino.colour"]}
        if self.has_clip:
            found |= analyse_words(features, found["affinity"], tokens.shape[1:3], self.words(), self.scenery)
        return found

    def as_support(self, image: Features) -> Features:
        return {name: values for name, values in image.items() if name not in QUERY_ONLY}

    def learns_from(self, mask: NDArray[np.bool_]) -> bool:
        return True  # an empty mask shows background

    def named_area(self, query: Features, text: Tensor) -> Tensor:
        return name_margin(query, text, self.words()).unflatten(1, query["tokens"].shape[1:3])

    def tests_absence(self) -> bool:
        return self.absent > 0

    def _readers(self, supports: MaskedSupports, text: Tensor | None) -> dict[str, Callable[[Features], CueGroup]]:
        """By group, all but the matches. That of the text is left out if there is none."""
        readers: dict[str, Callable[[Features], CueGroup]] = {}
        if "text" in self.cue_widths and text is not None:
            readers["text"] = text_cues(supports, text)
        if "words" in self.cue_widths:
            readers["words"] = word_cues(supports, self.scenery)
        if "prototype" in self.cue_widths:
            readers["prototype"] = prototype_cues(supports)
        return readers

    def _cues(self, inputs: Inputs, text: Tensor | None) -> dict[str, CueGroup]:
        supports = masked(inputs.support, inputs.support_masks, inputs.support_unknown)
        found = {name: read(inputs.query) for name, read in self._readers(supports, text).items()}
        if "matches" in self.cue_widths:
            found["matches"] = match_cues(inputs.query, supports)
        return found

    def _stacked(self, found: dict[str, CueGroup]) -> Tensor:
        """[B, N, cues], with zeros for a group that is left out."""
        zero = self.centre.new_zeros(())
        maps = [cue for name, width in self.cue_widths.items() for cue in found.get(name, [zero] * width)]
        return torch.stack(torch.broadcast_tensors(*maps), -1)

    def _head_input(self, found: dict[str, CueGroup], text: Tensor | None) -> Tensor:
        """[B, N, 1 + cues]: whether the class has text, then the standardised cues. Without text, its cues are 0."""
        cues = (self._stacked(found) - self.centre) / self.spread
        groups = dict(zip(self.cue_widths, cues.split(list(self.cue_widths.values()), -1), strict=True))
        named = cues.new_zeros(len(cues)) if text is None else text.ne(0).flatten(1).any(1).float()
        named = named[:, None, None].expand(-1, cues.shape[1], 1)
        if "text" in groups:
            groups["text"] = groups["text"] * named
        return torch.cat([named, *groups.values()], -1)

    @staticmethod
    def prior_names() -> tuple[str, ...]:
        return tuple(PRIORS)

    def priors(self, inputs: Inputs) -> dict[str, Tensor]:
        found, grid = self._cues(inputs, inputs.text), inputs.query["tokens"].shape[1:3]
        return {
            name: getattr(found[group], cue).unflatten(1, grid)
            for name, (group, cue) in PRIORS.items()
            if group in found
        }

    def _unreliable(self, text: Tensor) -> Tensor:
        """Training also meets classes with no name, and with a name that says nothing about them."""
        chance, choice = uniform((len(text), 2), text.device).unbind(1)
        words = self.words()
        wrong = F.pad(words[(choice * len(words)).long()][:, None], (0, 0, 0, text.shape[1] - 1))
        text = torch.where((chance > 1 - self.settings.wrong_text)[:, None, None], wrong, text)
        return text * (chance >= self.settings.text_dropout)[:, None, None]

    def forward(self, inputs: Inputs) -> Output:
        text = inputs.text if "text" in self.settings.cues else None
        with torch.no_grad(), torch.autocast(inputs.support_masks.device.type, enabled=False):
            text = self._unreliable(text) if self.training and text is not None else text
            cues = self._head_input(self._cues(inputs, text), text)
        return self._head(inputs.query, cues)

    def for_many_classes(self, classes: Sequence[Shown]) -> Callable[[Features], Output]:
        matching, readers = SharedMatching(), []
        texts = [None if own.text is None or "text" not in self.cue_widths else own.text[None] for own in classes]
        for own, text in zip(classes, texts, strict=True):
            stacked = {name: torch.stack([image[name] for image in own.supports])[None] for name in own.supports[0]}
            supports = masked(stacked, own.masks[None], own.unknown[None])
            readers.append(self._readers(supports, text))
            matching.add(own.supports, supports)

        def output(query: Features) -> Output:
            found = [{name: read(query) for name, read in own.items()} for own in readers]
            if "matches" in self.cue_widths:
                found = [own | {"matches": cues} for own, cues in zip(found, matching.of(query), strict=True)]
            cues = torch.cat([self._head_input(own, text) for own, text in zip(found, texts, strict=True)])
            parts = [self._head(query, part) for part in cues.split(CLASSES_AT_ONCE)]
            presence = torch.cat([part.presence for part in parts if part.presence is not None])
            return Output(torch.cat([part.logits for part in parts]), presence=presence)

        return output

    def _head(self, query: Features, cues: Tensor) -> Output:
        """There is a query for each row of the cues, or one for all."""
        tokens = query["tokens"]
        cues = cues.unflatten(1, tokens.shape[1:3])
        detail = self.shapes(query["detail"] * DETAIL_GAIN) if self.shapes else cues[..., :0]
        coarse, fine = detail.expand(len(cues), -1, -1, -1).tensor_split(2, -1)
        state = self.embed(cues)
        logits, stages = self.score(state) - 1, []
        for refine in self.rounds:
            state, logits = refine(state, logits, tokens.flatten(1, 2), query["affinity"], coarse)
            stages.append(logits[..., 0])
        if self.upsampler:
            colour = query["colour"].expand(len(cues), -1, -1, -1)
            stages.append(self.upsampler(torch.cat([state, fine], -1), logits, colour))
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

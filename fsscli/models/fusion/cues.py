"""Class-agnostic evidence for each query cell: maps [B, N], or [B, 1] for what holds for the whole episode.

A stretched (min-max) map says where the class would be, and an absolute one whether it is there.
The head reads the groups, and each group's fields, in the order in which they stand here. Checkpoints rest on it.
A function that takes the supports does their part of the work, and returns one that does a query's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.encoders.base import Features
from fsscli.models.fusion.analysis import MARGIN_SHARPNESS, WORD_SHARPNESS, on_grid
from fsscli.models.mtgnet import priors
from fsscli.models.ops import coverage, foreground, masked_mean, min_max, solve_positive

TAU = 0.73
RIDGE = 4.0
MATCH_SHARPNESS = 15
SYNONYM_COSINE = 0.85


class TextCues(NamedTuple):
    scenery: Tensor
    margin: Tensor
    scenery_stretched: Tensor
    margin_stretched: Tensor
    glb: Tensor
    acc: Tensor
    acc_spread: Tensor
    text_stretched: Tensor
    text_fit: Tensor


class WordCues(NamedTuple):
    overlap: Tensor
    overlap_stretched: Tensor
    words: Tensor
    words_stretched: Tensor
    thing: Tensor
    support_thing: Tensor


class PrototypeCues(NamedTuple):
    prototype: Tensor
    discriminant: Tensor
    prototype_stretched: Tensor
    discriminant_stretched: Tensor
    background: Tensor
    support_area: Tensor


class MatchCues(NamedTuple):
    match: Tensor
    match_stretched: Tensor
    best_match: Tensor
    background_match: Tensor
    transfer: Tensor


CueGroup = TextCues | WordCues | PrototypeCues | MatchCues
# By the names that ``fusion.cues`` lists.
GROUPS: dict[str, type[CueGroup]] = {
    "text": TextCues,
    "words": WordCues,
    "prototype": PrototypeCues,
    "matches": MatchCues,
}


@dataclass(frozen=True)
class MaskedSupports:
    """A support with an empty mask counts only as background."""

    features: Features  # [B, K, ...]
    shares: Tensor  # [B, K, N]: of each cell, the object's
    unknown: Tensor | float = 0.0  # the same, of what is neither object nor background

    @property  # torch.compile cannot trace a cached one
    def shown(self) -> Tensor:
        return _shown(self.shares)

    @property
    def known(self) -> Tensor:
        return torch.ones_like(self.shares) - self.unknown

    def inside(self, values: Tensor) -> Tensor:
        """The mean of [B, K, N, C] over the object, each shot counting alike: [B, C]."""
        return masked_mean(masked_mean(values, self.shares), self.shown)

    def outside(self, values: Tensor) -> Tensor:
        return masked_mean(values, (1 - self.shares - self.unknown).clamp_min(0)).mean(1)


def masked(features: Features, masks: Tensor, unknown: Tensor | None) -> MaskedSupports:
    """From masks of pixels [B, K, S, S]."""
    grid = features["tokens"].shape[2:4]
    doubted = 0.0 if unknown is None else coverage(unknown, grid).flatten(2)
    return MaskedSupports(features, coverage(masks, grid).flatten(2), doubted)


def _shown(shares: Tensor) -> Tensor:
    """[B, K]: 1 for the supports that show the object."""
    return (shares.amax(-1) > 0).float()


def _dot(tokens: Tensor, vectors: Tensor) -> Tensor:
    """[B, N, C] with [B, C]."""
    return (vectors[:, None] @ tokens.mT)[:, 0]


def text_cues(supports: MaskedSupports, text: Tensor) -> Callable[[Features], TextCues]:
    """MTGNet's text priors, and the descriptions against the vocabulary. With no description, they are noise."""
    real = text.ne(0).any(-1)
    real = real | ~real.any(1, keepdim=True)
    log_shares = (real / real.sum(1, keepdim=True)).log()

    def score(cosines: Tensor) -> Tensor:
        """Of [B, n, cells]: a soft maximum that is blind to the number of descriptions."""
        return (cosines * MARGIN_SHARPNESS + log_shares[..., None]).logsumexp(1)

    # Whether the words fit the supports tells how far to trust them.
    shown = score(text @ supports.features["pooled"].flatten(1, 2).mT).view(supports.shares.shape)
    text_fit = supports.inside((shown - supports.features["rivals"][:, :, 1])[..., None])

    def of(query: Features) -> TextCues:
        dense = query["clip.dense"]
        refined = priors.propagate(priors.text_similarity(text, dense.flatten(1, 2)), query["clip.attention"], TAU)
        coarse = torch.stack(priors.aggregate(refined, refined, real), -1).unflatten(1, dense.shape[1:3])
        glb, acc = on_grid(coarse, query["tokens"].shape[1:3]).unbind(-1)
        cosines = text @ query["pooled"].mT
        margins = score(cosines)[:, None] - query["rivals"]
        return TextCues(
            scenery=margins[:, 0],
            margin=margins[:, 1],
            scenery_stretched=min_max(margins[:, 0]),
            margin_stretched=min_max(margins[:, 1]),
            glb=glb,
            acc=acc,
            acc_spread=min_max(_dot(query["affinity"], acc)),
            text_stretched=min_max(cosines.sum(1)),
            text_fit=text_fit,
        )

    return of


def name_margin(query: Features, text: Tensor, vocabulary: Tensor) -> Tensor:
    """[B, N]: the descriptions against those words of the vocabulary that mean something else."""
    meaning = F.normalize(text.sum(1), dim=-1)
    synonyms = meaning @ F.normalize(vocabulary, dim=-1).T > SYNONYM_COSINE
    rivals = (query["pooled"] @ vocabulary.T).masked_fill(synonyms[:, None], -1)
    return (_dot(query["pooled"], meaning) - rivals.amax(-1)) * WORD_SHARPNESS


def word_cues(supports: MaskedSupports, scenery: int) -> Callable[[Features], WordCues]:
    """The words that CLIP finds on the supports' objects stand in for a name."""
    theirs = supports.features["words"]
    inside, outside, overall = supports.inside(theirs), supports.outside(theirs), theirs.mean((1, 2))

    def of(query: Features) -> WordCues:
        words = query["words"]
        overlap = _dot(words.sqrt(), inside.sqrt())
        return WordCues(
            overlap=overlap,
            overlap_stretched=min_max(overlap),
            words=_dot(words, inside / (inside + outside + 0.005)),
            words_stretched=min_max(_dot(words, (inside / (inside + overall + 0.003)).square())),
            thing=words[..., scenery:].sum(-1),
            support_thing=inside[:, scenery:].sum(-1, keepdim=True),
        )

    return of


def prototype_cues(supports: MaskedSupports) -> Callable[[Features], PrototypeCues]:
    """Cosines with the mean object and background, and a linear discriminant that scores the mean object 1."""
    theirs = supports.features["tokens"].flatten(2, 3)
    prototype = masked_mean(F.normalize(masked_mean(theirs, supports.shares), dim=-1), supports.shown)
    width = theirs.shape[-1]
    moment = supports.features["moment"].mean(1) + RIDGE / width * torch.eye(width, device=theirs.device)
    direction = solve_positive(moment, prototype[..., None])[..., 0]
    direction = direction / (direction * prototype).sum(-1, keepdim=True).clamp_min(1e-6)
    vectors = torch.stack([F.normalize(prototype, dim=-1), direction, F.normalize(supports.outside(theirs), dim=-1)], 1)
    area = masked_mean(supports.shares.mean(-1, keepdim=True), supports.shown)

    def of(query: Features) -> PrototypeCues:
        cosines, scores, background = (vectors @ query["tokens"].flatten(1, 2).mT).unbind(1)
        return PrototypeCues(
            prototype=cosines,
            discriminant=scores,
            prototype_stretched=min_max(cosines),
            discriminant_stretched=min_max(scores),
            background=background,
            support_area=area.clamp_min(1e-4).log(),
        )

    return of


def kinship(theirs: Tensor, tokens: Tensor) -> Tensor:
    """Of each cell of one support with each of the query's, both [B, h, w, C]: [B, N, N]. No class affects it."""
    return (MATCH_SHARPNESS * theirs.flatten(1, 2) @ tokens.flatten(1, 2).mT).exp_()


def shot_matches(kin: Tensor, shares: Tensor, known: Tensor) -> Tensor:
    """[B, 4, N]: the best ``kinship`` with one support's object and background, its sum on the object, and in all."""
    sides = foreground(shares), shares + (1 - known) <= 0.1
    best = torch.stack([(kin * side[..., None].float()).amax(1) for side in sides], 1)
    return torch.cat([best, torch.stack([shares, known], 1) @ kin], 1)


def gathered_matches(shots: Sequence[Tensor], shares: Tensor) -> MatchCues:
    """From each support's ``shot_matches``."""
    inside, outside, votes, voters = torch.stack(list(shots), 1).unbind(2)
    best, background = (kin.clamp_min(1e-12).log() / MATCH_SHARPNESS for kin in (inside, outside))
    match = masked_mean(best, _shown(shares))
    return MatchCues(
        match=match,
        match_stretched=min_max(match),
        best_match=best.amax(1).clamp_min(-0.5),
        background_match=background.amax(1).clamp_min(-0.5),
        transfer=votes.sum(1) / voters.sum(1),
    )


def match_cues(query: Features, supports: MaskedSupports) -> MatchCues:
    """Cell against cell: the best cosines with object and background, and the labels of the nearest cells."""
    shots = [  # one at a time, so that memory does not grow with K
        shot_matches(kinship(theirs, query["tokens"]), supports.shares[:, shot], supports.known[:, shot])
        for shot, theirs in enumerate(supports.features["tokens"].unbind(1))
    ]
    return gathered_matches(shots, supports.shares)


class SharedMatching:
    """``match_cues`` for many classes and one query. An image that serves several classes is compared once."""

    def __init__(self) -> None:
        self._classes: list[tuple[Tensor, Tensor]] = []  # each one's shares and known shares
        self._images: dict[int, tuple[Tensor, list[tuple[int, int]]]] = {}  # its tokens, and its classes and shots

    def add(self, images: Sequence[Features], supports: MaskedSupports) -> None:
        """One class. ``images`` are its supports before they were stacked."""
        for shot, image in enumerate(images):
            _, uses = self._images.setdefault(id(image["tokens"]), (image["tokens"], []))
            uses.append((len(self._classes), shot))
        self._classes.append((supports.shares, supports.known))

    def of(self, query: Features) -> list[MatchCues]:
        found = {}
        for theirs, uses in self._images.values():
            kin = kinship(theirs[None], query["tokens"])
            for number, shot in uses:
                shares, known = self._classes[number]
                found[number, shot] = shot_matches(kin, shares[:, shot], known[:, shot])
        return [
            gathered_matches([found[number, shot] for shot in range(shares.shape[1])], shares)
            for number, (shares, _) in enumerate(self._classes)
        ]

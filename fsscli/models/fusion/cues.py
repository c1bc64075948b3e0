"""Class-agnostic evidence for each query cell: maps [B, N], or [B, 1] for what holds for the whole episode.

A stretched (min-max) map says where the class would be, and an absolute one whether it is there.
The head reads the groups, and each group's fields, in the order in which they stand here. Checkpoints rest on it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.encoders.base import Features
from fsscli.models.fusion.analysis import MARGIN_SHARPNESS, WORD_SHARPNESS, on_grid
from fsscli.models.mtgnet import priors
from fsscli.models.ops import foreground, masked_mean, min_max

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

    @cached_property
    def shown(self) -> Tensor:
        return (self.shares.amax(-1) > 0).float()

    def inside(self, values: Tensor) -> Tensor:
        """The mean of [B, K, N, C] over the object, each shot counting alike: [B, C]."""
        return masked_mean(masked_mean(values, self.shares), self.shown)

    def outside(self, values: Tensor) -> Tensor:
        return masked_mean(values, (1 - self.shares - self.unknown).clamp_min(0)).mean(1)


def _dot(tokens: Tensor, vectors: Tensor) -> Tensor:
    """[B, N, C] with [B, C]."""
    return (vectors[:, None] @ tokens.mT)[:, 0]


def text_cues(query: Features, supports: MaskedSupports, text: Tensor) -> TextCues:
    """MTGNet's text priors, and the descriptions against the vocabulary. With no description, they are noise."""
    real = text.ne(0).any(-1)
    real = real | ~real.any(1, keepdim=True)
    log_shares = (real / real.sum(1, keepdim=True)).log()

    def score(cosines: Tensor) -> Tensor:
        """Of [B, n, cells]: a soft maximum that is blind to the number of descriptions."""
        return (cosines * MARGIN_SHARPNESS + log_shares[..., None]).logsumexp(1)

    dense = query["clip.dense"]
    refined = priors.propagate(priors.text_similarity(text, dense.flatten(1, 2)), query["clip.attention"], TAU)
    coarse = torch.stack(priors.aggregate(refined, refined, real), -1).unflatten(1, dense.shape[1:3])
    glb, acc = on_grid(coarse, query["tokens"].shape[1:3]).unbind(-1)
    cosines = text @ query["pooled"].mT
    margins = score(cosines)[:, None] - query["rivals"]
    # Whether the words fit the supports tells how far to trust them.
    shown = score(text @ supports.features["pooled"].flatten(1, 2).mT).view(supports.shares.shape)
    return TextCues(
        scenery=margins[:, 0],
        margin=margins[:, 1],
        scenery_stretched=min_max(margins[:, 0]),
        margin_stretched=min_max(margins[:, 1]),
        glb=glb,
        acc=acc,
        acc_spread=min_max(_dot(query["affinity"], acc)),
        text_stretched=min_max(cosines.sum(1)),
        text_fit=supports.inside((shown - supports.features["rivals"][:, :, 1])[..., None]),
    )


def name_margin(query: Features, text: Tensor, vocabulary: Tensor) -> Tensor:
    """[B, N]: the descriptions against those words of the vocabulary that mean something else."""
    meaning = F.normalize(text.sum(1), dim=-1)
    synonyms = meaning @ F.normalize(vocabulary, dim=-1).T > SYNONYM_COSINE
    rivals = (query["pooled"] @ vocabulary.T).masked_fill(synonyms[:, None], -1)
    return (_dot(query["pooled"], meaning) - rivals.amax(-1)) * WORD_SHARPNESS


def word_cues(query: Features, supports: MaskedSupports, scenery: int) -> WordCues:
    """The words that CLIP finds on the supports' objects stand in for a name."""
    words, theirs = query["words"], supports.features["words"]
    inside, outside, overall = supports.inside(theirs), supports.outside(theirs), theirs.mean((1, 2))
    overlap = _dot(words.sqrt(), inside.sqrt())
    return WordCues(
        overlap=overlap,
        overlap_stretched=min_max(overlap),
        words=_dot(words, inside / (inside + outside + 0.005)),
        words_stretched=min_max(_dot(words, (inside / (inside + overall + 0.003)).square())),
        thing=words[..., scenery:].sum(-1),
        support_thing=inside[:, scenery:].sum(-1, keepdim=True),
    )


def prototype_cues(query: Features, supports: MaskedSupports) -> PrototypeCues:
    """Cosines with the mean object and background, and a linear discriminant that scores the mean object 1."""
    tokens, theirs = query["tokens"].flatten(1, 2), supports.features["tokens"].flatten(2, 3)
    prototype = masked_mean(F.normalize(masked_mean(theirs, supports.shares), dim=-1), supports.shown)
    width = tokens.shape[-1]
    moment = supports.features["moment"].mean(1) + RIDGE / width * torch.eye(width, device=tokens.device)
    direction = torch.linalg.solve_ex(moment, prototype)[0]
    direction = direction / (direction * prototype).sum(-1, keepdim=True).clamp_min(1e-6)
    area = masked_mean(supports.shares.mean(-1, keepdim=True), supports.shown)
    cosines, scores = _dot(tokens, F.normalize(prototype, dim=-1)), _dot(tokens, direction)
    return PrototypeCues(
        prototype=cosines,
        discriminant=scores,
        prototype_stretched=min_max(cosines),
        discriminant_stretched=min_max(scores),
        background=_dot(tokens, F.normalize(supports.outside(theirs), dim=-1)),
        support_area=area.clamp_min(1e-4).log(),
    )


def match_cues(query: Features, supports: MaskedSupports) -> MatchCues:
    """Cell against cell: the best cosines with object and background, and the labels of the nearest cells."""
    tokens, inside, outside, votes = query["tokens"].flatten(1, 2), [], [], []
    known = torch.ones_like(supports.shares) - supports.unknown
    for shot, theirs in enumerate(supports.features["tokens"].unbind(1)):
        shares, counted = supports.shares[:, shot], known[:, shot]
        cosines = theirs.flatten(1, 2) @ tokens.mT  # one shot at a time, so that memory does not grow with K
        inside.append((cosines - 2.0 * ~foreground(shares)[..., None]).amax(1))
        outside.append((cosines - 2.0 * (shares + (1 - counted) > 0.1)[..., None]).amax(1))
        votes.append(torch.stack([shares, counted], 1) @ cosines.mul_(MATCH_SHARPNESS).exp_())
    best, total = torch.stack(inside, 1), torch.stack(votes).sum(0)
    match = masked_mean(best, supports.shown)
    return MatchCues(
        match=match,
        match_stretched=min_max(match),
        best_match=best.amax(1).clamp_min(-0.5),
        background_match=torch.stack(outside).amax(0).clamp_min(-0.5),
        transfer=total[:, 0] / total[:, 1],
    )

"""What a user means by a click, a box or a scribble: each option is weighed, and they vote on every cell."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from fsscli.segmenter.drafting.alike import foretold, with_alike, without_alike
from fsscli.segmenter.drafting.fields import (
    SURE,
    Field,
    Mask,
    bounds,
    depths,
    overlap,
    pieces,
    signed_distance,
    stability,
    touching,
)
from fsscli.segmenter.drafting.options import Cue, Evidence, Option, Options, confirmed

# What each trait adds to an option's log-odds. See Judge for their meanings, and scripts/fit_judge.py.
WEIGHTS = {
    "central": 5.0,
    "were central": 1.0,
    "contradicts": -2.0,
    "against": -1.0,
    "pieces": -0.8,
    "size": 1.5,
    "agrees": 6.0,
    "plausible": 0.8,
    "quality": 2.0,
    "stability": 2.0,
}
HEAD_STARTS = {
    ("refined", "object"): 1.5,
    ("afresh", "object"): 1.0,
    ("disc", "local"): -1.0,
    ("shifted", "object"): -0.7,
}
USUAL_QUALITY, USUAL_STABILITY = 0.75, 0.85
CROSS = ndimage.generate_binary_structure(2, 1)
LARGE = 5  # a piece's greatest depth, as ``depths`` gives it
SPECK = 4  # cells
RECALLED = 4  # earlier hints whose places still count as evidence


class Judge:
    """Describes options for the last of ``cues``."""

    def __init__(self, cues: list[Cue], predicted: Field | None) -> None:
        self.cue, self.earlier = cues[-1], [cue for cue in cues[:-1] if cue.kind != "box"]
        self.predicted = None if predicted is None else predicted[::2, ::2].copy()
        self.chances = None if predicted is None else special.expit(self.predicted)
        self.before = self.cue.before[::2, ::2].copy()
        self.seen = np.any([cue.depths > 0 for cue in [*self.earlier[-RECALLED:], self.cue]], axis=0)
        self.seen[self.cue.depth_cells] = True  # so that it is never empty
        rows, columns = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in self.before.shape)
        self.border = np.minimum.outer(rows, columns).astype(np.float32) + 0.5

    def centrality(self, cue: Cue, depth: Field) -> float:
        """Users point at the middle of the worst fault. If an option is right, how nearly did this hint do so? 0..1."""
        wrong = np.maximum(np.minimum(depth, -cue.depths), np.minimum(-depth, cue.depths))
        wrong = np.minimum(wrong, self.border)
        return float((wrong[cue.depth_cells].max(initial=0) + 0.75) / (wrong.max(initial=0) + 0.75))

    def traits(self, option: Option) -> dict[str, float]:
        whole = option.logits > 0
        mask = whole[::2, ::2].copy()
        window = bounds(mask | self.seen, margin=1)  # no fault lies outside it
        depth = np.full(mask.shape, -np.inf, np.float32)
        depth[window] = signed_distance(mask[window])
        changed, area = mask != self.before, np.count_nonzero(mask)
        sizes = np.bincount(pieces(mask[window])[0].ravel())[1:]
        found = {
            "central": self.centrality(self.cue, depth),
            "were central": sum(self.centrality(cue, depth) for cue in self.earlier[-RECALLED:]),
            "contradicts": sum((whole[cue.cells] != cue.inside).mean() for cue in [*self.earlier, self.cue]),
            "against": np.count_nonzero(changed & (mask != self.cue.inside)) / max(1, int((mask | self.before).sum())),
            "pieces": math.log(max(1, (sizes > 0.05 * sizes.max(initial=0)).sum())),
        }
        if not self.before.any():  # a first click means a whole object sooner than its part
            found["size"] = math.log(min(area / mask.size, 0.5) + 1e-4)
        if option.quality:
            found |= {"quality": option.quality - USUAL_QUALITY, "stability": option.stability - USUAL_STABILITY}
        if self.predicted is not None and self.chances is not None:
            both = self.chances[mask].sum()
            found["agrees"] = both / (self.chances.sum() + area - both + 1e-6)
            support = np.where(mask, self.predicted, -self.predicted)[changed]
            found["plausible"] = float(support.sum()) / max(1, support.size)
        return found

    def odds(self, option: Option) -> float:
        head_start = HEAD_STARTS.get((option.source, option.reach), 0)
        return head_start + sum(WEIGHTS[name] * value for name, value in self.traits(option).items())


def vote(options: list[Option], odds: list[float]) -> Field:
    shares = special.softmax(odds)
    kept = np.flatnonzero(shares > 0.05 * shares.max())
    votes = np.zeros_like(options[0].logits)
    for place in kept:
        votes += float(shares[place] / shares[kept].sum()) * np.tanh(options[place].logits)
    return np.arctanh(votes.clip(-0.9999999, 0.9999999))


def _tidied(cue: Cue, logits: Field) -> Field:
    """Without the specks that a close vote leaves, nor the rim of a piece that was taken away."""
    numbers = pieces((logits > 0) != cue.before)[0]
    specks = (np.bincount(numbers.ravel()) < SPECK).take(numbers) & (numbers > 0) & ~cue.marked
    logits = np.where(specks, -logits, logits)
    if cue.inside:
        return logits
    mask, hit = logits > 0, touching(cue.before, cue.marked)
    rim = hit & mask & ~touching(mask, ndimage.minimum_filter(mask, 3))
    return np.where(rim, -logits, logits) if (hit & mask).sum() < 0.4 * hit.sum() else logits


def _pointed(evidence: Evidence, cues: list[Cue], logits: Field) -> Field:
    cue, judge = cues[-1], Judge(cues, evidence.predicted)
    if not cue.inside and not cue.before.any():
        return logits
    options = [o for o in Options(evidence, cues, logits) if ((o.logits[cue.cells] > 0) == cue.inside).any()]
    return _tidied(cue, vote(options, [judge.odds(option) for option in options])) if options else logits


def _loosened(cues: list[Cue], logits: Field) -> Field:
    """Two clicks in a row just outside a large piece say that all its outline is too tight. It moves out a cell."""
    if len(cues) < 2 or not all(cue.kind == "click" and cue.inside for cue in cues[-2:]):
        return logits
    piece = touching(logits > 0, cues[-1].marked)
    if not piece.any():
        return logits
    piece[bounds(piece)] = ndimage.binary_fill_holes(piece[bounds(piece)])
    thickness = depths(piece).max()
    gaps = [-cue.depths[cue.depth_cells][0] for cue in cues[-2:]]
    if thickness < LARGE or max(gaps) > thickness / 2:
        return logits
    rim = ndimage.maximum_filter(piece, 5) & ~ndimage.minimum_filter(piece, 3)
    return np.where(rim, ndimage.grey_dilation(logits, footprint=CROSS), logits)


def _boxed(evidence: Evidence, cue: Cue, logits: Field) -> Field:
    if not cue.inside:
        return np.where(cue.marked, -SURE, logits)
    masks, qualities = evidence.model.masks(evidence.embedding, cue.points, None, logits.shape)
    fits = [quality + stability(mask) for mask, quality in zip(masks, qualities, strict=True)]
    found = np.where(cue.marked, masks[np.argmax(fits)].clip(-SURE, SURE), -SURE)
    if not (found > 0).any():
        found[cue.marked] = SURE
    met = touching(cue.before, found > 0)
    if overlap(met, found > 0) > 0.5:  # the same object, outlined again
        logits = np.where(met, -SURE, logits)
    return np.maximum(logits, found)


def _refused(cues: list[Cue], mask: Mask) -> Mask:
    """What the user's hints have taken away."""
    afters = [*(cue.before for cue in cues[1:]), mask]
    taken = [cue.marked | (cue.before & ~after) for cue, after in zip(cues, afters, strict=True) if not cue.inside]
    return np.any([np.zeros_like(mask), *taken], axis=0) & ~mask


def _spread(evidence: Evidence, cues: list[Cue], logits: Field) -> Field:
    """Like objects follow a scribble, or the second of two hints on like objects. One click means one object."""
    cue, mask, looks = cues[-1], logits > 0, evidence.looks
    refused = _refused(cues, mask)
    if cue.inside and evidence.may_add:
        new = touching(mask, cue.marked) & ~touching(mask, cue.before)
        if new.any() and (cue.kind == "stroke" or foretold(looks, mask & ~new, new, refused)):
            return with_alike(looks, logits, refused | evidence.others, evidence.may_drop)
    elif not cue.inside and evidence.may_drop:
        gone = refused & ~touching(refused | mask, mask)
        hits = sum(bool((other.marked & gone).any()) for other in cues if not other.inside)
        if (gone & cue.marked).any() and (cue.kind == "stroke" or hits > 1):
            return without_alike(looks, logits, confirmed(cues, mask.shape), gone)
    return logits


def _obeying(cues: list[Cue], logits: Field) -> Field:
    """Every click and scribble holds, the later over the earlier."""
    logits = logits.copy()
    for cue in cues:
        if cue.kind == "box":
            continue
        rows, columns = cue.cells
        exact = ndimage.map_coordinates(logits, (cue.places[:, ::-1] * logits.shape - 0.5).T, order=1, mode="nearest")
        sign = 1 if cue.inside else -1
        missed = np.minimum(sign * exact, sign * logits[rows, columns]) < 0.1
        if missed.any():
            wrong = np.zeros_like(cue.before)
            wrong[rows[missed], columns[missed]] = True
            logits[ndimage.maximum_filter(wrong, 3)] = sign * SURE
    return logits


def _standing(earlier: list[Cue], cue: Cue) -> Iterator[Cue]:
    """The earlier hints, less their places that this hint, a brush or another class has overruled."""
    near = ndimage.maximum_filter(cue.marked, 5) & (cue.kind != "box" or not cue.inside)
    for other in earlier:
        holds = cue.before[other.cells] == other.inside
        if other.inside != cue.inside:
            holds &= ~near[other.cells]
        if other.kind == "box" or holds.all():
            yield other
        elif holds.any():
            yield replace(other, places=other.places[holds])


def guess(evidence: Evidence, cues: list[Cue], logits: Field) -> Field:
    """A class's logits after the last of ``cues``."""
    cue = cues[-1]
    cues = [*_standing(cues[:-1], cue), cue]
    found = _boxed(evidence, cue, logits) if cue.kind == "box" else _loosened(cues, _pointed(evidence, cues, logits))
    if not evidence.may_drop:
        mask = found > 0
        found = np.where(touching(mask | cue.before, cue.marked) | (mask == cue.before), found, logits)
    logits = np.where(evidence.settled, -SURE, _spread(evidence, cues, found))
    return _obeying(cues, logits.astype(np.float32))

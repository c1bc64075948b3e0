"""Fitting to the examples. Each stage learns from what the stage before says of examples that it has not seen."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.models.fitted import blend
from fsscli.models.fitted.cells import fit_basis, own_tokens, sample_tokens
from fsscli.models.fitted.detail import pixel_features
from fsscli.models.fitted.maps import resized, resized_labels
from fsscli.models.fitted.ridge import fit_ridge
from fsscli.progress import Reporter
from fsscli.segmenter.encoders import Encoders
from fsscli.segmenter.examples import Remembered
from fsscli.segmenter.fit import Fit, Lens, detail_pixels
from fsscli.segmenter.photos import Photo
from fsscli.segmenter.study import Studied
from fsscli.segmenter.tiles import level_to_try, tiled_tokens
from fsscli.store.codec import unpack
from fsscli.training.detail import Sample, steps_for, train_detail

MOST_FITTED, MOST_TESTED = 64, 20  # images that the ridge learns from, and those of them that are left out in turn
PATCHES = 4  # along a side of an image whose parts are left out, for want of other images


def spread_over_classes(examples: Sequence[Studied], most: int) -> list[Studied]:
    """Up to ``most`` of them, in their order. Each pick serves the class that has the fewest so far."""
    counts, waiting = Counter[int](), list(examples)
    for _ in range(min(most, len(examples))):
        picked = min(waiting, key=lambda example: min(counts[label] for label in example.shown or {0}))
        counts.update(picked.shown or {0})
        waiting.remove(picked)
    return [example for example in examples if example not in waiting]


def repeated(examples: Sequence[Studied]) -> list[int]:
    """The labels that two or more of them show."""
    counts = Counter(label for example in examples for label in example.shown)
    return sorted(label for label, count in counts.items() if count >= 2)


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    cells: dict[Studied, Tensor]
    # For examples left out in turn: labels from the coarse stages, and from the net, which has seen them.
    unseen: dict[Studied, tuple[Tensor, Tensor]]


class Fitting:
    """``ask_head(example, leave_out)`` gives the trained head's log-chances for an example's own image."""

    def __init__(
        self,
        examples: Sequence[Studied],
        count: int,
        encoders: Encoders,
        ask_head: Callable[[Studied, bool], Tensor],
        reporter: Reporter,
    ) -> None:
        self.count, self.encoders, self.ask_head, self.reporter = count, encoders, ask_head, reporter
        usable = [example for example in examples if isinstance(example.image, Photo) or example.image.cells]
        self.examples = spread_over_classes(usable, MOST_FITTED)
        self.photos = {e: e.image for e in self.examples if isinstance(e.image, Photo)}
        self.tested = spread_over_classes(list(self.photos), MOST_TESTED)
        shown = {label for example in self.tested for label in example.shown}
        self.by_image = 2 * len(set(repeated(self.examples)) & shown) >= len(shown)
        self.learnt = sorted(shown & set(repeated(self.examples)) if self.by_image else shown)
        self.labels = {example: torch.from_numpy(example.labels).to(encoders.device) for example in self.examples}

    def run(self, earlier: Fit | None = None) -> Fitted:
        """``earlier`` comes with a taught file, whose examples have no photographs, and is numbered like these."""
        lens = earlier.lens if earlier else self._lens()
        cells = {example: self._cells(lens, example) for example in self.examples}
        photographed = {label for example in self.tested for label in example.shown}
        if earlier and (2 * len(self.photos) < len(self.examples) or len(photographed) < self.count - 1):
            self.tested = []
        heads = {example: self.ask_head(example, self.by_image) for example in self.tested}
        for example in self.tested:
            self._doubt_other_classes(example, heads[example])
        folds = [self._folds(example, cells[example].shape[:2]) for example in self.examples]
        ridge, maps = fit_ridge(list(cells.values()), list(self.labels.values()), self.count, folds)
        if earlier and not self.tested:
            return Fitted(replace(earlier, ridge=ridge), cells, {})

        ridged = dict(zip(self.examples, maps, strict=True))
        truths = [self._without_unlearnt(self.labels[example]) for example in self.tested]
        pixels = [detail_pixels(self.photos[example], cells[example]) for example in self.tested]
        evidence = [blend.first_evidence(ridged[example], heads[example]) for example in self.tested]
        first = blend.fit_blend(evidence, truths, blend.FIRST_GAINS)
        evidence = [
            blend.second_evidence(first.logits(own), cells[example].float(), colours)
            for example, own, colours in zip(self.tested, evidence, pixels, strict=True)
        ]
        second = blend.fit_blend(evidence, truths, blend.SECOND_GAINS)
        coarse = [second.logits(own).log_softmax(0) for own in evidence]
        del evidence, maps, ridged

        detailed = (0, *self.learnt)
        numbers = torch.full((IGNORE + 1,), IGNORE, dtype=torch.uint8, device=self.encoders.device)
        numbers[list(detailed)] = torch.arange(len(detailed)).to(numbers)
        samples = [
            Sample(
                pixel_features(colours).half(),
                own_tokens(cells[example]),
                logs[list(detailed)],
                numbers[resized_labels(truth, colours.shape[1:]).long()],
            )
            for example, colours, logs, truth in zip(self.tested, pixels, coarse, truths, strict=True)
        ]
        with self.reporter.track("Fitting to the examples", steps_for(samples)) as advance:
            fit = Fit(lens, ridge, first, second, train_detail(samples, advance), detailed)
        unseen = {}
        for example, colours, logs in zip(self.tested if self.by_image else [], pixels, coarse, strict=False):
            fine = fit.fine(logs, cells[example].float(), colours)
            unseen[example] = resized(logs, fine.shape[1:]).max(0).indices.byte(), fine.max(0).indices.byte()
        return Fitted(fit, cells, unseen)

    def _lens(self) -> Lens:
        count = len(self.examples)
        first = self.encoders.tokens(self.examples[0].codes["dino"])
        whole = fit_basis([sample_tokens(self.encoders.tokens(e.codes["dino"]), count) for e in self.examples])
        tile, shapes = len(first), [photo.shape for photo in self.photos.values()]
        level = level_to_try(shapes, list(self.labels.values()), self.count, tile, self.encoders.sides["dino"] // tile)
        if level == 1:
            return Lens(whole)
        samples = []
        with self.reporter.track(f"Encoding the examples in tiles, {level} a side", count) as advance:
            for photo in self.photos.values():
                samples.append(sample_tokens(tiled_tokens(self.encoders, photo, level, tile), count))
                advance(1)
        return Lens(whole, level, fit_basis(samples))

    def _cells(self, lens: Lens, example: Studied) -> Tensor:
        if isinstance(example.image, Remembered):
            return unpack(example.image.cells)["cells"].half()
        return lens.cells(self.encoders, example.image, example.codes).half()

    def _folds(self, example: Studied, grid: tuple[int, ...]) -> Tensor:
        if example not in self.tested:
            return torch.full(grid, -1, device=self.encoders.device)
        if self.by_image:
            return torch.full(grid, self.tested.index(example), device=self.encoders.device)
        rows, columns = (torch.arange(cells, device=self.encoders.device) * PATCHES // cells % 2 for cells in grid)
        return 2 * rows[:, None] + columns

    def _doubt_other_classes(self, example: Studied, head: Tensor) -> None:
        """A cat's example says nothing of dogs. Where the head sees one in it, its background is not believed."""
        others = [label for label in range(1, self.count) if label not in example.spoken_of]
        if others:
            labels = self.labels[example]
            seen = resized_labels((head[others].amax(0) > head[0]).byte(), labels.shape) > 0
            self.labels[example] = labels.masked_fill(seen & (labels == 0), IGNORE)

    def _without_unlearnt(self, labels: Tensor) -> Tensor:
        """A class with one example is unknown to the fit that leaves it out, so nothing can be learnt there."""
        kept = torch.tensor([0, *self.learnt], dtype=labels.dtype, device=labels.device)
        return labels.masked_fill(~torch.isin(labels, kept), IGNORE)

"""Fitting to the examples. Each stage learns from what the stage before says of examples that it has not seen."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.models.fitted import blend
from fsscli.models.fitted.cells import cell_features, fit_basis, own_tokens, sample_tokens
from fsscli.models.fitted.detail import DetailNet, pixel_features
from fsscli.models.fitted.maps import resized, resized_labels
from fsscli.models.fitted.ridge import fit_ridge
from fsscli.progress import Reporter
from fsscli.segmenter.encoders import Encoders
from fsscli.segmenter.examples import Remembered
from fsscli.segmenter.fit import Fit, Lens, detail_pixels
from fsscli.segmenter.photos import Photo
from fsscli.segmenter.study import Studied
from fsscli.segmenter.tiles import held_by_cells, level_to_try, tiled_tokens
from fsscli.segmenter.views import ITSELF, View, view_pixels, views_of
from fsscli.store.codec import unpack
from fsscli.training.detail import Sample, steps_for, train_detail

MOST_FITTED, MOST_TESTED = 64, 20  # images that the ridge learns from, and those of them that are left out in turn
ENOUGH_FOR_NET = 3  # examples of a class
THIN, THICK = 0.4, 0.7  # by ``held_by_cells``
THICK_WEIGHT = 0.55  # the net's, beside the coarse chances; thin things rest on it alone
PATCHES = 4  # along a side of an image whose parts are left out, for want of other images


def spread_over_classes(examples: Sequence[Studied], most: int) -> list[Studied]:
    """Up to ``most`` of them, in their order. Each pick serves the class that has the fewest so far."""
    counts, waiting = Counter[int](), list(examples)
    for _ in range(min(most, len(examples))):
        picked = min(waiting, key=lambda example: min(counts[label] for label in example.shown or {0}))
        counts.update(picked.shown or {0})
        waiting.remove(picked)
    return [example for example in examples if example not in waiting]


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    cells: dict[Studied, Tensor]
    # For examples left out in turn: labels from the coarse stages, and from the net, which has seen them.
    unseen: dict[Studied, list[Tensor]]


class _Seen(NamedTuple):
    """One view of an example."""

    example: Studied
    view: View
    cells: Tensor
    labels: Tensor
    head: Tensor | None  # the trained head's log-chances, if the example is left out in turn


@dataclass
class _Tested:
    seen: _Seen
    labels: Tensor
    pixels: Tensor
    maps: Tensor  # what the latest stage made of it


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
        self.counts = Counter(label for example in self.examples for label in example.shown)
        repeated = {label for label in shown if self.counts[label] >= 2}
        self.by_image = 2 * len(repeated) >= len(shown)  # or else parts of images are left out
        self.learnt = sorted(repeated if self.by_image else shown)
        self.labels = {example: torch.from_numpy(example.labels).to(encoders.device) for example in self.examples}

    def run(self, earlier: Fit | None = None) -> Fitted:
        """``earlier`` comes with a taught file, whose examples have no photographs, and is numbered like these."""
        lens = earlier.lens if earlier else self._lens()
        photographed = {label for example in self.tested for label in example.shown}
        if earlier and (2 * len(self.photos) < len(self.examples) or len(photographed) < self.count - 1):
            self.tested = []
        seen = [own for example in self.examples for own in self._seen(example, lens)]
        cells = {own.example: own.cells for own in seen if own.view == ITSELF}
        ridge, maps = fit_ridge(
            [own.cells for own in seen], [own.labels for own in seen], self.count, list(map(self._folds, seen))
        )
        if earlier and not self.tested:
            return Fitted(replace(earlier, ridge=ridge), cells, {})
        tested = [
            _Tested(own, self._without_unlearnt(own.labels), self._pixels(own), blend.first_evidence(ridged, own.head))
            for own, ridged in zip(seen, maps, strict=True)
            if own.head is not None
        ]
        first = blend.fit_blend([own.maps for own in tested], [own.labels for own in tested], blend.FIRST_GAINS)
        for own in tested:
            own.maps = blend.second_evidence(first.logits(own.maps), own.seen.cells.float(), own.pixels)
        second = blend.fit_blend([own.maps for own in tested], [own.labels for own in tested], blend.SECOND_GAINS)
        for own in tested:
            own.maps = second.logits(own.maps).log_softmax(0)
        detailed, weights = self._net_classes()
        fit = Fit(lens, ridge, first, second, self._net(tested, detailed) if detailed[1:] else None, detailed, weights)
        unseen = {}
        for own in tested:
            if self.by_image and own.seen.view == ITSELF:
                fine = fit.fine(own.maps, own.seen.cells.float(), own.pixels)
                unseen[own.seen.example] = [
                    resized(logs, fine.shape[1:]).max(0).indices.byte() for logs in (own.maps, fine)
                ]
        return Fitted(fit, cells, unseen)

    def _net_classes(self) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """The labels that the net learns, and its weight for each of them."""
        rows, columns = self.encoders.tokens(self.examples[0].codes["dino"]).shape[:2]
        masks = list(self.labels.values())
        held = held_by_cells(masks, self.count, [(rows, columns)] * len(masks)).nan_to_num().tolist()
        # It would learn a rare class by heart. That is worth it only for one that the cells cannot hold.
        enough = min(ENOUGH_FOR_NET, len(self.examples) / 2) if self.by_image else 1
        labels = [label for label in self.learnt if self.counts[label] >= enough or held[label - 1] < THICK]
        weights = [float(np.interp(held[label - 1], (THIN, THICK), (1, THICK_WEIGHT))) for label in labels]
        return (0, *labels), (float(np.mean(weights or [1])), *weights)

    def _net(self, tested: Sequence[_Tested], detailed: tuple[int, ...]) -> DetailNet:
        numbers = torch.full((IGNORE + 1,), IGNORE, dtype=torch.uint8, device=self.encoders.device)
        numbers[list(detailed)] = torch.arange(len(detailed)).to(numbers)
        samples = [
            Sample(
                pixel_features(own.pixels).half(),
                own_tokens(own.seen.cells),
                own.maps[list(detailed)],
                numbers[resized_labels(own.labels, own.pixels.shape[1:]).long()],
            )
            for own in tested
        ]
        with self.reporter.track("Fitting to the examples", steps_for(samples)) as advance:
            return train_detail(samples, advance)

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

    def _seen(self, example: Studied, lens: Lens) -> Iterator[_Seen]:
        """The example, and further views of it unless tiles already multiply its cells."""
        labels = self.labels[example]
        if isinstance(example.image, Remembered):
            yield _Seen(example, ITSELF, unpack(example.image.cells)["cells"].half(), labels, None)
            return
        head = self.ask_head(example, self.by_image) if example in self.tested else None
        labels = labels if head is None else self._doubting_other_classes(example, head)
        yield _Seen(example, ITSELF, lens.cells(self.encoders, example.image, example.codes).half(), labels, head)
        for view in views_of(example.labels, len(self.examples))[1:] if lens.level == 1 else ():
            square = view_pixels(example.image, view, (self.encoders.sides["dino"],) * 2)
            whole = lens.whole.project(self.encoders.tile_tokens([square])[0])
            cells = cell_features(whole, whole).half()
            yield _Seen(example, view, cells, view.of(labels), None if head is None else view.of(head))

    def _pixels(self, seen: _Seen) -> Tensor:
        return detail_pixels(self.photos[seen.example], seen.cells, seen.view)

    def _folds(self, seen: _Seen) -> Tensor:
        grid, device = seen.cells.shape[:2], self.encoders.device
        if seen.head is None:
            return torch.full(grid, -1, device=device)
        if self.by_image:
            return torch.full(grid, self.tested.index(seen.example), device=device)
        rows, columns = (torch.arange(cells, device=device) * PATCHES // cells % 2 for cells in grid)
        return resized_labels(seen.view.of((2 * rows[:, None] + columns).byte()), grid).long()

    def _doubting_other_classes(self, example: Studied, head: Tensor) -> Tensor:
        """A cat's example says nothing of dogs. Where the head sees one in it, its background is not believed."""
        labels, others = (
            self.labels[example],
            [label for label in range(1, self.count) if label not in example.spoken_of],
        )
        if not others:
            return labels
        found = resized_labels((head[others].amax(0) > head[0]).byte(), labels.shape) > 0
        return labels.masked_fill(found & (labels == 0), IGNORE)

    def _without_unlearnt(self, labels: Tensor) -> Tensor:
        """A class with one example is unknown to the fit that leaves it out, so nothing can be learnt there."""
        kept = torch.tensor([0, *self.learnt], dtype=labels.dtype, device=labels.device)
        return labels.masked_fill(~torch.isin(labels, kept), IGNORE)

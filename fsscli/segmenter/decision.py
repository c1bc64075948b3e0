"""From each class's logits to one label a pixel."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fsscli.formats.masks import Labels
from fsscli.models.base import Architecture, Output


@dataclass(frozen=True)
class Prediction:
    labels: Labels  # [height, width]: 0 is background, and n is classes[n - 1]
    classes: list[str]
    confidence: float  # 0..1, for ordering a review; it is not a calibrated probability
    presence: dict[str, float]  # by class, the chance that the image shows it, if the model tells
    certainty: NDArray[np.float32]  # on a grid of any size that spans the image: the chance of each place's label

    def mask(self, name: str) -> NDArray[np.bool_]:
        return self.labels == self.classes.index(name) + 1


def decide(
    model: Architecture,
    classes: list[str],
    outputs: dict[int, Output],
    row: int,
    shape: tuple[int, int],
    least: float | None,
    absence: bool,
) -> Prediction:
    """``outputs`` are by label. ``least`` is the chance of presence that a class needs, if the model tells it."""
    maps, chances, confidences = {}, {}, []
    for label, output in outputs.items():
        logits, chance = output.logits[row].float(), 1.0
        if least is not None and output.presence is not None:
            chances[classes[label - 1]] = chance = float(output.presence[row].sigmoid())
        chance = chance if absence else 1.0
        shares, marked = logits.sigmoid(), logits > 0
        if chance > (least or 0) and marked.any():
            maps[label] = logits, math.log(chance)
            confidences.append(chance * float(shares[marked].sum() / (marked.sum() + shares[~marked].sum())))
        else:
            confidences.append(1 - chance * float(shares.max()))
    labels, best = torch.zeros(shape, dtype=torch.uint8, device=logits.device), None
    for label, (logits, shift) in maps.items():
        scores = model.resize(logits[None], shape)[0]
        wins = scores > 0
        if len(maps) > 1:  # the likeliest of the classes that claim a pixel
            scores = torch.nn.functional.logsigmoid(scores).add_(shift).masked_fill_(~wins, -torch.inf)
            wins = wins if best is None else scores > best
            best = scores if best is None else torch.maximum(best, scores, out=best)
        labels.masked_fill_(wins, label)
    strongest = torch.stack([output.logits[row] for output in outputs.values()]).amax(0)
    return Prediction(labels.cpu().numpy(), classes, min(confidences), chances, strongest.abs().sigmoid().cpu().numpy())

"""The trained head, asked about each class by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.models.base import Architecture, Output, Shown
from fsscli.models.encoders.base import Features
from fsscli.models.fitted.maps import blurred, resized
from fsscli.segmenter.logits import model_inputs

ABSENT = -20.0  # the logit of a class that is not there
FINE_SIDE = 1024
# The odds of presence are divided by the number of supports, up to the second, to the power of the first.
SHOTS_CAUTION, MOST_SHOTS = 0.8, 5
VOTE_REACH = 1 / 80  # of a map's side: how far around a place the classes' claims to it are heard
# Of ``Architecture.named_area``: some cells must pass the first for a name to be found, and the second seeds its mask.
NAME_FOUND, NAME_SEED, NAME_CELLS = -1.2, -0.5, 3


class Support(NamedTuple):
    image: Features
    mask: Labels  # at the head's size: 1 on the class, 0 off it, and IGNORE where it is unknown


class Question(NamedTuple):
    """What is known of one class."""

    supports: Sequence[Support]
    text: Tensor | None


class Answer(NamedTuple):
    logits: Tensor  # [h, w]
    presence: float | None  # the chance that the image shows the class, if the head can tell
    shots: int = 1  # the supports that show it

    @property
    def tempered(self) -> float | None:
        """``presence``, allowing for the better matches that more supports find in any image."""
        if self.presence is None:
            return None
        return self.presence / (self.presence + (1 - self.presence) * min(self.shots, MOST_SHOTS) ** SHOTS_CAUTION)


# From a query and its shape in pixels to each class's answer.
Asker = Callable[[Features, tuple[int, int] | None], list[Answer | None]]


@dataclass(frozen=True)
class Head:
    model: Architecture
    side: int  # of its masks
    least_presence: float

    def asker(self, questions: Sequence[Question]) -> Asker:
        """The work that no query affects is done here, once. A class that nothing shows gets no answer."""
        shots = [sum(bool((support.mask == 1).any()) for support in own.supports) for own in questions]
        asked = [row for row, count in enumerate(shots) if count]
        if not asked:
            return lambda query, shape: [None] * len(questions)
        classes = [self._shown(questions[row]) for row in asked]
        output_of = self.model.for_many_classes(classes) or partial(self._one_by_one, classes)

        def ask(query: Features, shape: tuple[int, int] | None) -> list[Answer | None]:
            output = output_of({name: values[None] for name, values in query.items()})
            logits = output.logits.float()
            if self.model.align_corners:  # all later steps take cells to tile the image
                logits = self.model.resize(logits, tuple(min(side, FINE_SIDE) for side in shape or (self.side,) * 2))
            presence: list[float | None] = [None] * len(asked)
            if self.model.tests_absence() and output.presence is not None:
                presence = output.presence.float().sigmoid().tolist()
            answers = dict(zip(asked, map(Answer, logits, presence, filter(None, shots)), strict=True))
            return [answers.get(row) for row in range(len(questions))]

        return ask

    def _shown(self, question: Question) -> Shown:
        used = [support for support in question.supports if self.model.learns_from(support.mask == 1)]
        device = next(iter(used[0].image.values())).device
        masks = torch.from_numpy(np.stack([support.mask for support in used])).to(device)
        return Shown([support.image for support in used], masks == 1, masks == IGNORE, question.text)

    def _one_by_one(self, classes: Sequence[Shown], query: Features) -> Output:
        image, outputs = {name: values[0] for name, values in query.items()}, []
        for own in classes:
            text = None if own.text is None else own.text[None]
            inputs = model_inputs(self.model, [image], own.supports, own.masks[None], text, own.unknown[None])
            outputs.append(self.model(inputs))
        presence = [output.presence for output in outputs if output.presence is not None]
        return Output(torch.cat([o.logits for o in outputs]), presence=torch.cat(presence) if presence else None)

    def ask(self, query: Features, supports: Sequence[Support], text: Tensor | None) -> Answer | None:
        return self.asker([Question(supports, text)])(query, None)[0]

    def ask_by_name(self, query: Features, text: Tensor) -> Answer | None:
        """The query is its own support, where the name fits it best. None if the model cannot tell where that is."""
        margins = self.model.named_area({name: values[None] for name, values in query.items()}, text[None])
        if margins is None:
            return None
        best = float(margins.flatten().topk(NAME_CELLS).values[-1])
        seed = resized(margins, (self.side, self.side))[0] > min(NAME_SEED, best - 1)
        answer = self.ask(query, [Support(query, seed.to(torch.uint8).cpu().numpy())], text)
        return answer and Answer(answer.logits, float(torch.tensor(2 * (best - NAME_FOUND)).sigmoid()))

    def log_chances(self, answers: Sequence[Answer | None], absence: bool, doubting: bool = False) -> Tensor | None:
        """[1 + classes, h, w]: object against background first, and then which class. None without any answer.

        With ``absence``, a class that is probably not there gets nothing or, when ``doubting``, only less.
        """
        first = next((answer for answer in answers if answer), None)
        if first is None:
            return None
        logits = first.logits.new_full((len(answers), *first.logits.shape), ABSENT)
        claims = logits.clone()
        for row, answer in enumerate(answers):
            if answer is None:
                continue
            told = answer.presence if doubting else answer.tempered
            presence = told if absence and told is not None else 1.0
            if doubting or presence > self.least_presence:
                logits[row] = answer.logits
                claims[row] = F.logsigmoid(answer.logits) + np.log(max(presence, 1e-9))
        if doubting:
            background = (1 - claims.amax(0, keepdim=True).exp()).clamp_min(1e-5).log()
            return torch.cat([background, claims]).log_softmax(0)
        # A losing class often reaches a little further than the winner. Its neighbours outvote that rim.
        votes = blurred((2 * claims).exp(), VOTE_REACH * logits.shape[-1]).clamp_min(1e-30).log()
        strongest = logits.amax(0, keepdim=True)
        return torch.cat([F.logsigmoid(-strongest), F.logsigmoid(strongest) + votes.log_softmax(0)])

"""All that was learnt from one state of the examples, and the second step of inference: an image's log-chances."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.data.examples import NEGATIVES
from fsscli.models.encoders.base import Features
from fsscli.progress import Reporter
from fsscli.segmenter.decision import likeliest, speck_shares
from fsscli.segmenter.encoders import Codes
from fsscli.segmenter.examples import Category, reduced
from fsscli.segmenter.fit import Fit, mixed, refined
from fsscli.segmenter.fitting import MOST_TESTED, Fitted, Fitting, spread_over_classes
from fsscli.segmenter.forecast import expected_percent, pooled_iou
from fsscli.segmenter.head import ABSENT, Answer, Asker, Question, Support
from fsscli.segmenter.likeness import Likeness
from fsscli.segmenter.photos import Photo
from fsscli.segmenter.study import Studied, Study

LEFT_OUT_SUPPORTS = 6  # of a class, that the head is shown when it is asked about another example
MEASURED_SIDE = 1200  # of the masks that the classes' widths are taken from
MOST_COMPARED = 32  # examples that an image's likeness is measured against
SUREST = 6  # in a strange image no logit counts for more, and in a wholly strange one that is not enough


class Judgement(NamedTuple):
    logs: Tensor  # log-chances [1 + classes, h, w]
    presence: dict[int, float]  # by label, where the model tells
    trust: float  # the fit's weight in them
    strangeness: float


@dataclass(frozen=True)
class Taught:
    """What a taught file adds to its examples. Its fit is numbered like the lesson's classes."""

    fit: Fit | None
    expected: Mapping[Category, float | None]
    unchanged: bool  # whether its examples and classes are still all there is


class Lesson:
    """Labels 1..N are ``categories``: the ``shown`` ones that have examples, and then those with only a name.

    Any thread may use it.
    """

    def __init__(
        self,
        categories: Sequence[Category],
        shown: int,
        examples: Sequence[Studied],
        texts: Mapping[int, Tensor],
        study: Study,
        fits: bool,
        taught: Taught | None = None,
    ) -> None:
        self.categories, self.examples, self.texts, self.study = categories, examples, texts, study
        self._taught, self._fitting = taught, threading.Lock()
        self._fitted: Fitted | None = None
        self.shown = shown
        self._supports = {label: self._supports_of(label) for label in range(1, self.shown + 1)}
        self._likeness, encoders = None, study.encoders
        if fits and self.shown and encoders.fitted_blocks:
            compared = spread_over_classes(examples, MOST_COMPARED)
            self._likeness = Likeness(encoders.tokens(example.codes["dino"]) for example in compared)
        self.specks = speck_shares(
            [reduced(example.labels, MEASURED_SIDE) for example in examples], 1 + len(categories)
        )
        self.usual_shares = [
            sum(label in example.shown for example in examples) / max(len(examples), 1)
            for label in range(1, len(categories) + 1)
        ]

    @property
    def can_fit(self) -> bool:
        return self._likeness is not None

    @property
    def expects_to_fit(self) -> bool:
        """Whether the examples are so like each other that the next image will probably be like them too."""
        return self._likeness is not None and median(list(map(self._likeness.trust, self._likeness.apart)) or [0]) > 0

    def fitted(self, reporter: Reporter) -> Fitted:
        """It is made on first use."""
        with self._fitting:
            if self._fitted is None:
                taught = self._taught
                if taught and taught.fit and taught.unchanged:
                    self._fitted = Fitted(taught.fit, {}, {})
                else:
                    fitting = Fitting(self.examples, 1 + self.shown, self.study.encoders, self._ask_about, reporter)
                    self._fitted = fitting.run(taught.fit if taught else None)
            return self._fitted

    def answers(
        self, query: Features, labels: Sequence[int] | None = None, shape: tuple[int, int] | None = None
    ) -> list[Answer | None]:
        """The head's, for each class. Those not among ``labels`` get none."""
        head, numbers = self.study.head, range(1, len(self.categories) + 1)
        wanted = numbers if labels is None else labels
        found = self._asker(query, shape) + [
            head.ask_by_name(query, self.texts[label]) if label in wanted else None for label in numbers[self.shown :]
        ]
        return [answer if label in wanted else None for label, answer in enumerate(found, 1)]

    @cached_property
    def _asker(self) -> Asker:
        return self.study.head.asker(
            [Question(list(supports.values()), self.texts.get(label)) for label, supports in self._supports.items()]
        )

    def judge(self, photo: Photo, codes: Codes, absence: bool, reporter: Reporter) -> Judgement:
        encoders, trust, strangeness = self.study.encoders, 0.0, 0.0
        if self._likeness is not None:
            distance = self._likeness.distance(encoders.tokens(codes["dino"]))
            trust, strangeness = self._likeness.trust(distance), self._likeness.strangeness(distance)
        logs, presence = self._blended(photo, codes, absence, trust, reporter)
        if trust > 0 and strangeness > 0 and absence:  # it is of the examples' kind, but was taken another way
            doubt = (SUREST + 1) * strangeness * trust
            logs = torch.cat([logs[:1].clamp_min(-SUREST), logs[1:] - doubt]).log_softmax(0)
        if trust == 1:  # the fit decides, whatever the head thinks
            presence |= dict(enumerate(logs[1 : 1 + self.shown].amax((1, 2)).exp().tolist(), 1))
        return Judgement(logs, presence, trust, strangeness)

    def _blended(
        self, photo: Photo, codes: Codes, absence: bool, trust: float, reporter: Reporter
    ) -> tuple[Tensor, dict[int, float]]:
        """The head's log-chances, with the share ``trust`` of the fit's, and each label's presence."""
        head = self.study.head
        answers = self.answers(self.study.query(codes), shape=photo.shape)
        presence = {label: a.tempered for label, a in enumerate(answers, 1) if a and a.tempered is not None}
        logs = head.log_chances(answers, absence)
        assert logs is not None
        if trust > 0:
            doubted = head.log_chances(answers[: self.shown], absence, doubting=True)
            assert doubted is not None
            fitted = self.fitted(reporter).fit.log_chances(self.study.encoders, photo, codes, doubted)
            if self.shown < len(self.categories):
                fitted = refined(logs, range(1 + self.shown), fitted)
            logs = fitted if trust == 1 else mixed(logs, fitted, logs.new_full((), trust))
        return logs, presence

    def expected_iou(self, reporter: Reporter) -> Mapping[Category, float | None]:
        """In percent, from examples left out in turn. None where there are too few."""
        if self._taught and self._taught.unchanged:
            return self._taught.expected
        fitted = self.fitted(reporter) if self.expects_to_fit else None
        scores, net_weights = torch.zeros(2, 1 + len(self.categories))
        if fitted and fitted.unseen:
            net_weights[list(fitted.fit.detailed)] = torch.tensor(fitted.fit.net_weights)
            found, weights = fitted.unseen, [1 - net_weights, net_weights]
        else:
            found, weights = self._left_out, [torch.ones_like(scores)]
        exact = [example for example in found if example.exact]
        for stage, weight in enumerate(weights):
            pairs = ((found[e][stage], torch.from_numpy(e.labels), sorted(e.spoken_of)) for e in exact)
            scores += weight * pooled_iou(pairs, len(scores))
        earlier = self._taught.expected if self._taught else {}  # its examples cannot be left out again
        return {
            category: expected_percent(float(scores[label]), sum(label in example.shown for example in exact))
            or earlier.get(category)
            for label, category in enumerate(self.categories, 1)
        }

    @cached_property
    def _left_out(self) -> dict[Studied, list[Tensor]]:
        """The head's labels for each example, from the others."""
        pictured = [example for example in self.examples if isinstance(example.image, Photo) and example.exact]
        size = (self.study.head.side,) * 2
        return {
            example: [torch.from_numpy(likeliest(self._ask_about(example, True, doubting=False), size))]
            for example in (spread_over_classes(pictured, MOST_TESTED) if len(pictured) > 1 and self.shown else [])
        }

    def _supports_of(self, label: int) -> dict[Studied, Support]:
        """The examples that show the class, the negatives, and a few others that are known not to."""
        without = [e for e in self.examples if label in e.spoken_of and label not in e.shown and not e.negative]
        without = sorted(without, key=lambda example: bool(example.shown))[:NEGATIVES]
        return {
            example: example.support_for(label)
            for example in self.examples
            if label in example.shown or example.negative or example in without
        }

    def _ask_about(self, example: Studied, leave_out: bool, doubting: bool = True) -> Tensor:
        """The head's log-chances for an example's own image."""
        head, questions = self.study.head, []
        for label, supports in self._supports.items():
            others = [other for other in supports if other is not example or not leave_out]
            showing = [other for other in others if label in other.shown][:LEFT_OUT_SUPPORTS]
            without = [other for other in others if label not in other.shown][:NEGATIVES]
            questions.append(Question([supports[other] for other in showing + without], self.texts.get(label)))
        answers = head.asker(questions)(self.study.query(example.codes), None)
        logs = head.log_chances(answers, absence=True, doubting=doubting)
        nothing = F.pad(torch.full((self.shown, 1, 1), ABSENT, device=self.study.encoders.device), (0, 0, 0, 0, 1, 0))
        return nothing if logs is None else logs

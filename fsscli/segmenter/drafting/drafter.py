"""Opens drafts and takes them back. It is all that a draft knows of the Segmenter."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fsscli.formats.images import Picture
from fsscli.formats.masks import Labels
from fsscli.segmenter.drafting.alike import Looks
from fsscli.segmenter.drafting.draft import Draft, Predicted
from fsscli.segmenter.drafting.sam import ClickModel
from fsscli.segmenter.drafting.scene import Scene

if TYPE_CHECKING:
    from fsscli.segmenter.segmenter import Segmenter


class Drafter:
    def __init__(self, segmenter: "Segmenter") -> None:
        self._segmenter, self._loading = segmenter, threading.Lock()
        self._model: ClickModel | None = None

    def load(self) -> ClickModel:
        """The click model, which is downloaded and loaded on first use."""
        with self._loading:
            self._model = self._model or ClickModel(self._segmenter.device, reporter=self._segmenter.reporter)
            return self._model

    def encode(self, image: Picture) -> Scene:
        """The slow part of opening a draft. Any thread may call it at any time."""
        photo = self._segmenter.read(image)
        embedding, tokens = self.load().encode(photo.image), self._segmenter.tokens(photo)
        return Scene(image, photo, embedding, Looks(embedding, None if tokens is None else tokens[:, :, -1]))

    def open(
        self,
        image: Picture | Scene,
        labels: Labels | None = None,
        *,
        classes: Sequence[str] | None = None,
        start: Mapping[str, Any] | None = None,
    ) -> Draft:
        """Begin with ``labels``, with an earlier draft's ``start``, or else with the prediction.

        ``classes`` names the draft's labels 1..N, by default as the segmenter does.
        """
        scene = image if isinstance(image, Scene) else self.encode(image)
        names = self._segmenter.classes if classes is None else classes
        return Draft(self, scene, names, self._predicted(scene), labels, start)

    def _predicted(self, scene: Scene) -> Predicted:
        segmenter = self._segmenter
        if not segmenter.has_examples or not (segmenter.relearns or segmenter.is_prepared):
            return Predicted([], np.ones((1, 1, 1), np.float32))
        while True:
            classes, chances = segmenter.classes, segmenter.chances(scene.photo)
            if classes == segmenter.classes:  # another thread may have changed them meanwhile
                return Predicted(classes, chances.cpu().numpy())

    def learn(self, draft: Draft, key: Hashable) -> None:
        self._segmenter.add_labels(draft.scene.picture, draft.labels, draft.classes, key=key)

"""Opens drafts and takes them back. It is all that a draft knows of the Segmenter."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from fsscli.formats.images import Picture
from fsscli.formats.masks import Labels
from fsscli.segmenter.draft import Draft, Predicted
from fsscli.segmenter.draft_alike import Looks
from fsscli.segmenter.draft_sam import ClickModel, Embedding

if TYPE_CHECKING:
    from fsscli.segmenter.segmenter import Photo, Segmenter


@dataclass(frozen=True)
class Scene:
    """An image, encoded for drafts. It stays valid when the examples change."""

    picture: Picture
    photo: "Photo"
    embedding: Embedding
    looks: Looks


class Drafter:
    def __init__(self, segmenter: "Segmenter") -> None:
        self._segmenter, self._loading = segmenter, threading.Lock()
        self._model: ClickModel | None = None

    def load(self) -> ClickModel:
        """The click model, which is downloaded and loaded on first use."""
        with self._loading:
            self._model = self._model or ClickModel(self._segmenter.device)
            return self._model

    def encode(self, image: Picture) -> Scene:
        """The slow part of opening a draft. Any thread may call it at any time."""
        photo = self._segmenter.read(image)
        embedding = self.load().encode(photo.image)
        return Scene(image, photo, embedding, Looks(embedding, None))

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
        if not any(group.examples for group in self._segmenter._supports.classes):
            return Predicted([], np.ones((1, 1, 1), np.float32))
        found = self._segmenter.predict_photos([scene.photo])[0]
        height, width = found.certainty.shape
        labels = np.asarray(Image.fromarray(found.labels).resize((width, height), Image.Resampling.NEAREST))
        sure = found.certainty.clip(0.501, 0.999)
        chances = [np.where(labels == label, sure, 1 - sure) for label in range(len(found.classes) + 1)]
        return Predicted(found.classes, np.stack(chances))

    def learn(self, draft: Draft, key: str | None) -> None:
        labels = draft.labels
        for label, name in enumerate(draft.classes, 1):
            if (labels == label).any():
                self._segmenter.add_example(draft.scene.picture, labels == label, name=name)
        if not labels.any():
            self._segmenter.add_negative(draft.scene.picture)

"""All that drafts need of an image."""

from dataclasses import dataclass

from fsscli.formats.images import Picture
from fsscli.segmenter.drafting.alike import Looks
from fsscli.segmenter.drafting.sam import Embedding
from fsscli.segmenter.photos import Photo


@dataclass(frozen=True)
class Scene:
    """An image, encoded for drafts. It stays valid when the examples change."""

    picture: Picture
    photo: Photo
    embedding: Embedding
    looks: Looks

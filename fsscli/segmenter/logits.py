"""The second step of inference: encoded queries and examples as a model's inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fsscli.models.base import Architecture, Inputs
from fsscli.models.encoders.base import Features
from fsscli.store.codec import unpack


def _stacked(images: Sequence[Features], model: Architecture | None, shots: int | None = None) -> Features:
    """``entries`` as queries [B, ...], or with ``shots`` as supports [B, K, ...]."""
    if model is not None and shots:
        images = [model.as_support(image) for image in images]
    features = {
        name: torch.stack([image[name] for image in images]) if len(images) > 1 else images[0][name][None]
        for name in images[0]
    }
    if model is None or model.analyser() is None:
        features = unpack(features)
    return {name: values.unflatten(0, (-1, shots)) for name, values in features.items()} if shots else features


def model_inputs(
    model: Architecture | None,
    queries: Sequence[Features],
    supports: Sequence[Features],
    masks: Tensor,
    text: Tensor | None,
    unknown: Tensor | None = None,
) -> Inputs:
    """``masks`` is [B, K, S, S], and ``supports`` lists each episode's K in turn. With B = 1, all queries share them.

    Without ``model``, the features are as the encoders give them.
    """

    def for_each_query(values: Tensor) -> Tensor:
        return values.expand(len(queries), *values.shape[1:])

    support = {name: for_each_query(values) for name, values in _stacked(supports, model, masks.shape[1]).items()}
    return Inputs(
        _stacked(queries, model),
        support,
        for_each_query(masks),
        None if text is None else for_each_query(text),
        None if unknown is None else for_each_query(unknown),
    )

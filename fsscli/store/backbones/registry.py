"""The encoders by name."""

from fsscli.config.settings import Recipe
from fsscli.errors import FssError, listed
from fsscli.models.registry import architecture
from fsscli.progress import Reporter
from fsscli.store.backbones.base import Backbone
from fsscli.store.backbones.clip import Clip
from fsscli.store.backbones.dino import Dino
from fsscli.store.backbones.resnet import ResNet
from fsscli.store.recent import RecentFeatures

BACKBONES: dict[str, type[Backbone]] = {"clip": Clip, "dino": Dino, "resnet": ResNet}


def backbones(
    recipe: Recipe, store: RecentFeatures | None = None, reporter: Reporter | None = None
) -> dict[str, Backbone]:
    """Those that the recipe's architecture reads. All are checked before any is downloaded."""
    needs, found = architecture(recipe.arch).features(recipe), {}
    if not needs or not needs.keys() <= BACKBONES.keys():
        raise FssError(f"{recipe.arch} asks for the encoders {list(needs)}. Choose from: {listed(BACKBONES)}.")
    for name, features in needs.items():
        own = found[name] = BACKBONES[name](getattr(recipe, name), store, reporter)
        if not features or not set(features) <= set(own.features):
            raise FssError(
                f"{recipe.arch} asks {name} for {features!r}. Give a tuple of these: {listed(own.features)}."
            )
        _ = own.origin
    return found

"""The settings that may be changed on a trained run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsscli.config import recipe as recipes
from fsscli.config.settings import Recipe, RuntimeSettings
from fsscli.errors import FssError
from fsscli.models.registry import ARCHITECTURES
from fsscli.progress import Reporter
from fsscli.store import weights
from fsscli.store.recent import RecentFeatures
from fsscli.store.runs import Run

RESCORABLE = ("prompts", "features", "eval", "runtime", "data.min_pixels", "data.coco_folds",
              "clip.precision", "dino.precision", "resnet.precision")  # fmt: skip


def is_rescorable(arch: str, key: str, value: Any) -> bool:
    """Whether a trained checkpoint can be scored under this setting."""
    section = key.split(".")[0]
    return key in RESCORABLE or section in RESCORABLE or ARCHITECTURES[arch].can_rescore(key, value)


def scoring_recipe(
    run: Run, overrides: Mapping[str, Any], cache: Path | None = None, reporter: Reporter | None = None
) -> Recipe:
    """The run's own recipe with ``overrides``, which must be of the kind that needs no training."""
    anywhere = run.recipe.model_copy(update={"runtime": RuntimeSettings()})  # those suited the training machine
    recipe = recipes.override(anywhere, overrides)
    before, after = run.recipe.flat(), recipe.flat()
    changed = [key for key in overrides if before[key] != after[key] and key not in recipes.BY_CONTENT]
    refused = [f"{key}={after[key]}" for key in changed if not is_rescorable(run.recipe.arch, key, after[key])]
    if refused:
        raise FssError(f"{run.folder} cannot be scored with {', '.join(refused)}: that needs a run trained with it.")
    for name in ARCHITECTURES[recipe.arch].features(recipe):
        backbone = weights.backbone(name, recipe, RecentFeatures(cache), reporter)
        if any(run.facts["settings"][f"{name}.{key}"] != value for key, value in backbone.network_id.items()):
            raise FssError(
                f"{run.folder} was trained on other {name} weights than {backbone.settings.weights}. "
                f"Give the right ones with --set {name}.weights=FILE, or train again."
            )
    return recipe

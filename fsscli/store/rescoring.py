"""The settings that may be changed on a trained run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsscli.config import recipe as recipes
from fsscli.config.settings import Recipe, RuntimeSettings
from fsscli.errors import FssError
from fsscli.models.registry import architecture, code_of, with_own_settings
from fsscli.progress import Reporter
from fsscli.store.backbones.base import Backbone
from fsscli.store.backbones.registry import backbones
from fsscli.store.recent import RecentFeatures
from fsscli.store.runs import Run

RESCORABLE = ("prompts", "features", "eval", "runtime", "data.min_pixels", "data.coco_folds", "data.folds",
              "clip.precision", "dino.precision", "resnet.precision")  # fmt: skip


def is_rescorable(arch: str, key: str, value: Any) -> bool:
    """Whether a trained checkpoint can be scored under this setting."""
    section = key.split(".")[0]
    return key in RESCORABLE or section in RESCORABLE or architecture(arch).can_rescore(key, value)


def scoring_recipe(
    run: Run, overrides: Mapping[str, Any], cache: Path | None = None, reporter: Reporter | None = None
) -> Recipe:
    """The run's own recipe with ``overrides``, which must be of the kind that needs no training."""
    anywhere = run.recipe.model_copy(update={"runtime": RuntimeSettings()})  # those suited the training machine
    recipe = with_own_settings(recipes.override(anywhere, overrides))
    before, after = with_own_settings(anywhere).flat(), recipe.flat()
    changed = [key for key in overrides if before[key] != after[key] and key not in recipes.BY_CONTENT]
    refused = [f"{key}={after[key]}" for key in changed if not is_rescorable(run.recipe.arch, key, after[key])]
    if refused:
        raise FssError(f"{run.folder} cannot be scored with {', '.join(refused)}: that needs a run trained with it.")
    check_encoders(run, backbones(recipe, RecentFeatures(cache), reporter))
    if reporter and code_of(recipe.arch).get("code") != run.facts["settings"].get("code"):
        reporter.note(f"The code of {recipe.arch} has changed since {run.folder} was trained.")
    return recipe


def check_encoders(run: Run, encoders: Mapping[str, Backbone]) -> None:
    """Refuse other networks than those that the run was trained on."""
    trained = run.facts["settings"]
    for name, backbone in encoders.items():
        if any(trained.get(f"{name}.{key}", value) != value for key, value in backbone.network_id.items()):
            raise FssError(
                f"{run.folder} was trained on other {name} weights than {backbone.settings.weights}. "
                f"Give the right ones with --set {name}.weights=FILE, or train again."
            )

"""From classes and examples to a lesson."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fsscli.config.settings import Recipe
from fsscli.data.prompts import Prompts, load_prompts
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED
from fsscli.formats.names import class_key
from fsscli.models.base import Architecture
from fsscli.progress import Reporter
from fsscli.segmenter.encoders import Encoders
from fsscli.segmenter.examples import Category, Example, Examples
from fsscli.segmenter.head import Head
from fsscli.segmenter.lesson import Lesson, Taught
from fsscli.segmenter.study import Study
from fsscli.segmenter.taught import Contents
from fsscli.segmenter.text import text_mode, text_table
from fsscli.store.files import digest_of


def _learnt(categories: Sequence[Category], examples: Sequence[Example]) -> tuple[list[Category], list[Category]]:
    """Those with examples, and those with only a name. Each is sorted, so that the user's order changes no mask."""
    shown = {category for example in examples for category in example.shown}
    ordered = sorted(categories, key=lambda category: class_key(category.name))
    return [c for c in ordered if c in shown], [c for c in ordered if c.found_by_name and c not in shown]


class Learning:
    def __init__(
        self, model: Architecture, recipe: Recipe, device: torch.device, fits: bool, cache: Path | None
    ) -> None:
        self.model, self.recipe, self.fits = model, recipe, fits
        self.encoders = Encoders(model, recipe, device, cache)
        self._text_mode = text_mode(recipe)
        self._study = Study(self.encoders, Head(model, next(iter(self.encoders.sides.values())), recipe.eval.presence))
        self._taught: tuple[Contents, str | None] | None = None  # with the fingerprint under which its fit holds

    def resume(self, contents: Contents, examples: Examples, taught_with: Recipe) -> None:
        """Begin with a taught file's classes and examples."""
        examples.categories += contents.categories
        for example in contents.examples:
            examples.put(example)
        same_texts = (self.recipe.prompts, self.recipe.eval.descriptions) == (None, taught_with.eval.descriptions)
        for category in contents.categories if not same_texts else ():
            category.text = None
        unchanged = same_texts and self.recipe.eval.text == taught_with.eval.text and (self.fits or not contents.fit)
        self.fits = self.fits and (contents.fit is not None or not contents.examples)
        self._taught = contents, self.fingerprint(*examples.snapshot()) if unchanged else None

    def check_name(self, category: Category) -> None:
        """Refuse a class that could not be found by its name alone."""
        if type(self.model).named_area is Architecture.named_area or self._text_mode == "none":
            raise FssError("This model, or --no-text, cannot find a class by its name alone. Give an example of it.")
        if not category.name or not category.has_meaningful_name:
            raise FssError(
                f'"{category.name}" does not say what to look for. Name an everyday thing, or give an example.'
            )

    def fingerprint(self, categories: Sequence[Category], examples: Sequence[Example]) -> str:
        shown, named = _learnt(categories, examples)
        prompts = self._prompts(shown + named)
        texts = prompts and [prompts.templates, prompts.descriptions]
        contents = sorted(digest_of(example.content()) for example in examples)
        return digest_of([[category.name for category in shown + named], texts, contents, self.fits])

    def lesson(self, categories: Sequence[Category], examples: Sequence[Example], reporter: Reporter) -> Lesson:
        shown, named = _learnt(categories, examples)
        learnt = shown + named
        if not learnt:
            raise FssError("There is no example yet. Add an image with its mask first.")
        labels, texts = {category: label for label, category in enumerate(learnt, 1)}, self._texts(learnt, reporter)
        studied = self._study.of(examples, labels, texts, reporter)
        taught = None
        if self._taught:
            contents, fingerprint = self._taught
            unchanged = fingerprint == self.fingerprint(categories, examples)
            taught = Taught(contents.fit_for(shown), contents.expected, unchanged)
        return Lesson(learnt, len(shown), studied, texts, self._study, self.fits, taught)

    def _prompts(self, categories: Sequence[Category]) -> Prompts | None:
        """For the classes whose names the model is given, and whose embeddings are not at hand."""
        if self._text_mode == "none":
            return None
        described = {class_key(name): texts for name, texts in self.recipe.eval.descriptions.items()}
        if self.model.needs_text(self.recipe):
            if any(category.name == UNNAMED for category in categories):
                raise FssError(f"This {self.recipe.arch} model needs the class's name. Add --name.")
        else:
            categories = [c for c in categories if c.has_meaningful_name or class_key(c.name) in described]
        names = [category.name for category in categories if category.text is None]
        if not names:
            return None
        prompts = load_prompts(self.recipe.prompts or "general", names)
        own = {name: list(described[class_key(name)]) for name in names if class_key(name) in described}
        return replace(prompts, descriptions=prompts.descriptions | own)

    def _texts(self, categories: Sequence[Category], reporter: Reporter) -> dict[int, Tensor]:
        """By label."""
        if self._text_mode == "none":
            return {}
        prompts, embedded = self._prompts(categories), {}
        if prompts:
            rows = self.encoders.texts(prompts, reporter)
            embedded = {
                name: text_table([own], self._text_mode)[0]
                for name, own in zip(prompts.descriptions, rows, strict=True)
            }
        texts = {label: embedded.get(c.name) if c.text is None else c.text for label, c in enumerate(categories, 1)}
        return {label: text for label, text in texts.items() if text is not None}

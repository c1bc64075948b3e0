"""The words that a model is given."""

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsscli.config.settings import Recipe
from fsscli.errors import FssError
from fsscli.models.registry import ARCHITECTURES


def text_table(embeddings: list[Tensor], mode: str) -> Tensor:
    """Each class's embeddings as [classes, n, d], padded with zeros."""
    table = pad_sequence(embeddings, batch_first=True)
    return table[:, :1] if mode == "single" else table


def text_mode(recipe: Recipe, training: bool = False) -> str:
    architecture = ARCHITECTURES[recipe.arch]
    mode = architecture.text_mode(recipe)
    if training or recipe.eval.text or mode == "none":
        return mode
    if architecture.needs_text(recipe):
        raise FssError(f"This {recipe.arch} model needs class names. Train one with --set {recipe.arch}.text=none.")
    return "none"

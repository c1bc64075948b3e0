"""The words that a model is given."""

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsscli.config.settings import Recipe
from fsscli.errors import FssError
from fsscli.models.registry import architecture


def text_table(embeddings: list[Tensor], mode: str) -> Tensor:
    """Each class's embeddings as [classes, n, d], padded with zeros."""
    table = pad_sequence(embeddings, batch_first=True)
    return table[:, :1] if mode == "single" else table


def text_mode(recipe: Recipe, training: bool = False) -> str:
    model = architecture(recipe.arch)
    mode = model.text_mode(recipe)
    if training or recipe.eval.text or mode == "none":
        return mode
    if model.needs_text(recipe):
        remedy = "Train one with --set mtgnet.text=none" if model.family == "mtgnet" else "Leave out --no-text"
        raise FssError(f"This {recipe.arch} model needs class names. {remedy}.")
    return "none"

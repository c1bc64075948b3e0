"""Few-shot semantic segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fsscli.errors import FssError

if TYPE_CHECKING:
    from fsscli.config.settings import Recipe, Section
    from fsscli.models.base import Architecture, Inputs, Output
    from fsscli.models.fusion.model import Fusion
    from fsscli.models.mfgnet.model import Mfgnet
    from fsscli.models.mtgnet.model import Mtgnet
    from fsscli.segmenter.decision import Prediction
    from fsscli.segmenter.segmenter import Segmenter

__all__ = [
    "Architecture", "FssError", "Fusion", "Inputs", "Mfgnet", "Mtgnet", "Output", "Prediction", "Recipe", "Section",
    "Segmenter", "__version__",
]  # fmt: skip
__version__ = "0.2.0"
_HOMES = {
    "config.settings": ("Recipe", "Section"),
    "models.base": ("Architecture", "Inputs", "Output"),
    "models.registry": ("Fusion", "Mfgnet", "Mtgnet"),
    "segmenter.segmenter": ("Prediction", "Segmenter"),
}


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that the command line starts at once."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fsscli.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Few-shot semantic segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fsscli.errors import FssError

if TYPE_CHECKING:
    from fsscli.segmenter.decision import Prediction
    from fsscli.segmenter.segmenter import Segmenter

__all__ = ["FssError", "Prediction", "Segmenter", "__version__"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("fsscli.segmenter.segmenter"), name)

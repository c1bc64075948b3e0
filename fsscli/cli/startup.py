"""Importing the models' libraries, which is most of a short command's time."""

import gc
import sys
from importlib import import_module


def import_models() -> None:
    """They make a million objects that never become garbage, so the collector passes over them, now and at exit."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import_module("fsscli.segmenter.segmenter")
    finally:
        gc.freeze()
        gc.enable()

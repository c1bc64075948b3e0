"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class FssError(Exception):
    """Bad input or state. The message says what is wrong, where, and what to do about it."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them when none is near."""
    options = {choice.casefold(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(name.casefold(), options, n=1)
    return f"Did you mean {options[nearest[0]]}?" if nearest else f"Choose from: {listed(options.values(), 100)}."


def listed(names: Iterable[str], most: int = 20) -> str:
    """With commas, and cut short if there are many."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")

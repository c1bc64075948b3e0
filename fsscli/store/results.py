"""One fold's scored episodes, with everything that they depended on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsscli.metrics import Scores
from fsscli.store.files import Damaged, load_arrays, save_arrays

ARRAYS = ("labels", "queries", "supports", "counts")


@dataclass(frozen=True)
class Result:
    scores: Scores
    facts: dict[str, Any]  # fold, run, recipe, data and so on: see docs/formats.md
    seconds: float = 0.0  # of the episode loop, if it has just run
    computed: int = 0  # distinct episodes that it predicted

    def save(self, path: Path) -> None:
        header = {"facts": self.facts, "classes": list(self.scores.classes.items())}
        save_arrays(path, "result", {name: getattr(self.scores, name) for name in ARRAYS}, header)

    @staticmethod
    def load(path: Path) -> "Result | None":
        try:
            arrays, header = load_arrays(path, "result")
        except (FileNotFoundError, Damaged):
            return None
        return Result(Scores(dict(header["classes"]), **arrays), header["facts"])

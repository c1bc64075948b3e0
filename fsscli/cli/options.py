"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fsscli.errors import FssError

if TYPE_CHECKING:
    from fsscli.experiments.session import Session

WORKDIR = Path("fss-work")


def imported(given: Any) -> Any:
    """Import the user's own classes among the values of --arch. Nothing else in a command imports any."""
    for name in [given] if isinstance(given, str) else given or []:
        if ":" in name:
            from fsscli.models.registry import admit

            admit(name)
    return given


Data = Annotated[
    Path | None, Option("--data", envvar="FSS_DATA", help="A labelled set. Default: the built-in shapes set.")
]
Workdir = Annotated[Path, Option("--workdir", envvar="FSS_WORKDIR", help="Holds indexes, banks, caches and runs.")]
Arch = Annotated[
    str | None,
    Option("--arch", callback=imported, help="mtgnet (the default), mfgnet, fusion, or your own MODULE:CLASS."),
]
RecipeName = Annotated[
    str | None, Option("--recipe", help="A recipe's name or file. Default: the paper's on PASCAL and COCO, else quick.")
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Fold = Annotated[str | None, Option("--fold", help="A fold such as 2, a list such as 0,2, or all. Default: 0.")]
Shots = Annotated[int | None, Option("--shots", help="Supports in an episode.")]
Seeds = Annotated[int | None, Option("--seeds", help="Number of seeds to score with.")]
Episodes = Annotated[int | None, Option("--episodes", help="Test episodes for each seed.")]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
NoText = Annotated[bool, Option("--no-text", help="Do not give the model the class's name.")]
Plan = Annotated[bool, Option("--plan", help="Print the work, time and disk that it needs, and stop.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on stdout.")]


def open_session(workdir: Path, data: Path | None, device: str = "cpu") -> "Session":
    from fsscli.cli.console import ConsoleReporter
    from fsscli.devices import keep_freed_memory
    from fsscli.experiments.session import Session

    keep_freed_memory()
    return Session(workdir, data, device, ConsoleReporter())


def parse_folds(text: str | None) -> list[int] | None:
    from fsscli.config.settings import ALL_FOLDS

    if text is None:
        return None
    if text.lower() == "all":
        return ALL_FOLDS
    parts = {part.strip() for part in text.split(",")}
    if not parts <= set(map(str, ALL_FOLDS)):
        raise FssError(f"--fold {text} is not a fold. Use 0, 1, 2, 3, a list such as 0,2, or all.")
    return sorted(map(int, parts))


def overrides(sets: list[str] | None, **sections: dict[str, Any]) -> dict[str, Any]:
    """``--set`` values, and over them the flags that stand for a setting."""
    from fsscli.config.recipe import parse_assignments

    flags = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return parse_assignments(sets or []) | {key: value for key, value in flags.items() if value is not None}


def check_output(path: Path | None, suffix: str) -> None:
    """Refuse, before any long work, an output that could only be a slip."""
    if path and (path.suffix.lower() != suffix or path.is_dir() or any(parent.is_file() for parent in path.parents)):
        raise FssError(f"{path} cannot be written. Give the path of a file that ends in {suffix}.")


def check_out_folder(out: Path) -> None:
    if any(path.is_file() for path in (out, *out.parents)):
        raise FssError(f"--out {out} is a file, or lies under one. Name a folder.")

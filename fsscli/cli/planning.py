"""Saying what a long command will do, before it does it."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Context
from typer.core import TyperCommand

from fsscli.errors import listed

if TYPE_CHECKING:
    from fsscli.experiments.plan import Plan
    from fsscli.experiments.session import Session
    from fsscli.formats.tables import Table


class AsTyped(TyperCommand):
    """Remembers its arguments, so that it can propose a variant of them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        return super().parse_args(ctx, args)


def reuse_line(context: Context, run: Path) -> str:
    words = ["fss", "ablate", *(word for word in context.meta["words"] if word != "--plan"), "--reuse", str(run)]
    return f"No cell needs a training of its own. To score them all on a finished run:\n  {shlex.join(words)}"


def title(arch: str, recipe: str, folds: Iterable[int] = ()) -> str:
    numbers = ", ".join(map(str, folds))
    return f"{arch} with {recipe}" + (f", fold {numbers}" if numbers else "")


def note_idle(session: "Session", overrides: Mapping[str, Any], idle: set[str]) -> None:
    if keys := [key for key in overrides if key in idle]:
        session.reporter.note(f"With the other settings as they are, these have no effect: {listed(keys)}.")


def tell(
    session: "Session",
    plan: "Plan",
    heading: str,
    stop: bool,
    as_json: bool,
    before: Sequence["Table"] = (),
    after: Sequence[str] = (),
    more: Mapping[str, Any] | None = None,
) -> bool:
    """Print the plan: as the command's result if it is to ``stop``, which is returned. ``more`` joins its JSON."""
    from fsscli.cli.console import finish, print_table

    table = plan.table(heading)
    table.notes += after
    if stop:
        session.group.leave()
        finish(
            as_json,
            session.dataset.title,
            {"plan": plan.summary() | {"notes": table.notes, **(more or {})}},
            [*before, table],
        )
    else:
        for part in (*before, table):
            print_table(part, stderr=True)
    return stop

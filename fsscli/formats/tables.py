"""One table, four outputs. Cells stay text in each of them."""

import csv
import html
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tabulate import LATEX_ESCAPE_RULES, tabulate

Value = str | int | float | None
# What tabulate does not escape. At the start of a row, a bracket or a star would belong to the line break before it.
LATEX_EXTRAS = str.maketrans({"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"})


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break a row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def show(value: Value) -> str:
    return "" if value is None else f"{value:.1f}" if isinstance(value, float) else printable(str(value))


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Value]]
    notes: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[list[Value]]:
        return [[*self.columns], *self.rows]

    def numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)

    def _laid_out(self, style: str, text: Callable[[Value], str]) -> str:
        head, *body = ([text(value) for value in line] for line in self.lines)
        sides = ["right" if self.numeric(column) else "left" for column in range(len(head))]
        return tabulate(body or [[""] * len(head)], head, style, disable_numparse=True, colalign=sides)

    def markdown(self) -> str:
        def text(value: Value) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", show(value))

        return "\n\n".join([f"## {text(self.title)}", self._laid_out("pipe", text), *map(text, self.notes)]) + "\n"

    def csv(self) -> str:
        def field(value: Value) -> Value:
            if isinstance(value, str):  # a spreadsheet would run it as a formula
                return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
            return round(value, 3) if isinstance(value, float) else value

        output = io.StringIO()
        csv.writer(output).writerows(map(field, row) for row in self.lines)
        return output.getvalue()

    def latex(self) -> str:
        """Needs the booktabs package."""
        caption = printable(" ".join([f"{self.title}.", *self.notes])).translate(str.maketrans(LATEX_ESCAPE_RULES))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", self._laid_out("latex_booktabs", show)]
        return "\n".join([*lines, r"\end{table}", ""]).translate(LATEX_EXTRAS)

    def html(self) -> str:
        def line(row: list[Value], tag: str) -> str:
            marks = [' class="number"' if self.numeric(column) else "" for column in range(len(row))]
            return "".join(f"<{tag}{m}>{html.escape(show(value))}</{tag}>" for m, value in zip(marks, row, strict=True))

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        notes = "".join(f'<p class="note">{html.escape(note)}</p>' for note in self.notes)
        return f'<div class="wide"><table><tr>{line(self.lines[0], "th")}</tr>{body}</table></div>{notes}'

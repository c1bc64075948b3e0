"""One table, four outputs. Cells stay text in each of them."""

import csv
import html
import io
import re
from dataclasses import dataclass, field

Value = str | int | float | None
LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}  # fmt: skip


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

    def markdown(self) -> str:
        def text(value: Value) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", show(value))

        rule = "|" + "".join("--:|" if self.numeric(column) else "---|" for column in range(len(self.columns)))
        head, *body = (f"| {' | '.join(map(text, row))} |" for row in self.lines)
        return "\n\n".join([f"## {text(self.title)}", "\n".join([head, rule, *body]), *map(text, self.notes)]) + "\n"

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

        def text(value: Value) -> str:
            return "".join(LATEX.get(character, character) for character in show(value))

        head, *body = (" & ".join(map(text, row)) + r" \\" for row in self.lines)
        alignment = "".join("r" if self.numeric(column) else "l" for column in range(len(self.columns)))
        caption = text(" ".join([f"{self.title}.", *self.notes]))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        return "\n".join(lines) + "\n"

    def html(self) -> str:
        def line(row: list[Value], tag: str) -> str:
            marks = [' class="number"' if self.numeric(column) else "" for column in range(len(row))]
            return "".join(f"<{tag}{m}>{html.escape(show(value))}</{tag}>" for m, value in zip(marks, row, strict=True))

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        notes = "".join(f'<p class="note">{html.escape(note)}</p>' for note in self.notes)
        return f'<div class="wide"><table><tr>{line(self.lines[0], "th")}</tr>{body}</table></div>{notes}'

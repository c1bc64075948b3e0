"""A finished grid as a table, a plot and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fsscli.config.grid import Cell, Grid, Published
from fsscli.data.dataset import BENCHMARKS
from fsscli.data.folds import FOLDS
from fsscli.experiments.report import plots
from fsscli.experiments.report.scores import caveats, mean_fb_iou, mean_miou
from fsscli.formats.names import benchmark_key
from fsscli.formats.tables import Table, Value
from fsscli.metrics import Scores, paired_interval
from fsscli.store.files import write_bytes, write_text
from fsscli.store.results import Result


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    settings: dict[str, Any]  # the cell's own, as the recipe reads them
    folds: list[Result]

    @property
    def scores(self) -> list[Scores]:
        return [result.scores for result in self.folds]

    @property
    def per_class(self) -> dict[str, float]:
        return {name: score for result in self.folds for name, score in result.scores.per_class.items()}

    def score(self, only: str | None) -> float | None:
        return mean_miou(self.folds) if only is None else self.per_class.get(only)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.cell.name,
            "settings": self.settings,
            "miou": mean_miou(self.folds),
            "fb_iou": mean_fb_iou(self.folds),
            "per_class": self.per_class,
            "runs": [result.facts["run"] for result in self.folds],
        }


def comparisons(grid: Grid, cells: Sequence[CellResult]) -> list[dict[str, Any]]:
    """Each cell against the reference: in mIoU, or in each of the grid's classes."""
    reference = next(cell for cell in cells if grid.reference in (None, cell.cell.name))
    tested = {benchmark_key(name): name for result in reference.folds for name in result.scores.classes.values()}
    subjects: list[str | None] = [tested[benchmark_key(name)] for name in grid.classes if benchmark_key(name) in tested]
    rows = []
    for only in subjects or [None]:
        for cell in cells:
            score, base = cell.score(only), reference.score(only)
            change, interval = None, None
            if cell is not reference and score is not None and base is not None:
                change, interval = score - base, paired_interval(cell.scores, reference.scores, only)
            paper = {benchmark_key(name): value for name, value in cell.cell.paper.items()}
            rows.append(
                {
                    "name": cell.cell.name,
                    "class": only,
                    "score": score,
                    "fb_iou": mean_fb_iou(cell.folds),
                    "change": change,
                    "interval": interval,
                    "paper": paper.get(benchmark_key(only or "miou")),
                    "folds": {result.facts["fold"]: result.scores.miou for result in cell.folds},
                }
            )
    return rows


def table(grid: Grid, cells: Sequence[CellResult], rows: list[dict[str, Any]]) -> Table:
    by_class, benchmark = rows[0]["class"] is not None, BENCHMARKS[grid.benchmark or "pascal"].name
    columns: dict[str, list[Value]] = {"class": [row["class"] for row in rows]} if by_class else {}
    columns["cell"] = [row["name"] for row in rows]
    if not by_class and len(rows[0]["folds"]) > 1:
        columns |= {f"fold {fold}": [row["folds"][fold] for row in rows] for fold in rows[0]["folds"]}
    columns["IoU" if by_class else "mIoU"] = [row["score"] for row in rows]
    if not by_class:
        columns["FB-IoU"] = [row["fb_iou"] for row in rows]
    columns["change"] = [row["change"] for row in rows]
    for side, name in enumerate(("95% from", "95% to")):
        columns[name] = [row["interval"][side] if row["interval"] else None for row in rows]
    notes = list(dict.fromkeys(note for cell in cells for note in caveats(cell.folds)))
    notes.append(
        f"Fold {', '.join(map(str, rows[0]['folds']))}. Changes are against {grid.reference or grid.cells[0].name}, "
        "with paired bootstrap intervals over query images; they leave out the variation between trainings."
    )
    if any(row["paper"] is not None for row in rows):
        columns["paper"] = [row["paper"] for row in rows]
        folds = ", ".join(map(str, grid.folds))
        notes.append(f"The paper's figures are for fold {folds} of the complete {benchmark}, and its own recipe.")
    lines = [list(row) for row in zip(*columns.values(), strict=True)]
    if grid.published and not by_class:
        published = [_published(row, list(rows[0]["folds"])) for row in grid.published]
        lines += [[row.get(name) for name in columns] for row in published]
        notes.append(f"Published rows are as the paper prints them, for the complete {benchmark}.")
    return Table(grid.title, list(columns), lines, notes)


def _published(row: Published, folds: list[int]) -> dict[str, Value]:
    """Its cells by column. If only some folds were scored, its mean is over those."""
    by_fold = {f"fold {fold}": row.folds[fold] for fold in folds if fold < len(row.folds)}
    cells: dict[str, Value] = {"cell": f"published: {row.name}", **by_fold}
    if len(folds) == len(FOLDS):
        return cells | {"mIoU": row.miou, "FB-IoU": row.fb_iou}
    return cells | {"mIoU": fmean(by_fold.values()) if len(by_fold) == len(folds) else None}


def write(folder: Path, summary: Table, cells: Sequence[CellResult], rows: list[dict[str, Any]]) -> list[Path]:
    texts = {"table.md": summary.markdown(), "table.csv": summary.csv(), "table.tex": summary.latex()}
    for name, text in texts.items():
        write_text(folder / name, text)
    keys = {key for cell in cells for key in cell.settings}
    values = [next(iter(cell.settings.values()), None) for cell in cells]
    if len(keys) == 1 and all(type(value) in (int, float) for value in values) and rows[0]["class"] is None:
        curves = {f"fold {fold}": (values, [row["folds"][fold] for row in rows]) for fold in rows[0]["folds"]}
        if len(curves) > 1:
            curves["mean"] = (values, [row["score"] for row in rows])
        figure = plots.lines(curves, keys.pop(), "mIoU", marker="o")
    else:
        names = [" ".join(filter(None, (row["class"], row["name"]))) for row in rows]
        series = {"measured": [row["score"] for row in rows], "paper": [row["paper"] for row in rows]}
        figure = plots.bars(names, {name: scores for name, scores in series.items() if any(scores)}, "IoU")
    write_bytes(folder / "plot.png", plots.png(figure, f"{summary.title}\n{cells[0].folds[0].facts['data_title']}"))
    return [folder / name for name in (*texts, "plot.png")]

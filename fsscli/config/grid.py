"""Ablation grids: named ones from recipes/grids, and those spelled out on the command line."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field

from fsscli.config import yamlfile
from fsscli.config.settings import MOST_FOLDS, Section
from fsscli.errors import FssError

MAX_CELLS = 256


class Cell(Section):
    name: str
    set: dict[str, Any] = {}
    paper: dict[str, float] = {}  # under miou, or a class's name


class Published(Section):
    """A row of a paper's table, shown beside the cells."""

    name: str
    miou: float
    folds: list[float] = []
    fb_iou: float | None = None


class Grid(Section):
    title: str
    cells: Annotated[list[Cell], Field(min_length=1, max_length=MAX_CELLS)]
    arch: str | None = None
    folds: Annotated[list[Annotated[int, Field(ge=0, lt=MOST_FOLDS)]], Field(min_length=1)] = [0]
    benchmark: Literal["pascal", "coco"] | None = None  # the one that the published figures are for
    published: list[Published] = []
    classes: list[str] = []  # scored one by one, instead of the mIoU
    reference: str | None = None  # the first cell if None


def load_grid(name: str) -> Grid:
    path = yamlfile.locate(name, yamlfile.shipped("recipes") / "grids", "grid")
    grid = yamlfile.validate(Grid, yamlfile.read(path), str(path))
    if grid.reference not in (None, *(cell.name for cell in grid.cells)):
        raise FssError(f"{path}: the reference {grid.reference} is not the name of a cell. Use one that is.")
    return grid


def parse_values(text: str, where: str) -> list[Any]:
    """``A,B,C``, or ``A:B`` and ``A:B:STEP`` with both ends included and a default step of 0.1."""
    if ":" not in text or any(mark in text for mark in ",[{/\\"):
        values = yamlfile.parse(f"[{text}]", where)
        if not values:
            raise FssError(f"{where} has no values. Write A,B,C or A:B:STEP.")
        return list(values)
    try:
        with_step = f"{text}:0.1" if text.count(":") == 1 else text
        first, last, step = map(Decimal, with_step.split(":"))
        if not all(number.is_finite() for number in (first, last, step)) or step <= 0 or last < first:
            raise ValueError
        count = int((last - first) / step) + 1
    except (ValueError, InvalidOperation, ArithmeticError):
        raise FssError(f"{where} {text} is not a range. Write LOW:HIGH or LOW:HIGH:STEP, such as 0.3:0.9.") from None
    if count > MAX_CELLS:
        raise FssError(f"{where} {text} has over {MAX_CELLS} values, the limit for a grid. Use a larger step.")
    numbers = dict.fromkeys([*(first + index * step for index in range(count)), last])
    return [format(number.normalize(), "f") for number in numbers]


def parse_axes(tau: str | None, vary: Sequence[str]) -> dict[str, list[Any]]:
    axes = {} if tau is None else {"mtgnet.tau": parse_values(tau, "--tau")}
    for assignment in vary:
        key, equals, values = (part.strip() for part in assignment.partition("="))
        if not equals or key in axes:
            raise FssError(f"--vary {assignment}: write KEY=A,B once for each key, such as mtgnet.taff=true,false.")
        axes[key] = parse_values(values, f"--vary {key}")
    return axes


def product_grid(axes: Mapping[str, list[Any]]) -> Grid:
    """Every combination of the values."""
    count = math.prod(map(len, axes.values()))
    if count > MAX_CELLS:
        raise FssError(f"The grid has {count:,} cells, and the limit is {MAX_CELLS}. Vary fewer values.")
    settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    names = [", ".join(f"{key.split('.')[-1]}={value}" for key, value in cell.items()) for cell in settings]
    return Grid(title=" by ".join(axes), cells=[Cell(name=n, set=s) for n, s in zip(names, settings, strict=True)])

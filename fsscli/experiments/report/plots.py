"""Charts. Matplotlib would read a pair of dollar signs in a name as a formula, so they are escaped."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def _canvas(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return figure, axes


def png(figure: Figure, title: str = "") -> bytes:
    if title:
        figure.suptitle(_plain(title), fontsize=10)
    output = io.BytesIO()
    figure.savefig(output, format="png", dpi=120)
    return output.getvalue()


def lines(curves: Mapping[str, tuple[Sequence[Any], Sequence[float]]], x: str, y: str, marker: str = "") -> Figure:
    figure, axes = _canvas(7.5, 4)
    for name, (places, values) in curves.items():
        order = np.argsort(places)
        axes.plot(np.take(places, order), np.take(values, order), marker=marker, label=_plain(name))
    axes.set(xlabel=_plain(x), ylabel=y)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return figure


def bars(names: Sequence[str], series: Mapping[str, Sequence[float | None]], unit: str) -> Figure:
    figure, axes = _canvas(7.5, 1.4 + len(names) * (0.1 + 0.16 * len(series)))
    height = 0.8 / max(len(series), 1)
    for number, (name, scores) in enumerate(series.items()):
        places = np.arange(len(names)) + (number + 0.5) * height - 0.4
        drawn = axes.barh(places, np.array(scores, float), height, label=_plain(name))
        axes.bar_label(drawn, ["" if score is None else f"{score:.1f}" for score in scores], padding=2, fontsize=7)
    axes.set_yticks(range(len(names)), map(_plain, names))
    axes.set(xlabel=unit, xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
    if len(series) > 1:
        figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def clusters(points: NDArray[Any], owners: NDArray[np.int64], names: Sequence[str]) -> Figure:
    """2-D ``points`` coloured by their owner, which is named at their middle."""
    side = max(8, len(names) ** 0.5 * 1.5)
    figure, axes = _canvas(side, side)
    for owner, name in enumerate(names):
        own = points[owners == owner]
        axes.scatter(own[:, 0], own[:, 1], s=28, color=colormaps["tab20"](owner % 20))
        axes.annotate(
            _plain(name), tuple(np.median(own, 0)), (0, 10), textcoords="offset points", ha="center", fontsize=8
        )
    axes.set_axis_off()
    return figure

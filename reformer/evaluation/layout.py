"""Grids and strips of panels, a column for each class. They never read names as markup."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reformer.data.signals import Signals
from reformer.evaluation.sets import present

Rows = Mapping[str, Signals]

REBUILT = "reconstructed"  # the row whose windows are those of the row "real", one for one
_CELL = 1.9  # inches


def one_window(rows: Rows, quantile: float) -> Rows:
    """Of each class, the window at that quantile of power. Reconstructions show the real row's window."""
    picked = {}
    for role, signals in rows.items():
        guide = rows.get("real", signals) if role == REBUILT else signals
        indices = []
        for name in present(signals):
            own, guiding = (np.flatnonzero(s.labels == s.classes.index(name)) for s in (signals, guide))
            order = np.argsort(np.linalg.norm(guide.iq[guiding].astype(complex), axis=1))
            indices.append(own[order[int(quantile * len(order))]])
        picked[role] = signals[indices]
    return picked


def names_in(rows: Rows) -> list[str]:
    names = [name for part in rows.values() for name in present(part)]
    if not names:
        raise ValueError("there are no windows to plot")
    return list(dict.fromkeys(names))


def cells(rows: Rows, classes: list[str]) -> Iterator[tuple[int, int, str, np.ndarray]]:
    """(column, row, the row's label, windows) wherever an entry has windows of a class."""
    for row, (label, signals) in enumerate(rows.items()):
        for index in np.unique(signals.labels):
            yield classes.index(signals.classes[index]), row, label, signals.iq[signals.labels == index]


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def grid(rows: Rows, draw: Callable[[Axes, str, np.ndarray, str], None]) -> Figure:
    classes = names_in(rows)
    width, height = _CELL * len(classes) + 0.4, _CELL * len(rows) + 0.4
    figure = Figure((width, height))
    figure.subplots_adjust(0.35 / width, 0.05 / height, 1 - 0.05 / width, 1 - 0.35 / height, 0.05, 0.05)
    panels = figure.subplots(len(rows), len(classes), sharex="col", sharey="col", squeeze=False)
    for column, row, _, iq in cells(rows, classes):
        draw(panels[row, column], classes[column], iq, f"C{row}")
    for axes, name in zip(panels[0], classes, strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_title(_short(name), fontsize=10, parse_math=False)
    for axes, label in zip(panels[:, 0], rows, strict=True):
        axes.set_ylabel(_short(label), parse_math=False)
    return figure


def strip(titles: list[str], across: str, up: str) -> tuple[Figure, list[Axes]]:
    width = _CELL * max(len(titles), 2.5) + 0.4  # room for the legend
    figure = Figure((width, 2.4))
    figure.subplots_adjust(0.6 / width, 0.19, 1 - 0.05 / width, 0.76, 0.3)
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(_short(title), fontsize=10, parse_math=False)
        axes.set_xlabel(across, fontsize=8)
        axes.tick_params(labelsize=7)
        axes.locator_params(nbins=4)
    panels[0].set_ylabel(up, fontsize=8)
    return figure, panels


def with_legend(figure: Figure) -> Figure:
    entries = {
        artist.get_label(): artist for axes in figure.axes for artist in axes.get_legend_handles_labels()[0]
    }
    legend = figure.legend(
        handles=list(entries.values()), loc="upper left", ncols=4, fontsize=8, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure

"""Figures of what the blind receivers see."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reformer.evaluation.layout import Rows, cells, grid, names_in, one_window, strip, with_legend
from reformer.evaluation.receivers.baseband import spread
from reformer.evaluation.receivers.fsk import GRID, FskReceiver
from reformer.evaluation.receivers.pulses import runs

_TRACES = 300  # in an eye
_SYMBOLS = 40  # of a window's frequency


def eyes(rows: Rows, receivers: Mapping[str, FskReceiver]) -> Figure:
    """Two symbols of the discriminator's output, overlaid, with the decision in the middle."""

    def draw(axes: Axes, name: str, iq: np.ndarray, colour: str) -> None:
        eye = receivers[name].eye(spread(iq, 24))
        traces = np.lib.stride_tricks.sliding_window_view(eye.trace, 2 * GRID + 1, 1)[:, ::GRID]
        shown = spread(traces[eye.on[:, 1 : 1 + traces.shape[1]]], _TRACES)
        if len(shown):
            axes.plot(shown.T, color=colour, lw=0.5, alpha=0.25)
        _mark_levels(axes, receivers[name].levels)

    return grid(rows, draw)


def frequencies(rows: Rows, receivers: Mapping[str, FskReceiver]) -> Figure:
    """The discriminator's output for one of each class's stronger windows, with a dot at each decision."""

    def draw(axes: Axes, name: str, iq: np.ndarray, colour: str) -> None:
        eye = receivers[name].eye(iq)
        trace = eye.trace[0, GRID * eye.on[0].argmax() :][: GRID * _SYMBOLS]
        axes.plot(trace, ".-", color=colour, lw=0.6, ms=3, markevery=GRID)
        _mark_levels(axes, receivers[name].levels)

    return grid(one_window(rows, 0.75), draw)


def pulse_widths(rows: Rows) -> Figure:
    """Histograms of widths on a logarithmic scale, pulses upwards and gaps downwards."""
    classes = names_in(rows)
    figure, panels = strip(classes, "width, samples", "gaps, pulses")
    for column, index, label, iq in cells(rows, classes):
        found, edges = runs(iq, keyed_only=False), np.geomspace(3, iq.shape[1], 50)
        for on, sign in ((1, 1), (0, -1)):
            counts = np.histogram(found[found[:, 1] == on, 2], edges)[0]
            panels[column].stairs(
                sign * counts / max(float(counts.sum()), 1), edges, color=f"C{index}", label=label
            )
        panels[column].set_xscale("log")
    return with_legend(figure)


def _mark_levels(axes: Axes, levels: int) -> None:
    for level in range(1 - levels, levels, 2):
        axes.axhline(level, color="0.5", lw=0.5, ls=":")
    axes.set_ylim(-1.5 * levels, 1.5 * levels)

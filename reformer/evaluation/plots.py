"""Figures of signals and of training. They use no pyplot state."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import fft

from reformer.evaluation import radio
from reformer.evaluation.evm import Modulations, demodulate, points_of
from reformer.evaluation.layout import Rows, cells, grid, names_in, one_window, strip, with_legend
from reformer.evaluation.receivers.baseband import spread
from reformer.evaluation.receivers.linear import LinearReceiver
from reformer.evaluation.receivers.ofdm import OfdmReceiver

_POINTS = 4096  # samples behind one constellation


def constellations(
    rows: Rows,
    modulations: Modulations | None = None,
    receivers: Mapping[str, LinearReceiver | OfdmReceiver] | None = None,
) -> Figure:
    """A row for each entry and a column for each class: symbols after a matched filter, or else raw I/Q.

    receivers: blind ones, for the classes whose modulation is not named or has too few symbols a window.
    """

    def draw(axes: Axes, name: str, iq: np.ndarray, colour: str) -> None:
        iq = spread(iq, max(4, _POINTS // iq.shape[1]))
        points = points_of(name, modulations)
        symbols = np.empty(0) if points is None else np.concatenate(demodulate(iq, points)[0])
        if not len(symbols) and receivers and name in receivers:
            received = receivers[name].symbols(iq)
            symbols = received.values[received.on]
        if len(symbols):
            shown, reach = symbols, 1.9 if points is None else 1.3 * abs(points).max()
            axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        else:
            shown = (iq if points is None else radio.unit_power(iq)).ravel()
            axes.update_datalim(np.outer([-1, 1], [1, 1]) * abs(shown).max())
        axes.plot(shown.real, shown.imag, ".", color=colour, ms=4 if len(symbols) else 2.5, mew=0, alpha=0.5)
        axes.set_box_aspect(1)

    return grid(rows, draw)


def waveforms(rows: Rows) -> Figure:
    """I and Q over the first 256 samples of each class's window of median power."""

    def draw(axes: Axes, name: str, iq: np.ndarray, colour: str) -> None:
        x = iq[0, :256]
        axes.plot(x.imag, color="0.65", lw=0.6)
        axes.plot(x.real, color=colour, lw=0.6)

    return grid(one_window(rows, 0.5), draw)


def spectrograms(rows: Rows) -> Figure:
    """Time across and frequency up, over 60 dB, for one of each class's stronger windows."""

    def draw(axes: Axes, name: str, iq: np.ndarray, colour: str) -> None:
        x = iq[0]
        size = min(64, len(x))
        frames = np.lib.stride_tricks.sliding_window_view(x, size)[:: max(1, len(x) // 128)]
        level = radio.decibels(radio.power(fft.fftshift(fft.fft(frames * radio.hann(size)), axes=1))).T
        axes.imshow(level, vmin=level.max() - 60, origin="lower", aspect="auto", extent=(0, 1, 0, 1))

    return grid(one_window(rows, 0.9), draw)


def spectra(rows: Rows) -> Figure:
    """Each class's mean spectrum, with a line for each entry."""
    classes = names_in(rows)
    figure, panels = strip(classes, "cycles a sample", "dB")
    for column, index, label, iq in cells(rows, classes):
        level = radio.mean_spectrum_db(iq)
        frequency = (np.arange(len(level)) + 0.5) / len(level) - 0.5
        panels[column].plot(frequency, level, color=f"C{index}", lw=1, label=label)
    return with_legend(figure)


def amplitudes(rows: Rows) -> Figure:
    """Histograms of each class's sample magnitudes, with a line for each entry."""
    classes = names_in(rows)
    figure, panels = strip(classes, "magnitude", "share of samples")
    for column, index, label, iq in cells(rows, classes):
        magnitude = abs(spread(iq, 200)).ravel().astype(float)
        counts, edges = np.histogram(magnitude, 50, (0, 1.02 * magnitude.max() or 1))
        panels[column].stairs(counts / len(magnitude), edges, color=f"C{index}", label=label)
    return with_legend(figure)


def codebook_usage(counts: Mapping[str, Mapping[str, Sequence[int]]]) -> Figure:
    """Histograms of tokens, from {class: {entry: the count of each code}}."""
    figure, panels = strip(list(counts), "code", "share of tokens")
    for axes, entries in zip(panels, counts.values(), strict=True):
        for index, (label, count) in enumerate(entries.items()):
            axes.stairs(np.divide(count, max(sum(count), 1)), color=f"C{index}", alpha=0.7, label=label)
    return with_legend(figure)


def losses(history: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Loss curves, from {stage: [(step, training loss, validation loss), ...]}."""
    figure, panels = strip(list(history), "step", "loss")
    for axes, records in zip(panels, history.values(), strict=True):
        step, *curves = np.array(records, float).reshape(-1, 3).T
        for curve, label in zip(curves, ("training", "validation"), strict=True):
            axes.plot(step, curve, ".-", ms=3, lw=1, label=label)
    return with_legend(figure)

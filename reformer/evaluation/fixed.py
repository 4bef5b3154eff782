"""Content that is the same in all captures of a class, such as a remote control's code or a sync word.

A model learns it, so sharing the model shares it, and the search for copies excuses it as the class's nature.
Content is read from y[n] conj(y[n - lag]), which keeps keying, frequency and phase steps and loses the
carrier. A stretch of that from one window is sought in the others by its normalised correlation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from reformer.evaluation.radio import power, unit_power
from reformer.evaluation.receivers import baseband
from reformer.evaluation.receivers.bank import LONGEST, SHORTEST

CAPTURE_SHARE = 0.8  # of the recordings, that must hold it
WINDOW_SHARE = 0.5  # of the windows, where recordings are unknown: some windows miss it or cut it
# A stretch says enough if it crosses its mean so often, and correlates no more than this by chance.
# Pulse codes need the second pair, as their edges fall on one grid whatever the bits; so do two captures.
_TELLING = ((10, 0.42), (30, 0.8))
_MATCH = 0.2  # of the way from a correlation of 1 down to chance
_MOST_SAMPLES = 2**16  # that are searched
_PERIODIC = 0.8  # a stretch that correlates so well with itself, shifted, is a tone or a preamble
_LULL = 1 / 3  # of a stretch: one that rests longer holds a burst's edge, which any burst matches
_SOURCES = 8  # windows, of the first three captures, that stretches are taken from
_STRETCHES = 3  # of one length, from one window


@dataclass(frozen=True, eq=False)
class FixedContent:
    stretch: np.ndarray
    bandwidth: float
    bar: float  # the correlation that counts as a repeat

    @property
    def samples(self) -> int:
        """The length of the stretch that identifies it. The content may be longer."""
        return len(self.stretch) * _hop(self.bandwidth)

    def repeated_by(self, iq: np.ndarray) -> np.ndarray:
        """Mask of the windows that hold it."""
        return _correlation(_content(iq, self.bandwidth), self.stretch[None])[0].max(1) > self.bar


def fixed_content(iq: np.ndarray, recording: np.ndarray | None = None) -> FixedContent | None:
    """What the windows (N, L) of one class repeat across captures, or None.

    recording: each window's capture. With fewer than two, each window counts as a capture.
    """
    if len(iq) < 2 or iq.shape[1] < SHORTEST:
        return None
    if recording is None or len(np.unique(recording)) < 2:
        recording = np.arange(len(iq))
    capture = np.unique(recording, return_inverse=True)[1]
    # A few captures, each with as many windows as can be afforded.
    budget = max(12, _MOST_SAMPLES // iq.shape[1])
    chosen = baseband.spread(np.unique(capture), max(6, budget * (capture.max() + 1) // len(iq)))
    rows = baseband.spread(np.flatnonzero(np.isin(capture, chosen)), budget)
    iq, capture = baseband.strongest_stretch(iq[rows], LONGEST), capture[rows]
    captures = len(np.unique(capture))
    needed = max((CAPTURE_SHARE if captures < len(iq) else WINDOW_SHARE) * captures, min(captures, 3))

    bandwidth = baseband.occupied_bandwidth(baseband.probes(iq))
    content = _content(iq, bandwidth)
    best, most = None, (0, False)
    sources = baseband.spread(content[np.isin(capture, np.unique(capture)[:3])], _SOURCES)
    for stretches, crossings in _stretches(sources):
        for stretch, crossed, found in zip(
            stretches, crossings, _correlation(content, stretches), strict=True
        ):
            chance = np.quantile(found, 0.95)
            bar = float(1 - _MATCH * (1 - chance))
            holders = len(np.unique(capture[found.max(1) > bar]))
            telling = any(
                crossed >= fewest and chance <= highest for fewest, highest in _TELLING[captures < 3 :]
            )
            # Of equals the shortest wins, as fewer windows cut it, unless it only just says enough.
            merit = holders, crossed >= 1.4 * _TELLING[0][0]
            if telling and holders >= needed and merit > most:
                best, most = FixedContent(stretch, bandwidth, bar), merit
    return best


def _hop(bandwidth: float) -> int:
    """Samples between two points of content. The lag is two hops."""
    return int(np.clip(0.25 / bandwidth, 1, 8))


def _content(iq: np.ndarray, bandwidth: float) -> np.ndarray:
    hop = _hop(bandwidth)
    y = baseband.channel_filter(unit_power(iq.astype(complex)), bandwidth)
    return ndimage.uniform_filter1d(y[:, 2 * hop :] * y[:, : -2 * hop].conj(), 2 * hop + 1)[:, ::hop]


def _stretches(sources: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length: stretches about their means, and how often each swings from one side to the other."""
    for length in (round(48 * 1.5**step) for step in range(8)):
        if length > 0.9 * sources.shape[1]:
            return
        views = np.lib.stride_tricks.sliding_window_view(sources, length, 1)[:, :: length // 6]
        views = views - views.mean(2, keepdims=True)
        along = (views * baseband.phasor(-np.angle((views**2).sum(2, keepdims=True)) / 2)).real
        side = np.sign(along) * (abs(along) > 0.3 * along.std(2, keepdims=True))
        last = np.maximum.accumulate(np.where(side != 0, np.arange(length), 0), 2)
        crossed = np.diff(np.take_along_axis(side, last, 2)) ** 2 == 4
        # A phase step is one narrow spike, whose two crossings say the same.
        rarer = np.minimum((along > 0).mean(2), (along < 0).mean(2))
        crossings, place = crossed.sum(2) * np.minimum(1, 2.5 * rarer), np.arange(length - 1)
        lull = (place - np.maximum.accumulate(crossed * place, 2)).max(2)
        lags = np.arange(length // 8, length // 2)
        echo = (abs(fft.ifft(power(fft.fft(views, 2 * length)))[..., lags]) / (length - lags)).max(2)
        # The strongest of those that say enough, since noise swings too.
        strength = power(views).mean(2)
        merit = (
            strength * (crossings >= _TELLING[0][0]) * (echo < _PERIODIC * strength) * (lull < _LULL * length)
        )
        picked = np.arange(len(views))[:, None], np.argsort(-merit, 1, kind="stable")[:, :_STRETCHES]
        if (good := merit[picked] > 1e-6).any():
            yield views[picked][good], crossings[picked][good]


def _correlation(content: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """(stretches, windows, shifts): from 0 to 1, whatever the gain, the mean and the phase."""
    length, size = stretches.shape[1], fft.next_fast_len(content.shape[1])
    shifts = content.shape[1] - length + 1
    products = fft.ifft(fft.fft(content, size) * fft.fft(stretches, size).conj()[:, None])[..., :shifts]
    totals = [np.pad(part, ((0, 0), (1, 0))).cumsum(1) for part in (content.astype(complex), power(content))]
    total, energy = (part[:, length:] - part[:, :shifts] for part in totals)
    spread = np.maximum(energy - power(total) / length, 1e-6 * length)
    return abs(products) / np.sqrt(spread * power(stretches).sum(1)[:, None, None])

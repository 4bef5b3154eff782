"""Filters that are applied as samples are read: to a band, to another rate, and to the analytic signal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
from scipy import signal

from reformer.data.labels import UNLABELLED
from reformer.data.source import BATCH, Read, Source

MAX_RATIO = 1000  # between two sample rates
_MAX_TERM = 2**14  # of the ratio as a fraction, which holds 12,000 / 12,001 and any other to 31 ppm
_KAISER = ("kaiser", 8.0)  # side lobes 80 dB down
_RESAMPLER_ZEROS = 24  # on each side of its sinc: flat over 89% of the narrower band
_HILBERT_TAPS = 2049  # flat to within 0.13% of the sample rate from DC and from Nyquist


def read_band(read: Read, length: int, first: int, stop: int, low: float, high: float) -> np.ndarray:
    """Samples `first` to `stop`, with all outside the band 60 dB down. The band stays where it is."""
    width = high - low
    count, beta = signal.kaiserord(60, max(width / 5, 1e-3))  # an edge is a tenth of the band wide
    half = count // 2
    taps = signal.firwin(2 * half + 1, min(width, 0.999), window=("kaiser", beta))
    taps = taps * np.exp(1j * np.pi * (low + high) * np.arange(-half, half + 1))
    return _single(signal.oaconvolve(_padded(read, length)(first - half, stop + half), taps, "valid"), first)


def analytic(source: Source) -> Source:
    """x + jH{x}, for a real x: its positive frequencies, at the same sample rate."""
    lags = np.arange(_HILBERT_TAPS) - _HILBERT_TAPS // 2
    hilbert = np.where(lags % 2, 2 / np.pi / np.where(lags, lags, 1), 0)
    taps = (lags == 0) + 1j * hilbert * signal.get_window(_KAISER, _HILBERT_TAPS, fftbins=False)

    def process(rows: np.ndarray) -> np.ndarray:
        return signal.fftconvolve(rows, taps[None], axes=1)[:, -lags[0] : lags[0]]

    return replace(_filtered(source, process, 1, 1, _HILBERT_TAPS // 2), real=False)


def resampled(source: Source, old_rate: float, rate: float) -> Source:
    """The same signal at `rate`, with its spans where they were in time."""
    if not 1 / MAX_RATIO <= rate / old_rate <= MAX_RATIO:
        raise ValueError(f"{old_rate:.10g} Hz is more than {MAX_RATIO} times from {rate:.10g} Hz")
    ratio = Fraction(min(rate, old_rate) / max(rate, old_rate)).limit_denominator(_MAX_TERM)
    up, down = (ratio if rate < old_rate else 1 / ratio).as_integer_ratio()
    if up == down:
        return replace(source, sample_rate=rate)

    def process(rows: np.ndarray) -> np.ndarray:
        return signal.resample_poly(rows, up, down, axis=1, window=_low_pass(max(up, down)))

    reach = _RESAMPLER_ZEROS * max(up, down) // up + 1
    result = _filtered(source, process, up, down, -(-reach // down) * down)
    spans = replace(source.spans, fields=dict(source.spans.fields))
    if source.window and result.window:
        spans.first = spans.first // source.window * result.window
        spans.stop = spans.first + result.window
    else:
        spans.first, spans.stop = spans.first * up // down, spans.stop * up // down
    if "start" in spans.fields:
        spans.fields["start"] = spans.fields["start"] * up // down
    if "frequency_offset" in spans.fields:
        spans.fields["frequency_offset"] = spans.fields["frequency_offset"] * (down / up)
    if spans.band is not None:
        spans.band = np.clip(spans.band * down / up, -0.5, 0.5)
        spans.labels = np.where(spans.band[:, 0] == spans.band[:, 1], UNLABELLED, spans.labels)
    return replace(result, sample_rate=rate, spans=spans, origin=source.origin * up // down)


@cache
def _low_pass(factor: int) -> np.ndarray:
    return signal.firwin(2 * _RESAMPLER_ZEROS * factor + 1, 1 / factor, window=_KAISER)


def _filtered(
    source: Source, process: Callable[[np.ndarray], np.ndarray], up: int, down: int, margin: int
) -> Source:
    """`process` makes `up` samples for each `down` along rows, from those within `margin` of them."""
    old, window = source.window, source.window and round(source.window * up / down)
    if window == 0:
        raise ValueError(f"its windows of {old} samples are less than one sample long at the new rate")
    step = min(BATCH, BATCH * up // down)

    def from_stream(padded: Read, first: int, stop: int) -> np.ndarray:
        begin, end = first // up * down - margin, -(-stop * down // up) + margin
        skipped = first - begin // down * up
        return process(padded(begin, end)[None])[0, skipped : skipped + stop - first]

    def from_windows(padded: Read, first: int, stop: int) -> np.ndarray:
        """Each on its own, since neighbours have nothing in common."""
        assert old and window
        row = first // window
        rows = padded(row * old, -(-stop // window) * old).reshape(-1, old)
        return process(rows)[:, :window].ravel()[first - row * window : stop - row * window]

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            piece = from_windows if window else from_stream
            parts = [_single(piece(padded, i, min(i + step, stop)), i) for i in range(first, stop, step)]
            return np.concatenate(parts)

        with source.checked() as read_original:
            padded = _padded(read_original, source.length)
            yield read

    length = source.length // old * window if old and window else source.length * up // down
    return replace(source, length=length, open=opened, window=window, original=source.original or source)


def _padded(read: Read, length: int) -> Read:
    """In double precision, where sums cannot overflow, and with zeros beyond both ends.

    What the last call read is not read again: a step back in a compressed file starts it over.
    """
    last_begin, last = 0, np.empty(0, np.complex64)

    def padded(first: int, stop: int) -> np.ndarray:
        nonlocal last_begin, last
        begin, end = max(first, 0), min(stop, length)
        known = last[begin - last_begin : end - last_begin] if begin >= last_begin else last[:0]
        rest = [read(begin + len(known), end)] if begin + len(known) < end else []
        last_begin, last = begin, np.concatenate([known, *rest])
        return np.pad(last.astype(complex), (begin - first, stop - end))

    return padded


def _single(samples: np.ndarray, first: int) -> np.ndarray:
    if abs(samples).max() > np.finfo(np.float32).max:
        raise ValueError(f"its samples from {first} on are too large to filter in float32")
    return samples.astype(np.complex64)

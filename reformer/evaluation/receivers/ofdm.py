"""A blind receiver for OFDM with a cyclic prefix, and the EVM of its subcarriers.

The prefix makes x[n] conj(x[n + N]) steady once a symbol. That gives the FFT size N, and each window's timing
and fractional carrier offset (van de Beek). On the grid Y[symbol, subcarrier], the fourth power gives the
phase slopes along both axes. Decisions then fit a channel H that is smooth across the subcarriers, and each
symbol's common phase. The EVM is from the median error, which pilots do not move:
    EVM = median |Y / H - nearest point|^2 / ln 2.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import fft, ndimage

from reformer.evaluation.radio import decibels, power, unit_power
from reformer.evaluation.receivers.baseband import masked_mean, phasor
from reformer.evaluation.receivers.constellations import SQUARE, Constellation, named
from reformer.evaluation.receivers.linear import Symbols
from reformer.evaluation.receivers.opening import opens

SMALLEST_FFT = 16
_PROMINENT = 4.0  # times the autocorrelation's power at the lags near by, which a prefix must reach
_PREFIX_SHARES = (1 / 4, 1 / 8, 1 / 16)  # tried beside those that the symbols' period suggests
_CLEAR = 0.25  # nats saved a subcarrier: points spread evenly over a square save about 0
_USED = 0.15  # of a strong subcarrier's power
_MOST_SYMBOLS = 12  # of a window
_POINTS_A_TERM = 80  # of the channel's polynomial
_MOST_TERMS = 10
_PRIOR = 48  # points' worth of belief that the channel is flat


@dataclass(frozen=True)
class OfdmReceiver:
    """`measure` gives each window's subcarrier EVM in dB, on whichever of `constellations` suits it."""

    label: ClassVar[str] = "subcarrier EVM"
    fft_size: int
    prefixes: tuple[int, ...]
    constellations: tuple[Constellation, ...]
    mistuning: float = 0  # subcarrier spacings: the control's

    def __str__(self) -> str:
        prefixes = " or ".join(map(str, self.prefixes))
        points = " or ".join(each.name for each in self.constellations)
        return f"OFDM of {points}, FFT size {self.fft_size}, prefix {prefixes}"

    def measure(self, iq: np.ndarray) -> np.ndarray:
        return decibels(self.symbols(iq).error)

    def symbols(self, iq: np.ndarray) -> Symbols:
        return self._receive(unit_power(iq))[0]

    def _receive(self, iq: np.ndarray) -> tuple[Symbols, np.ndarray, np.ndarray]:
        """With each window's choice among the constellations, and the nats a subcarrier that it saves."""
        grid, on = self._grid(iq)
        grid = _align(grid, on)
        flat, rows = on.reshape(len(on), -1), np.arange(len(on))
        errors, values, savings = [], [], []
        for points in self.constellations:
            z = _equalise(grid, on, points).reshape(flat.shape)
            ordered = np.sort(np.where(flat, power(z - points.nearest(z)), np.inf))
            error = np.clip(ordered[rows, flat.sum(1) // 2] / np.log(2), 1e-9, 1)
            errors.append(error)
            values.append(z)
            savings.append(points.saving(error))
        choice = np.argmax(savings, 0)
        error, z, saved = (np.array(each)[choice, rows] for each in (errors, values, savings))
        return Symbols(error, z, flat), choice, saved

    def _grid(self, iq: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Y (N, symbols, subcarriers) at unit power, and the mask of the places that carry something."""
        size, rows = self.fft_size, np.arange(len(iq))
        count = int(np.clip(iq.shape[1] // (size + min(self.prefixes)), 1, _MOST_SYMBOLS))
        scores, *found = zip(
            *(_synchronise(iq, size, prefix, count) for prefix in self.prefixes), strict=True
        )
        starts, whole, offset = (np.array(each)[np.argmax(scores, 0), rows] for each in found)
        time = np.minimum(starts, iq.shape[1] - size)[..., None] + np.arange(size)
        carrier = phasor(-2 * np.pi * (offset + self.mistuning)[:, None, None] * time / size)
        grid = fft.fftshift(fft.fft(iq[rows[:, None, None], time] * carrier), 2)

        level = masked_mean(power(grid).swapaxes(1, 2), whole[:, None])[..., 0]
        # A few symbols cannot tell an empty subcarrier from an inner point: there, only the band's edges
        # count.
        level = np.where(whole.sum(1, keepdims=True) < 4, ndimage.grey_closing(level, (1, 9)), level)
        used = level > _USED * np.quantile(level, 0.75, axis=1, keepdims=True)
        on = whole[..., None] & used[:, None]
        rms = np.sqrt(masked_mean(power(grid).reshape(len(iq), -1), on.reshape(len(iq), -1)))
        return (grid * on / (rms[..., None] + 1e-20)).astype(np.complex64), on


def tune(probes: np.ndarray) -> OfdmReceiver | None:
    """The receiver for these windows, or None if they have no cyclic prefix or no constellation under it."""
    best, most = None, 0.0
    for size in repeat_lags(probes):
        receiver = OfdmReceiver(size, _prefixes(probes, size), tuple(map(named, SQUARE)))
        if not receiver.prefixes:
            continue
        _, choice, saved = receiver._receive(probes)
        if (merit := saved[saved > _CLEAR].sum()) > most:
            # Windows may differ in constellation, but a hard one must not be excused as a coarser one.
            in_use = tuple(receiver.constellations[i] for i in np.unique(choice[saved > _CLEAR]))
            best, most = replace(receiver, constellations=in_use), merit
    if best is None:
        return None
    tuned, mistuned = best.symbols(probes), replace(best, mistuning=0.5).symbols(probes)
    points = max(float(tuned.on.sum(1).mean()), 1)
    return best if opens(np.sqrt(tuned.error), np.sqrt(mistuned.error), points) else None


def repeat_lags(iq: np.ndarray) -> list[int]:
    """Up to two lags that stand out in the autocorrelation, as the FFT size does."""
    length = iq.shape[1]
    limited = np.sign(iq)  # so that a loud preamble counts no more than its length
    correlation = power(fft.ifft(power(fft.fft(limited, 2 * length)))[:, : length * 3 // 4]).mean(0) + 1e-9
    prominence = correlation / ndimage.median_filter(correlation, 17, mode="nearest")
    prominence[
        (correlation < ndimage.maximum_filter1d(correlation, 5))
        | (np.arange(len(correlation)) < SMALLEST_FFT)
    ] = 0
    return [int(lag) for lag in np.argsort(-prominence, kind="stable")[:2] if prominence[lag] > _PROMINENT]


def _prefixes(iq: np.ndarray, size: int) -> tuple[int, ...]:
    """The lengths that fit best in a fifth of the windows or more."""
    length = iq.shape[1]
    tried = {round(size * share) for share in _PREFIX_SHARES}
    if length >= 4 * size:  # the products x[n] conj(x[n + N]) have a line at the symbol rate
        prefixes = np.arange(max(2, size // 32), size // 2 + 1)
        products = np.sign(iq[:, size:] * iq[:, :-size].conj())
        products -= products.mean(1, keepdims=True)
        lines = abs(products @ phasor(-2 * np.pi * np.arange(length - size)[:, None] / (size + prefixes)))
        tried |= {int(prefixes[lines.sum(0).argmax()]) + near for near in (-1, 0, 1)}
    possible = [prefix for prefix in sorted(tried) if 2 <= prefix < length - size]
    if not possible:
        return ()
    votes = np.bincount(np.argmax([_synchronise(iq, size, prefix, 1)[0] for prefix in possible], 0))
    liked = [
        possible[i] for i in np.argsort(-votes, kind="stable") if votes[i] >= min(len(iq) / 5, votes.max())
    ]
    return tuple(sorted(p for i, p in enumerate(liked) if all(abs(p - better) > 2 for better in liked[:i])))


def _synchronise(iq: np.ndarray, size: int, prefix: int, count: int) -> tuple[np.ndarray, ...]:
    """For each window: (score, the FFT's start for `count` symbols, mask of those of one burst, offset).

    The score is the prefixes' log likelihood, and the carrier offset is in subcarrier spacings.
    """
    period, length, rows = size + prefix, iq.shape[1], np.arange(len(iq))[:, None]

    def sums(values: np.ndarray) -> np.ndarray:
        """Over a prefix from each sample on, padded to whole periods."""
        total = np.pad(values, ((0, 0), (1, 0))).cumsum(1)
        total = total[:, prefix:] - total[:, :-prefix]
        return np.pad(total, ((0, 0), (0, -total.shape[1] % period)))

    level = power(iq)
    products = sums((iq[:, size:] * iq[:, :-size].conj()).astype(complex))
    energy = sums(level[:, size:] + level[:, :-size]) / 2
    likeness = abs(products) / (energy + 0.001 * prefix)  # the floor keeps idle air out
    # A training sequence repeats all along, and a data symbol only in its prefix.
    training = ndimage.grey_opening(likeness, (1, period // 2), mode="constant") > 0.7
    likeness[training] = 0
    likeness, products = (each.reshape(len(iq), -1, period) for each in (likeness, products))
    evidence = -prefix * np.log1p(-(np.minimum(likeness, 0.995) ** 2)).sum(1)
    start = evidence.argmax(1)[:, None]
    likeness, products = likeness[rows, :, start][:, 0], products[rows, :, start][:, 0]

    # Another burst has another phase, so only one unbroken run of symbols is taken.
    present, place = likeness > 0.75 * likeness.max(1, keepdims=True), np.arange(likeness.shape[1])
    run = place - np.maximum.accumulate(np.where(present, -1, place), 1)
    longest, last = run.max(1, keepdims=True), run.argmax(1)[:, None]
    offset = np.angle((products * ((place > last - longest) & (place <= last))).sum(1)) / (2 * np.pi)
    longest -= longest >= 3  # a burst's first symbol is often a header, on other points
    # The FFT starts a quarter of the prefix early, clear of echoes behind it and of the next symbol.
    starts = start + (last - longest + 1 + np.arange(count)) * period + prefix - prefix // 4
    return evidence.max(1), starts, (np.arange(count) < longest) & (starts + size <= length), offset


def _align(grid: np.ndarray, on: np.ndarray) -> np.ndarray:
    """The grid with a square constellation's sides along the axes, and a flat level across the band."""
    symbols, size = grid.shape[1:]

    def local(values: np.ndarray) -> np.ndarray:
        """The mean over all symbols and the subcarriers near by, drawn towards that of the whole grid."""
        near = np.array([values.sum(1), on.sum(1)])
        overall = near[0].sum(1, keepdims=True) / (near[1].sum(1, keepdims=True) + 1e-9)
        total, count = 7 * ndimage.uniform_filter1d(near, 7, mode="constant")
        return ((total + _PRIOR * overall) / (count + _PRIOR))[:, None]

    if symbols > 1:
        grid = grid / np.sqrt(local(power(grid)) + 1e-9).astype(np.float32)
    tone = -phasor(4 * np.angle(grid)) * np.minimum(abs(grid), 1.5) ** 4
    shape = (4 * symbols if symbols > 1 else 1, 8 * size)
    peak = np.unravel_index(abs(fft.fft2(tone, shape)).reshape(len(grid), -1).argmax(1), shape)
    across, along = (2 * np.pi * index[:, None, None] / n for index, n in zip(peak, shape, strict=True))
    slopes = across * np.arange(symbols)[:, None] + along * np.arange(size)
    tone = tone * phasor(-slopes)
    rest = np.unwrap(np.angle(local(tone) if symbols > 1 else tone.sum(2, keepdims=True)))
    return grid * phasor(-(slopes + rest) / 4)


def _equalise(grid: np.ndarray, on: np.ndarray, points: Constellation) -> np.ndarray:
    """Decision-directed: a Chebyshev series for the channel across the band, then each symbol's phase."""
    terms = int(np.clip(on[0].size // _POINTS_A_TERM, 2, _MOST_TERMS))
    basis = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, grid.shape[2]), terms - 1)
    z = grid
    for _ in range(4):
        decided = points.nearest(z) * on
        # Pilots, preambles and wrong decisions lie far from any point, and get little weight.
        miss = power(z - decided)
        typical = np.minimum(masked_mean(miss.reshape(len(z), -1), on.reshape(len(z), -1)), 1)[..., None]
        trust = on / (miss + typical / 2 + 1e-9)
        normal = (basis.T * (trust * power(decided)).sum(1)[:, None]) @ basis
        normal += np.eye(terms) * (1e-9 * normal + 1e-9)
        right = (trust * grid * decided.conj()).sum(1) @ basis
        channel = np.linalg.solve(normal, right[..., None])[..., 0] @ basis.T
        z = grid * (channel.conj() / (power(channel) + 1e-9))[:, None].astype(np.complex64)
        common = phasor(-np.angle((trust * z * decided.conj()).sum(2, keepdims=True)))
        grid, z = grid * common, z * common
    return z

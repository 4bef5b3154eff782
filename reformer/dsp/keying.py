"""Find where a signal is on: the pulses of a keyed carrier, and bursts of any modulation.

Edges are places in a recording's samples, and may lie between two. Runs are rows (rise, fall).
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import median_abs_deviation

PULSE_SMOOTHINGS = (1, 3, 5, 9, 17, 33, 65)  # samples: the least that lifts the pulses clear is used
CLEAR = 5  # deviations of the idle envelope from its median to the threshold: noise crosses once in 20,000
SLOW = 17  # samples of smoothing, from which noise has so few chances to cross that a deviation less will do
LEAST_CONTRAST, FAINT_CONTRAST = 2, 1.4  # on over off, in amplitude: at an SNR of 4 dB, and of 0 dB
NOISE_SPREAD = 0.33  # the deviation of a magnitude over its level: 0.52 for noise, less for its lower part
HYSTERESIS = 0.15  # of the swing, either side of its middle
BURST_SMOOTHINGS = (16, 64, 256)
SHORTEST_BURST = 96  # samples: anything shorter is a pulse, or a peak of the modulation
BURST_CONTRAST = 4  # on over off, in power
WEAK_BURST = 5  # times the floor: over 16 samples, noise has as much once in 10^14
RARE = 0.002  # of the time: the least that gaps may take
TIDY_SHARE = 0.9  # of the runs, that must be as long as bursts and gaps are
MOST_WAVER = 0.35  # the deviation of a burst's log power from eighth to eighth: speech and fading have more
LEAST_STEP = 2.5  # of the power at a burst's edges: slow fading crosses any threshold with less
DEEPEST = 1e-6  # of the strongest power: lower gaps are all alike


class Keying(NamedTuple):
    envelope: np.ndarray  # the magnitude, smoothed
    smoothing: int
    low: float
    high: float
    noise: float  # the deviation of the envelope around `low`


def two_levels(values: np.ndarray) -> tuple[float, float]:
    """The medians either side of the threshold that lies half-way between them, sought from the top down."""
    ordered = np.sort(values)
    low, high = ordered[len(ordered) // 20], ordered[-1 - min(len(ordered) // 50, 16)]
    for _ in range(8):
        split = min(np.searchsorted(ordered, (low + high) / 2), len(ordered) - 1)
        low, high = ordered[split // 2], ordered[(split + len(ordered)) // 2]
    return float(low), float(high)


def keying(magnitude: np.ndarray) -> Keying | None:
    """None unless the magnitude has two levels that noise does not bridge."""
    for smoothing in PULSE_SMOOTHINGS:
        envelope = uniform_filter1d(magnitude, smoothing)
        low, high = two_levels(envelope)
        lower = envelope < (low + high) / 2
        if high <= FAINT_CONTRAST * low:
            return None
        # A lower level that is near the upper must be noise, and no weaker carrier as in ASK or AM.
        if high <= LEAST_CONTRAST * low and magnitude[lower].std() < NOISE_SPREAD * low:
            return None
        noise = 1.48 * float(np.median(abs(envelope[lower] - low)))
        if (high - low) / 2 > (CLEAR if smoothing < SLOW else CLEAR - 1) * noise:
            return Keying(envelope, smoothing, low, high, noise)
    return None


def runs_of(mask: np.ndarray) -> np.ndarray:
    """(R, 2): where each run of True starts, and the place after it."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def joined(runs: np.ndarray, least_gap: float) -> np.ndarray:
    """With every shorter gap closed."""
    apart = np.flatnonzero(runs[1:, 0] - runs[:-1, 1] >= least_gap)
    return np.c_[runs[np.r_[0, apart + 1], 0], runs[np.r_[apart, -1], 1]] if len(runs) else runs


def sliced(envelope: np.ndarray, low: float, high: float, shortest: float = 0) -> np.ndarray:
    """The runs above the middle of `low` and `high`. One that reaches an end has its edge half a sample out.

    A run or gap that is under `shortest`, or that never gets clear of the middle, is noise.
    """
    swing = (envelope - (low + high) / 2) / max(high - low, 1e-30)
    runs = runs_of(swing > 0)
    if not len(runs):
        return runs.astype(float)
    padded = np.r_[-swing[0], swing, -swing[-1]]
    peaks = np.maximum.reduceat(abs(padded[1:]), runs.ravel())
    weak = (peaks[1:-1:2] < HYSTERESIS) | (runs[1:, 0] - runs[:-1, 1] < shortest)
    firsts = np.flatnonzero(np.r_[True, ~weak])
    strong = np.maximum.reduceat(peaks[::2], firsts) >= HYSTERESIS
    runs = np.c_[runs[firsts, 0], runs[np.r_[firsts[1:] - 1, -1], 1]]
    runs = runs[strong & (runs[:, 1] - runs[:, 0] >= shortest)]
    before, after = padded[runs], padded[runs + 1]
    return runs - 1 + before / (before - after)


def find_bursts(x: np.ndarray) -> np.ndarray:
    """Whole-sample runs in which the power is steady and well above the gaps'; none if there are no gaps."""
    power = np.square(abs(x), dtype=float)
    for smoothing in BURST_SMOOTHINGS:
        level = np.log(uniform_filter1d(power, smoothing).clip(DEEPEST * power.max() + 1e-300))
        low, high = _floor_and_top(level)
        if high - low < np.log(BURST_CONTRAST):
            break
        # Weak bursts beside strong ones lie near the middle, and need a threshold nearer the floor.
        floor = float(np.median(level[level <= np.quantile(level, RARE) + np.log(BURST_CONTRAST)]))
        pairs = (low, high), (floor, min(high, floor + 2 * np.log(WEAK_BURST)))
        runs = max((_tidy_bursts(power, level, *pair, smoothing) for pair in pairs), key=len)
        if len(runs):
            return runs
    return np.zeros((0, 2), int)


def _tidy_bursts(power: np.ndarray, level: np.ndarray, low: float, high: float, smoothing: int) -> np.ndarray:
    """Those that the smoothed log power `level` shows, unless edges are ragged or the power wavers."""
    runs = np.ceil(sliced(level, low, high, smoothing / 2)).astype(int)
    long = runs[:, 1] - runs[:, 0] >= SHORTEST_BURST
    # Short runs far from any burst are other people's clicks. Beside one, they show ragged edges.
    ragged = (runs[1:, 0] - runs[:-1, 1] < 2 * smoothing) & ~(long[1:] & long[:-1])
    if not long.any() or ragged.sum() > (1 - TIDY_SHARE) * long.sum():
        return runs[:0]
    runs = np.array([_sharpened(power, start, stop, smoothing) for start, stop in runs[long].tolist()])
    eighths = np.log([[part.mean() + 1e-300 for part in np.array_split(power[a:b], 8)] for a, b in runs])
    waver = np.median(median_abs_deviation(eighths, 1, scale="normal"))
    return runs if waver < MOST_WAVER and _edge_step(power, runs) > LEAST_STEP else runs[:0]


def _edge_step(power: np.ndarray, runs: np.ndarray) -> float:
    """The usual ratio of the powers inside and outside an edge, each over an eighth of the burst or less."""
    edges, sums = runs.ravel(), np.r_[0, power.cumsum()]
    gaps = np.diff(np.r_[0, edges, len(power)])[::2].repeat(2)[1:-1]
    inwards = np.minimum(np.diff(runs).repeat(2) // 8, gaps) * np.tile([1, -1], len(runs))
    inside, outside = (abs(sums[edges + step] - sums[edges])[gaps > 0] for step in (inwards, -inwards))
    return float(np.median(inside / (outside + DEEPEST * inside + 1e-300))) if len(inside) else 0.0


def _floor_and_top(level: np.ndarray) -> tuple[float, float]:
    """Two levels of log power, of which either may be rare."""
    ordered = np.sort(level)
    low, high = ordered[int(RARE * len(ordered))], ordered[-1 - min(len(ordered) // 50, SHORTEST_BURST // 2)]
    for _ in range(4):
        split = min(np.searchsorted(ordered, (low + high) / 2), len(ordered) - 1)
        low, high = ordered[split // 2], ordered[(split + len(ordered)) // 2]
    return float(low), float(high)


def _sharpened(power: np.ndarray, start: int, stop: int, reach: int) -> tuple[int, int]:
    """Each edge where the running sum of (power - threshold) is least, as in a CUSUM test for a change.

    The threshold is a tenth of the burst's power, or twice the gap's if that is more: a fading sample of OFDM
    is seldom below the one, and noise seldom above the other.
    """
    inside, level = min(4 * reach, (stop - start) // 2), power[start:stop].mean()
    edges = []
    for edge, step, outside in (
        (start, 1, min(reach // 2, start)),
        (stop - 1, -1, min(reach // 2, len(power) - stop)),
    ):
        near = power[edge + step * np.arange(-outside, inside)]
        threshold = np.clip(2 * np.median(near[: outside + 1]), level / 10, level / 2)
        sums = np.r_[0, np.minimum(near / threshold - 1, 2).cumsum()]
        edges.append(edge + step * (int(sums.argmin()) - outside))
    return edges[0], edges[1] + 1

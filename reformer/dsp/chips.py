"""Read on-off chips of one to three samples, whose edges run together.

|x[n]| = A sum_k c[k] g(n - t0 - k T), with chips c of 0 or 1, and g a square of T samples under a Gaussian.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal, special

from reformer.dsp.keying import sliced, two_levels

PERIODS = (0.97, 3.5)  # samples a chip
UPSAMPLING = 4
NEAR_BEST = 0.75  # of the strongest line: a slower clock with as much is the true one, and that its harmonic
TIMINGS = 8  # tried in each chip
AMPLITUDES = (0.75, 0.88, 1.0)  # of a burst's highest samples, which noise lifts
_NEIGHBOURS = (np.arange(8)[:, None] >> np.arange(2, -1, -1)) & 1  # the last, this and the next chip


class Chips(NamedTuple):
    runs: np.ndarray  # (R, 2) places
    amplitude: float
    error: float  # rms, of the magnitude


def chip_period(bursts: list[np.ndarray]) -> float:
    """The T that maximises sum_bursts |sum_edges exp(2 pi j t / T)|, over rises and falls apart."""
    longest = max(map(len, bursts))
    rates = np.arange(1 / PERIODS[1], 1 / PERIODS[0], 1 / (32 * min(longest, 1024)))
    line = np.zeros(len(rates))
    for x in bursts:
        envelope = abs(signal.resample_poly(x[:1024], UPSAMPLING, 1))
        edges = sliced(envelope, *two_levels(envelope)) / UPSAMPLING
        line += abs(np.exp(2j * np.pi * rates[:, None, None] * edges).sum(1)).sum(1)
    first = np.argmax(line >= NEAR_BEST * line.max())
    return float(1 / rates[first + line[first : first + 48].argmax()])


def read_chips(magnitude: np.ndarray, period: float, blur: float, floor: float) -> Chips:
    """The likeliest chips of one burst, by Viterbi's algorithm over each timing and amplitude.

    blur: the Gaussian's deviation in samples. floor: the magnitude of idle air, which adds in power.
    """
    count = int(len(magnitude) / period) + 2
    timings = np.arange(TIMINGS) / TIMINGS
    position = np.arange(len(magnitude)) / period + timings[:, None]  # in chips
    chip = position.astype(int)
    edges = (position - chip)[..., None] - np.arange(-1, 3)
    shares = -np.diff(special.ndtr(edges * period / blur))  # (timings, samples, 3)
    amplitudes = np.multiply(AMPLITUDES, np.quantile(magnitude, 0.98))
    expected = np.hypot(amplitudes[:, None, None, None] * (shares @ _NEIGHBOURS.T), floor)
    costs = np.zeros((count, len(amplitudes), TIMINGS, 8))
    errors = np.moveaxis((expected - magnitude[:, None]) ** 2, 0, 2)
    np.add.at(costs, (chip, slice(None), np.arange(TIMINGS)[:, None]), errors)  # type: ignore[arg-type]
    costs = costs.reshape(count, -1, 2, 4)

    total, came_from = np.zeros((costs.shape[1], 4)), np.empty((count, costs.shape[1], 4), int)
    for k, cost in enumerate(costs):
        options = np.repeat(total, 2, 1).reshape(cost.shape) + cost
        came_from[k], total = options.argmin(1), options.min(1)
    best, state = np.unravel_index(total.argmin(), total.shape)
    chips = np.zeros(count, bool)
    for k in reversed(range(count)):
        chips[k] = state >> 1
        state = 2 * came_from[k, best, state] + (state >> 1)
    middles = (np.arange(count) + 0.5 - timings[best % TIMINGS]) * period
    chips &= (middles >= 0) & (middles <= len(magnitude) - 1)  # no sample says anything of the others
    runs = np.flatnonzero(np.diff(chips, prepend=False, append=False)).reshape(-1, 2)
    error = float(np.sqrt(total.min() / len(magnitude)))
    return Chips((runs - timings[best % TIMINGS]) * period, float(amplitudes[best // TIMINGS]), error)

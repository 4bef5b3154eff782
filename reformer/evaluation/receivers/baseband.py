"""What the blind receivers share: the choice of windows, tuning, filtering and resampling.

Windows are complex (N, L). Frequencies and rates are in cycles a sample, and times in samples.
"""

import numpy as np
from scipy import fft, ndimage

from reformer.evaluation.radio import hann, power, unit_power

PROBES = 8  # windows that a search looks at, or more short ones
PROBE_SAMPLES = 4096
SQUELCH = 0.25  # of a window's highest smoothed power: 6 dB down, the transmitter is taken to be off
OCCUPIED = 0.95  # share of the signal's power inside its bandwidth


def spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).round().astype(int)]


def probes(iq: np.ndarray) -> np.ndarray:
    """A few windows at unit power that are likely to hold a signal.

    Half are from the strongest windows. Where a gain control has levelled them, power says nothing, so the
    other half are from the least white: those with the highest correlation between neighbouring samples.
    """
    most = max(PROBES, PROBE_SAMPLES // iq.shape[1])
    x = unit_power(iq).astype(np.complex64)
    if len(iq) <= most:
        return x
    merits = power(iq).mean(1), abs(_lag_one(x))
    best = [np.argsort(-merit, kind="stable")[: max(most, len(iq) // 2)] for merit in merits]
    strong = spread(best[0], most // 2)
    return x[np.r_[strong, spread(best[1][~np.isin(best[1], strong)], most // 2)]]


def centroid(iq: np.ndarray) -> np.ndarray:
    """Each window's centre frequency, arg(sum x[n] conj(x[n-1])) / 2 pi. White noise does not bias it."""
    return np.angle(_lag_one(iq)) / (2 * np.pi)


def phasor(angle: np.ndarray) -> np.ndarray:
    """exp(j angle) in single precision, which is several times quicker than the complex exponential."""
    angle = np.asarray(angle, np.float32)
    return np.cos(angle) + 1j * np.sin(angle)


def mix_down(iq: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Each window with its own `frequency` moved to zero."""
    return iq * phasor(-2 * np.pi * frequency[:, None] * np.arange(iq.shape[1]))


def occupied_bandwidth(iq: np.ndarray) -> float:
    """The median two-sided width about a window's centroid that holds 95% of its power above the floor."""
    length = iq.shape[1]
    spectrum = power(fft.fft(mix_down(iq, centroid(iq)) * hann(length)))
    spectrum = ndimage.uniform_filter1d(spectrum, max(3, length // 64), mode="wrap")
    floor = 2 * np.quantile(spectrum, 0.1, axis=1, keepdims=True)
    order = np.argsort(abs(fft.fftfreq(length)), kind="stable")
    inside = np.maximum(spectrum - floor, 0)[:, order].cumsum(1)
    return float(np.median((inside < OCCUPIED * inside[:, -1:]).sum(1) + 1) / length)


def channel_filter(iq: np.ndarray, bandwidth: float, factor: int = 1) -> np.ndarray:
    """Each window tuned to its centroid and upsampled. The filter is flat over 1.2 bandwidths, 0 past 2."""
    edge = np.clip((abs(fft.fftfreq(iq.shape[1])) / bandwidth - 0.6) / 0.4, 0, 1)
    return upsample(fft.fft(mix_down(iq, centroid(iq))) * np.cos(np.pi / 2 * edge) ** 2, factor)


def strongest_stretch(iq: np.ndarray, length: int) -> np.ndarray:
    """Of each window, the `length` consecutive samples with the most energy."""
    if length >= iq.shape[1]:
        return iq
    energy = power(iq).cumsum(1)
    first = (energy[:, length:] - energy[:, :-length]).argmax(1)
    return np.take_along_axis(iq, first[:, None] + np.arange(length), 1)


def squelch(level: np.ndarray, span: int) -> np.ndarray:
    """Mask of the places where the power `level`, averaged over `span` places, says that a signal is on."""
    smooth = ndimage.uniform_filter1d(level, span)
    return ndimage.minimum_filter1d(smooth > SQUELCH * smooth.max(-1, keepdims=True), span)


def upsample(spectrum: np.ndarray, factor: int) -> np.ndarray:
    """The samples of each spectrum at `factor` times the rate."""
    length = spectrum.shape[-1]
    padded = np.zeros((*spectrum.shape[:-1], factor * length), np.complex64)
    padded[..., : length - length // 2] = spectrum[..., : length - length // 2]
    padded[..., -(length // 2) :] = spectrum[..., -(length // 2) :]
    return fft.ifft(padded, overwrite_x=True) * np.float32(factor)


def interpolate(y: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Value and slope of the cubic through the four samples round each position. Past an end, the end's."""
    at = np.clip(at, 1, y.shape[1] - 2.001)
    whole = at.astype(np.int64)
    t, first = (at - whole).astype(np.float32), whole - 1 + np.arange(len(y))[:, None] * y.shape[1]
    a, b, c, d = (y.ravel()[first + i] for i in range(4))
    cubic, square = (d - a) / 6 + (b - c) / 2, (a + c) / 2 - b
    linear = c - b - cubic - square
    return b + t * (linear + t * (square + t * cubic)), linear + t * (2 * square + 3 * t * cubic)


def least_squares(columns: np.ndarray, target: np.ndarray, damping: float = 1e-6) -> np.ndarray:
    """Real weights (..., P) with which `columns` (..., P, K) best add up to `target` (..., K)."""
    kind = np.result_type(columns, target, float)
    a, b = (np.ascontiguousarray(part, kind).view(float) for part in (columns, target))
    normal = a @ a.swapaxes(-1, -2)
    damped = normal + np.eye(a.shape[-2]) * damping * (normal + 1)
    return np.linalg.solve(damped, a @ b[..., None])[..., 0]


def masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Along the last axis, which is kept. It is 0 where the mask is empty."""
    return (values * mask).sum(-1, keepdims=True) / np.maximum(
        mask.sum(-1, keepdims=True, dtype=np.float32), 1
    )


def _lag_one(iq: np.ndarray) -> np.ndarray:
    return (iq[:, 1:] * iq[:, :-1].conj()).sum(1)

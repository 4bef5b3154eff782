"""The spectrum of the stretches of a recording that hold no signal: noise, steady spurs and DC."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from reformer.dsp.keying import runs_of

FRAMES = (1024, 256, 64, 16, 4)  # samples: the longest that the stretches hold enough of is used
LEAST_FRAMES, MOST_SAMPLES = 6, 1 << 18
LEAST_COVERED = 0.1  # of the idle samples
BANDS = 256
INTRUDER = 3  # times the median frame's power: a louder frame holds someone else's signal
MOST_SPURS = 24
SPUR_RISE = 2.5  # of a line over the bins around it, beside what few frames add by chance
SPUR_BINS = 2  # either side of a line, over which Hann's window spreads it
STEADY = 1.6  # the most E|a|^4 / (E|a|^2)^2 of a line's amplitude from frame to frame: 2 for noise
DEVIATIONS = 4


class IdleAir(NamedTuple):
    colour: np.ndarray  # (BANDS,) in FFT order; its mean is the noise's power
    frequencies: np.ndarray  # (S,) cycles a sample
    amplitudes: np.ndarray  # (S,)
    dc: complex

    @property
    def power(self) -> float:
        return float(self.colour.mean() + np.sum(self.amplitudes**2) + abs(self.dc) ** 2)


def idle_air(x: np.ndarray, idle: np.ndarray, with_lines: bool = True) -> IdleAir:
    """From the samples of `x` that the mask `idle` picks, by Welch's method. With none, it is silence."""
    frames = _frames(x, idle)
    if not frames.any():
        return IdleAir(np.zeros(BANDS), np.zeros(0), np.zeros(0), 0j)
    count, size = frames.shape
    dc = complex(frames.mean()) if with_lines else 0j
    dc *= abs(dc) ** 2 > DEVIATIONS**2 * frames.mean(1).var() / count
    taper = np.hanning(size + 2)[1:-1]
    each = abs(np.fft.fft((frames - dc) * taper, FRAMES[0])) ** 2 / np.sum(taper**2)
    density = each.mean(0)
    peaks = np.zeros(0, int)
    floor = median_filter(density, 12 * SPUR_BINS * FRAMES[0] // max(size, 256) + 1, mode="wrap")
    if with_lines and size >= 256:
        tops = (density > np.roll(density, 1)) & (density >= np.roll(density, -1))
        tops &= density > floor * (SPUR_RISE + DEVIATIONS / np.sqrt(count))
        tops &= np.mean(each**2, 0) < STEADY * density**2
        peaks = np.flatnonzero(tops)[np.argsort(-density[tops])][:MOST_SPURS]
    reach = SPUR_BINS * FRAMES[0] // size
    frequencies, powers = np.zeros(len(peaks)), np.zeros(len(peaks))
    for i, peak in enumerate(peaks):
        near = np.arange(peak - reach, peak + reach + 1)
        excess = (density - floor).take(near, mode="wrap").clip(0)
        density[near % len(density)] -= excess
        frequencies[i], powers[i] = near @ excess / (excess.sum() + 1e-300), excess.sum()
    frequencies = (frequencies / len(density) + 0.5) % 1 - 0.5
    return IdleAir(_smoothed(density, frames.size), frequencies, np.sqrt(powers / len(density)), dc)


def _frames(x: np.ndarray, idle: np.ndarray) -> np.ndarray:
    runs = runs_of(idle)
    for size in FRAMES:
        counts = (runs[:, 1] - runs[:, 0]) // size
        if counts.sum() >= max(LEAST_FRAMES, LEAST_COVERED * idle.sum() / size):
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            starts = (np.repeat(runs[:, 0], counts) + size * within)[
                :: size * len(within) // MOST_SAMPLES + 1
            ]
            frames = x[starts[:, None] + np.arange(size)].astype(complex)
            power = np.mean(abs(frames) ** 2, 1)
            return frames[power <= INTRUDER * np.median(power)] if size >= 16 else frames
    return np.zeros((0, 1))


def _smoothed(density: np.ndarray, samples: int) -> np.ndarray:
    """In BANDS bands. Ripple that so many samples have by chance would mark every fake, and is taken out."""
    bands = (density + np.roll(density, -1)).reshape(BANDS, -1).mean(1) / 2
    broad = np.mean([np.roll(bands, shift) for shift in range(-4, 5)], 0)
    chance = np.sqrt(2 * BANDS / samples)
    return np.where(abs(bands - broad) > DEVIATIONS / 2 * chance * broad, bands, broad)

"""What bursts share as a waveform: how they rise and fall, and a preamble that all begin with."""

from typing import NamedTuple

import numpy as np
from scipy import fft, optimize
from scipy.ndimage import uniform_filter1d

LEAST_BURSTS = 3
FIRST_SAMPLES, LONGEST = 96, 4096  # that bursts are first lined up on; and the most that is sought
SLIP, FINE = 6, 8  # samples by which a burst's start may be off, and the steps tried in each
SMOOTHING = 16
SHARED = 0.75  # of the bursts' power, that their mean must keep
PADDING = 8
MOST_ALIGNED = 48


class Preamble(NamedTuple):
    samples: np.ndarray  # from `margin` before the bursts' starts; empty if they share none
    slips: np.ndarray  # how much later than its stated start each burst's preamble begins


def ramp(powers: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """A magnitude that rises to 1, from powers (B, R) around edges and their floors, over the bursts' own."""
    mean = (
        np.median((powers - floor[:, None]), 0)
        if np.std(powers[:, -4:]) < 0.3
        else np.mean(powers - floor[:, None], 0)
    )
    rising = optimize.isotonic_regression(mean).x
    return np.r_[np.sqrt(rising.clip(0, 1)), 1]


def shared_start(bursts: list[np.ndarray], margin: int) -> Preamble:
    """The mean of bursts at power 1, each from `margin` before its start, at one time, carrier and phase.

    It ends where that mean has lost its power, since what differs between bursts averages away.
    """
    none = Preamble(np.zeros(0, complex), np.zeros(len(bursts)))
    size = min(int(np.median([len(x) for x in bursts])), LONGEST)
    if len(bursts) < LEAST_BURSTS:
        return none
    x = np.array([np.pad(each[:size], (0, size - len(each[:size]))) for each in bursts])
    some, reference, length = x[:MOST_ALIGNED], x[0], margin + FIRST_SAMPLES
    for _ in range(3):
        aligned, slips, frequencies = _aligned(some, reference[:length])
        reference = aligned.mean(0) * np.exp(2j * np.pi * np.median(frequencies) * np.arange(size))
        total = uniform_filter1d(np.mean(abs(aligned) ** 2, 0), SMOOTHING)
        kept = uniform_filter1d(abs(reference) ** 2, SMOOTHING) / (total + 1e-12)
        lost = np.flatnonzero((kept * len(some) - 1)[margin + SMOOTHING :] < SHARED * (len(some) - 1))
        found = margin + SMOOTHING + (int(lost[0]) if len(lost) else size)
        length = int(np.clip(found, margin + FIRST_SAMPLES, size))
    if found < margin + FIRST_SAMPLES // 2:
        return none
    length = min(found, size)
    slips = np.concatenate(
        [_aligned(part, reference[:length])[1] for part in np.array_split(x, len(x) // MOST_ALIGNED + 1)]
    )
    return Preamble(reference[:length], slips)


def _aligned(x: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `x` at the delay, frequency and phase that best match `reference`; and the first two."""
    length, size = len(reference), fft.next_fast_len(x.shape[1] + 2 * SLIP)
    spectra, time = fft.fft(x, size), np.arange(x.shape[1])

    def moved(slips: np.ndarray) -> np.ndarray:
        return fft.ifft(spectra * np.exp(2j * np.pi * fft.fftfreq(size) * slips[:, None]))[:, : x.shape[1]]

    def beats(slips: np.ndarray) -> np.ndarray:
        return abs(fft.fft(moved(slips)[:, :length] * reference.conj(), PADDING * length))

    slips = np.zeros(len(x))
    for steps in (np.arange(-SLIP, SLIP + 0.5, 0.5), np.arange(-2, 3) / FINE):
        slips = slips + steps[np.argmax([beats(slips + step).max(1) for step in steps], 0)]
    y, frequencies = moved(slips), fft.fftfreq(PADDING * length)[beats(slips).argmax(1)]
    beat = y[:, :length] * reference.conj() * np.exp(-2j * np.pi * frequencies[:, None] * time[:length])
    early, late = (half.sum(1) for half in np.array_split(beat, 2, 1))
    frequencies = frequencies + np.angle(late * early.conj()) / (np.pi * length)
    y = y * np.exp(-2j * np.pi * frequencies[:, None] * time)
    return y * np.exp(-1j * np.angle(y[:, :length] @ reference.conj()))[:, None], slips, frequencies

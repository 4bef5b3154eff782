"""The spectrum of the stretches of a recording that hold no signal: noise, steady spurs and DC."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation, label, median_filter, uniform_filter1d

from reformer.dsp.keying import runs_of

FRAMES = (1024, 256, 64, 16, 4)  # samples: the longest that the stretches hold enough of is used
LEAST_FRAMES, MOST_SAMPLES = 6, 1 << 18
LEAST_COVERED = 0.1  # of the idle samples
BANDS = 256
FINE_FRAME = 256  # samples: shorter frames show no lines
INTRUDER = 3  # times the median frame's power: a louder one holds a signal, a fainter one had less gain
MOST_SPURS = 24
SPUR_RISE = 2.5  # of a line over the bins around it, beside what few frames add by chance
SPUR_BINS = 2  # either side of a line, over which Hann's window spreads it
STEADY = 1.6  # the most E|a|^4 / (E|a|^2)^2 of a line's amplitude from frame to frame: 2 for noise
DEVIATIONS = 4
CLEAR_DC = 2.5  # times the rms error of a mean, which chance exceeds once in 500
ENVELOPE_STEP, ENVELOPE_SAMPLES = 4, 1 << 13
CLICK_SAMPLES, CLICK_RISE = 16, 2.2  # white noise has so much power over so many samples once in 5,000
HUMP_RISE, HUMP_SHARE, WIDEST_HUMP = 2, 0.02, 0.15  # over the floor; of the power; of the band
LEAST_CRACKLE = 0.02  # the variance of an envelope that is worth having
CLICKING = 0.005  # of the time


class IdleAir(NamedTuple):
    colour: np.ndarray  # (BANDS,) in FFT order; its mean is the noise's power
    frequencies: np.ndarray  # (S,) cycles a sample
    amplitudes: np.ndarray  # (S,) complex, at one moment
    dc: complex
    envelope: np.ndarray = np.ones(1)  # the noise's power in steps of ENVELOPE_STEP, with mean 1
    wanderer: np.ndarray = np.zeros(BANDS)  # as `colour`, for a steady carrier whose frequency wanders
    dc_variance: float = 0.0  # of the estimate

    @property
    def power(self) -> float:
        """Without DC."""
        return float(self.colour.mean() + self.wanderer.mean() + np.sum(abs(self.amplitudes) ** 2))


def idle_air(x: np.ndarray, idle: np.ndarray, steady: bool = True) -> IdleAir:
    """From the samples of `x` that the mask `idle` picks, by Welch's method. With none, it is silence.

    Unless they are `steady`, parts of one unbroken background, only their colour is measured.
    """
    frames = _frames(x, idle)
    if not frames.any():
        return IdleAir(np.zeros(BANDS), np.zeros(0), np.zeros(0), 0j)
    count, size = frames.shape
    dc = complex(frames.mean()) if steady else 0j
    doubt = float(frames.mean(1).var()) / count
    frames, taper = frames - dc, np.hanning(size + 2)[1:-1]
    each = abs(np.fft.fft(frames * taper, FRAMES[0])) ** 2 / np.sum(taper**2)
    density = each.mean(0)
    if not steady or size < FINE_FRAME:
        return IdleAir(_smoothed(density, frames.size), np.zeros(0), np.zeros(0), dc, dc_variance=doubt)

    frequencies, lines = _spurs(each, size)
    wanderer = _wanderer(frames, density, lines.sum(0))
    apart = wanderer[(frequencies * len(density)).round().astype(int)] == 0
    frequencies, lines = frequencies[apart], lines[apart]
    colour = _smoothed((density - wanderer - lines.sum(0)).clip(0), frames.size)
    waves = np.exp(2j * np.pi * np.arange(size)[:, None] * frequencies)
    amplitudes = np.sqrt(lines.mean(1)) * np.exp(1j * np.angle(frames[count // 2] @ waves.conj()))
    air = IdleAir(colour, frequencies, amplitudes, dc, _clicks(frames, density), _in_bands(wanderer), doubt)
    return air._replace(envelope=_with_crackle(air, frames))


def steady_dc(airs: list[IdleAir]) -> np.ndarray:
    """Each capture's DC. Those that do not clearly differ share one, which is 0 unless it is clear."""
    own, variances = np.array([air.dc for air in airs]), np.array([air.dc_variance for air in airs]) + 1e-60
    common = np.average(own, weights=1 / variances)
    common *= abs(common) ** 2 * np.sum(1 / variances) > CLEAR_DC**2
    return np.where(abs(own - common) ** 2 > CLEAR_DC**2 * variances, own, common)


def _spurs(each: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """From the spectra of frames of `size`: the steady lines' frequencies (S,) and spectra (S, bins)."""
    density, reach = each.mean(0), SPUR_BINS * each.shape[1] // size
    floor = median_filter(density, 12 * reach + 1, mode="wrap")
    tops = (density > np.roll(density, 1)) & (density >= np.roll(density, -1))
    tops &= density > floor * (SPUR_RISE + DEVIATIONS / np.sqrt(len(each)))
    tops &= np.mean(each**2, 0) < STEADY * density**2
    peaks = np.flatnonzero(tops)[np.argsort(-density[tops])][:MOST_SPURS]
    centres, lines = np.zeros(len(peaks)), np.zeros((len(peaks), len(density)))
    for i, peak in enumerate(peaks):
        near = np.arange(peak - reach, peak + reach + 1)
        excess = (density - floor - lines.sum(0)).take(near, mode="wrap").clip(0)
        lines[i, near % len(density)] = excess
        centres[i] = near @ excess / (excess.sum() + 1e-300)
    return (centres / len(density) + 0.5) % 1 - 0.5, lines


def _wanderer(frames: np.ndarray, density: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The highest hump of `density`, if it has a steady magnitude and more than `lines`; else zeros."""
    smooth, floor = uniform_filter1d(density, 9, mode="wrap"), np.median(density)
    shift = len(density) // 2 - int(smooth.argmax())
    humps = label(np.roll(smooth, shift) > HUMP_RISE * floor)[0]
    band = np.roll((humps == humps[len(density) // 2]) & (humps > 0), -shift)
    excess = (density - floor).clip(0) * band
    if (excess - lines)[band].sum() < HUMP_SHARE * density.sum() or band.mean() > WIDEST_HUMP:
        return 0 * density
    power = _filtered_power(frames, band)
    return excess * (np.mean(np.mean(power**2, 1) / power.mean(1) ** 2) < STEADY)


def _filtered_power(frames: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Without the frames' ends, where the filter rings."""
    size = frames.shape[1]
    return (
        abs(np.fft.ifft(np.fft.fft(frames, len(gains)) * gains)[:, size // 8 : size - size // 8]) ** 2
        + 1e-150
    )


def _with_crackle(air: IdleAir, frames: np.ndarray) -> np.ndarray:
    """The envelope e, with enough scatter from step to step for the frames' fourth moment.

    For noise of power n beside lines s, E|x|^4 = 2 n^2 E[e^2] + 4 n E|s|^2 + E|s|^4.
    """
    power, noise, wanderer = abs(frames) ** 2 + 1e-150, air.colour.mean(), air.wanderer.mean()
    spurs = abs(np.exp(2j * np.pi * np.arange(-512, 512)[:, None] * air.frequencies) @ air.amplitudes) ** 2
    lines = spurs.mean() + wanderer
    steady = np.mean(spurs**2) + 4 * spurs.mean() * wanderer + wanderer**2
    fourth = np.mean(np.mean(power**2, 1) / power.mean(1) ** 2) * (noise + lines) ** 2
    lacking = (fourth - 4 * noise * lines - steady) / (2 * noise**2 * np.mean(air.envelope**2) + 1e-300) - 1
    if lacking < LEAST_CRACKLE + 3 * DEVIATIONS / np.sqrt(frames.size):
        return air.envelope
    steps = len(air.envelope) if len(air.envelope) > 1 else ENVELOPE_SAMPLES // ENVELOPE_STEP
    envelope = air.envelope * np.random.default_rng(0).gamma(1 / min(lacking, 3), size=steps)
    return envelope / envelope.mean()


def _in_bands(density: np.ndarray) -> np.ndarray:
    return (density + np.roll(density, -1)).reshape(BANDS, -1).mean(1) / 2


def _clicks(frames: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The power of impulsive noise over time, as of a switching supply; a single 1 if the noise is steady."""
    whitening = np.maximum(density, np.median(density) + 1e-300) ** -0.5
    power = _filtered_power(frames[: 2 * ENVELOPE_SAMPLES // frames.shape[1]], whitening).ravel()[
        :ENVELOPE_SAMPLES
    ]
    smooth = uniform_filter1d(power, CLICK_SAMPLES, mode="wrap")
    floor = np.median(smooth)
    for _ in range(2):
        clicks = binary_dilation(smooth > CLICK_RISE * floor, np.ones(CLICK_SAMPLES // 2))
        floor = power[~clicks].mean()
    if np.mean(smooth > CLICK_RISE * floor) < CLICKING:
        return np.ones(1)
    envelope = np.where(clicks, uniform_filter1d(power, CLICK_SAMPLES * 3 // 4), floor)[::ENVELOPE_STEP]
    return envelope / envelope.mean()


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
            middle = np.quantile(power, 0.5, method="higher")
            usual = (power <= INTRUDER * middle) & (INTRUDER * power >= middle * (size >= 64))
            return frames[usual] if size >= 16 else frames
    return np.zeros((0, 1))


def _smoothed(density: np.ndarray, samples: int) -> np.ndarray:
    """In BANDS bands. Ripple that so many samples have by chance would mark every fake, and is taken out."""
    bands = _in_bands(density)
    broad = np.mean([np.roll(bands, shift) for shift in range(-4, 5)], 0)
    chance = np.sqrt(2 * BANDS / samples)
    return np.where(abs(bands - broad) > DEVIATIONS / 2 * chance * broad, bands, broad)

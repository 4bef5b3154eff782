"""Whether the quietest frames of a recording are a receiver's noise, and the spurs that ride on it."""

import numpy as np

_BINS = 64  # of the spectrum in which noise must be flat
_GAUSSIAN = 1.5  # the least fourth moment over the squared second: 2 for noise, 1 for a constant envelope
_WHITE = 4.0  # three bins in four are within 6 dB of the mean
_SURELY_GAUSSIAN = 1.8  # asked of a floor that is not white, since shaped QAM reaches 1.7
_CIRCULAR = 0.3  # the most |E x^2| / E |x|^2, which is 1 for PAM
_FLAT_SHARE = 0.6  # of the passband that is within 3 dB of its top; OFDM at 2 samples a carrier fills half
_STOPBAND = 1e-3  # bins 30 dB below the top are those that the receiver has filtered away
_NARROWEST_BAND = 0.2  # in less, a block has too few independent samples for its power to be steady
_SAME_SHAPE = 0.12  # total variation between two spectra
_TINY = np.finfo(float).tiny
_MOST_SPURS = 6
_SPUR_RISE = 20.0  # of a line over the median bin of a frame's spectrum
_SPUR_WANDER = 0.25  # of its amplitude from frame to frame; a modulated signal's lines come and go
_PADDING = 16  # of the transform that finds a spur's frequency


def is_noise(quiet: np.ndarray, loud: np.ndarray) -> bool:
    """Noise is Gaussian, and white or flat across the receiver's filter. A modulated signal is seldom both.

    A filtered floor is a signal all the same if the `loud` frames are only more of it.
    """
    quiet, loud = (frames - frames.mean(axis=1, keepdims=True) for frames in (quiet, loud))
    spectrum = _shape(quiet)
    if _kurtosis(quiet) > _GAUSSIAN and spectrum.mean() < _WHITE * np.quantile(spectrum, 0.25):
        return True

    top = np.quantile(spectrum, 1 - _NARROWEST_BAND / 2)
    flat, passband = (np.mean(spectrum > level * top) for level in (0.5, _STOPBAND))
    filtered = flat > max(_FLAT_SHARE * passband, _NARROWEST_BAND) and spectrum.max() < _WHITE * top
    circular = np.median(abs(np.sum(quiet**2, axis=1)) - _CIRCULAR * np.sum(abs(quiet) ** 2, axis=1)) < 0
    louder_alike = abs(_shape(loud) - spectrum).sum() / 2 < _SAME_SHAPE and _kurtosis(loud) > _SURELY_GAUSSIAN
    return bool(filtered and circular and _kurtosis(quiet) > _SURELY_GAUSSIAN and not louder_alike)


def find_spurs(frames: np.ndarray, loud: np.ndarray) -> list[float]:
    """The frequencies of the steady lines, in cycles a sample, if what they leave is noise."""
    spurs, size = list[float](), frames.shape[1]
    rest = frames
    while len(spurs) < _MOST_SPURS:
        spectrum = _spectrum(rest, _PADDING * size)
        frequency = spectrum.argmax() / len(spectrum)
        amplitudes = abs(rest @ np.exp(-2j * np.pi * frequency * np.arange(size)))
        steady = amplitudes.std() < _SPUR_WANDER * amplitudes.mean()
        if not steady or spectrum.max() < _SPUR_RISE * np.median(spectrum):
            break
        spurs.append(float(frequency))
        rest = without(spurs, frames)
    power = np.mean(abs(rest) ** 2, axis=1)
    rest = rest[power <= 2 * np.quantile(power, 0.1)]  # the spurs may have hidden weak bursts
    return spurs if spurs and is_noise(rest, without(spurs, loud)) else []


def without(frequencies: list[float], frames: np.ndarray) -> np.ndarray:
    """Frames less their least-squares fit by tones, each with a ramp that takes up a frequency error."""
    time = np.arange(frames.shape[1])[:, None]
    tones = np.exp(2j * np.pi * time * frequencies)
    basis = np.linalg.qr(np.hstack([tones, tones * time]))[0]
    return frames - frames @ basis.conj() @ basis.T


def _kurtosis(frames: np.ndarray) -> float:
    power = abs(frames) ** 2
    return float(np.median(np.mean(power**2, axis=1) / np.maximum(power.mean(axis=1) ** 2, _TINY)))


def _shape(frames: np.ndarray) -> np.ndarray:
    """The share of the power in each bin."""
    spectrum = _spectrum(frames.reshape(-1, _BINS), _BINS)
    return spectrum / max(spectrum.sum(), _TINY)


def _spectrum(frames: np.ndarray, bins: int) -> np.ndarray:
    return np.mean(abs(np.fft.fft(frames * np.hanning(frames.shape[1]), bins)) ** 2, axis=0)

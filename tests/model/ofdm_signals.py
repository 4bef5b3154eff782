"""An OFDM transmitter and channel for the tests, which shares nothing with the codec."""

import numpy as np
import torch


def points(size):
    if size in (2, 8):
        return np.exp(2j * np.pi * np.arange(size) / size)
    levels = np.arange(1 - size**0.5, size**0.5, 2)
    grid = (levels[:, None] + 1j * levels).ravel()
    return grid / np.sqrt(np.mean(abs(grid) ** 2))


def band(half):
    """Subcarriers up to `half` either side of an empty one."""
    return np.r_[-half:0, 1 : half + 1]


def ofdm(
    count=8,
    length=1024,
    fft_size=64,
    prefix=16,
    carriers=None,
    size=16,
    pilots=(),
    flips=None,
    taper=0,
    echoes=(),
    offset=0.0,
    snr_db=30.0,
    phase_noise=0.0,
    seed=0,
):
    """Complex windows, and the sample at which each one's first symbol starts, which is up to 0."""
    rng, period = np.random.default_rng(seed), fft_size + prefix
    carriers = band(fft_size * 3 // 8) if carriers is None else carriers
    symbols = length // period + 4
    grid = np.zeros((count, symbols, fft_size), complex)
    grid[..., carriers] = rng.choice(points(size), (count, symbols, len(carriers)))
    signs = rng.choice([-1, 1], (count, symbols, len(pilots) if flips == "apart" else 1)) if flips else 1
    grid[..., list(pilots)] = 1.3 * (-1) ** (np.arange(len(pilots)) // 3) * signs
    bodies = np.fft.ifft(grid)[..., np.arange(-prefix, fft_size + taper) % fft_size]
    ramp = np.sin(np.pi / 2 * (np.arange(taper) + 0.5) / max(taper, 1)) ** 2
    bodies[..., :taper] *= ramp
    bodies[:, 1:, :taper] += bodies[:, :-1, period:] * ramp[::-1]
    streams = bodies[..., :period].reshape(count, -1)
    skipped = rng.integers(period, size=count)
    x = np.array(
        [np.convolve(s, [1, *echoes])[period + n :][:length] for s, n in zip(streams, skipped, strict=True)]
    )
    walk = phase_noise * rng.normal(size=x.shape).cumsum(1)
    x = x * np.exp(
        1j * walk + 2j * np.pi * (np.reshape(offset, (-1, 1)) * np.arange(length) + rng.random((count, 1)))
    )
    noise = rng.normal(size=(*x.shape, 2)) @ [1, 1j] * 10 ** (-snr_db / 20) / 2**0.5
    return torch.tensor(x / x.std() + noise, dtype=torch.complex64), -skipped

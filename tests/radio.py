"""Signals with known answers, made in the time domain and by none of the product's code."""

import numpy as np
import torch

from reformer import Signals

QPSK = np.exp(0.5j * np.pi * (np.arange(4) + 0.5))


def qam(side):
    levels = np.arange(side) - (side - 1) / 2
    points = (levels[:, None] + 1j * levels).ravel()
    return points / np.sqrt(np.mean(abs(points) ** 2))


def root_raised_cosine(t, rolloff):
    """At `t` symbols from its centre, with an energy of 1."""
    t = t + 1e-7  # off the formula's removable poles
    top = np.sin(np.pi * t * (1 - rolloff)) + 4 * rolloff * t * np.cos(np.pi * t * (1 + rolloff))
    return top / (np.pi * t * (1 - (4 * rolloff * t) ** 2))


def pulse_train(symbols, period, length, timing=0.0, rolloff=0.35, clock=0.0):
    """Symbol k of (N, K) is centred k - 12 + timing periods after sample 0."""
    time = np.arange(length) * (1 + np.reshape(clock, (-1, 1))) / period - np.reshape(timing, (-1, 1)) + 12
    time = np.broadcast_to(time, (len(symbols), length))
    nearest = np.rint(time).astype(int)
    rows = np.arange(len(symbols))[:, None]
    return sum(
        symbols[rows, nearest + j] * root_raised_cosine(time - nearest - j, rolloff) for j in range(-10, 11)
    )


def linear(points, count, period, length=1024, seed=0, rotation=0.0, offset=False, timing=None, **pulse):
    rng = np.random.default_rng(seed)
    symbols = rng.choice(points, (count, int(length / period) + 28))
    symbols = symbols * np.exp(2j * np.pi * rotation * np.arange(symbols.shape[1]))
    timing = rng.random(count) if timing is None else timing
    rails = [(symbols.real, timing), (1j * symbols.imag, timing + 0.5 * offset)]
    return sum(pulse_train(values, period, length, delay, **pulse) for values, delay in rails)


def fsk(levels, index, count, period, length=1024, seed=0, bt=None):
    """Square frequency pulses, through a Gaussian filter if `bt` is given."""
    rng, fine = np.random.default_rng(seed), 32
    symbols = 2 * rng.integers(levels, size=(count, int(length / period) + 12)) - (levels - 1)
    frequency = symbols.repeat(fine, 1).astype(float)
    if bt:
        gaussian = np.exp(
            -0.5 * (np.arange(-3 * fine, 3 * fine + 1) / fine * 2 * np.pi * bt) ** 2 / np.log(2)
        )
        frequency = np.array([np.convolve(row, gaussian / gaussian.sum(), "same") for row in frequency])
    phase = np.pi * index * frequency.cumsum(1) / fine
    times = fine * (np.arange(length) / period + 4 + rng.random((count, 1)))
    return np.exp(
        1j * np.array([np.interp(t, np.arange(len(row)), row) for t, row in zip(times, phase, strict=True)])
    )


def noise(shape, seed=0):
    return np.random.default_rng([seed, 1]).normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def on_air(x, snr_db, seed=0, most_offset=0.0):
    """At a power of 1 and random phases, with noise."""
    rng = np.random.default_rng([seed, 2])
    cycles = rng.random((len(x), 1)) + most_offset * rng.uniform(-1, 1, (len(x), 1)) * np.arange(x.shape[1])
    x = x / np.sqrt(np.mean(abs(x) ** 2, 1, keepdims=True)) * np.exp(2j * np.pi * cycles)
    return x + noise(x.shape, seed) * 10 ** (-np.reshape(snr_db, (-1, 1)) / 20)


def one_class(*parts):
    x = np.concatenate(parts)
    return Signals(x, np.zeros(len(x), int))


def tensor(x):
    return torch.tensor(x, dtype=torch.complex64)


def decibels(ratio):
    return 10 * np.log10(np.asarray(ratio))

#!/usr/bin/python3
"""Noise-free windows from GNU Radio's modulators, steady and fading, for `benchmarks.channels`.

/usr/bin/python3 benchmarks/gnuradio_channels.py FILE.npz [--per-class 200]

It runs on the Python that has GNU Radio 3.10, and imports nothing of ReFormer.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gnuradio import channels
from gnuradio_sets import RADIOS, SETTLING, Random, flow, unit_power

WINDOW = 1024
MOST_OFFSET, MOST_PPM, MOST_DOPPLER = 1e-3, 100, 2e-4
DELAYS, MAGNITUDES, TAPS = [3, 3.9, 4.7], [1, 0.5, 0.25], 8  # the first delay centres the interpolator


def steady(sent: np.ndarray, rng: Random) -> np.ndarray:
    return flow(sent, channels.channel_model(frequency_offset=rng.uniform(-MOST_OFFSET, MOST_OFFSET)))


def _faded(sent: np.ndarray, rng: Random, model: Callable, *paths: object) -> np.ndarray:
    """Through Rayleigh fading, and a clock error."""
    fades = model(8, rng.uniform(0, MOST_DOPPLER), False, 0, int(rng.integers(1, 2**31)), *paths)
    offset, error = rng.uniform(-MOST_OFFSET, MOST_OFFSET), 1e-6 * rng.uniform(-MOST_PPM, MOST_PPM)
    return flow(sent, fades, channels.channel_model(frequency_offset=offset, epsilon=1 + error))


def selective(sent: np.ndarray, rng: Random) -> np.ndarray:
    return _faded(sent, rng, channels.selective_fading_model, DELAYS, MAGNITUDES, TAPS)


def flat(sent: np.ndarray, rng: Random) -> np.ndarray:
    return _faded(sent, rng, channels.fading_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--per-class", type=int, default=200, help="windows")
    args, rng, sets = parser.parse_args(), np.random.default_rng(0), {}
    for channel in (steady, selective, flat):
        windows = []
        for transmit in np.repeat(list(RADIOS.values()), args.per_class):
            received = channel(unit_power(transmit(rng, WINDOW + 2 * SETTLING)), rng)
            first = SETTLING + rng.integers(SETTLING // 2)
            windows.append(unit_power(received[first : first + WINDOW]) * np.exp(2j * np.pi * rng.random()))
        sets[channel.__name__] = np.reshape(windows, (len(RADIOS), -1, WINDOW)).astype(np.complex64)
    np.savez(args.file, classes=list(RADIOS), **sets)


if __name__ == "__main__":
    main()

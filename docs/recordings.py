"""Draw docs/recordings.png: a capture of a simulated remote control, above a fake learned from five such.

python docs/recordings.py [PICTURE]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

import reformer

RATE, LENGTH = 250e3, 48_000
ADDRESS = [1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0]
SHORT, LONG, PAUSE = 80, 240, 2480  # samples


def capture(rng: np.random.Generator) -> np.ndarray:
    """Four repeats of an address and a payload in pulse widths, which droop, beside noise and a spur."""
    bits = np.r_[ADDRESS, rng.integers(2, size=12)]
    widths = np.r_[np.where(bits[:, None], [LONG, SHORT], [SHORT, LONG]).ravel(), SHORT, PAUSE]
    runs = [(index % 2 == 0) * np.exp(-np.arange(width) / 900) for index, width in enumerate(widths)]
    envelope = np.r_[np.zeros(4000), np.tile(np.concatenate(runs), 4), np.zeros(LENGTH)][:LENGTH]
    envelope, time = signal.lfilter(*signal.cheby1(3, 1.5, 0.12), envelope), np.arange(LENGTH) / RATE
    x = 0.7 * envelope * np.exp(2j * np.pi * rng.normal(31e3, 400) * time)
    return x + 0.015 * np.exp(-2j * np.pi * 58e3 * time) + rng.normal(0, 0.02, 2 * LENGTH).view(complex)


def draw(recordings: dict[str, np.ndarray]) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    rows = figure.subplots(2, 3, sharex="col", sharey="col", width_ratios=(3, 2, 1.4))
    for (name, x), (whole, near, spectrum) in zip(recordings.items(), rows, strict=True):
        first = int(np.argmax(abs(x) > 0.35))
        whole.plot(np.arange(len(x)) / RATE * 1e3, abs(x), linewidth=0.3)
        whole.set_ylabel(f"{name}\nmagnitude")
        near.plot(np.arange(-200, 8100) / RATE * 1e3, abs(x[first - 200 : first + 8100]), linewidth=0.4)
        near.axvspan(0, len(ADDRESS) * (SHORT + LONG) / RATE * 1e3, color="0.9")
        spectrum.psd(x, NFFT=1024, Fs=RATE / 1e3, linewidth=0.6)
        spectrum.set(xlabel="", ylabel="dB")
    titles = "whole recording", "first burst, with the address in grey", "spectrum"
    for top, bottom, title, unit in zip(*rows, titles, ("ms", "ms", "kHz"), strict=True):
        top.set_title(title, fontsize=10)
        bottom.set_xlabel(unit)
    return figure


def main(picture: str = "docs/recordings.png") -> None:
    captures = [capture(np.random.default_rng(seed)) for seed in range(5)]
    with tempfile.TemporaryDirectory() as folder:
        for index, x in enumerate(captures):
            x.astype(np.complex64).tofile(Path(folder) / f"{index}.cf32")
        model = reformer.train(reformer.load_signals(folder))
    fake = reformer.sample_signals(model, 1, seed=0, length=LENGTH).iq[0]
    draw({"captured": captures[0], "fake": fake}).savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])

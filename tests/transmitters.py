"""Whole recordings with known contents, and receivers for them. None of it is the product's code."""

import numpy as np
from scipy import ndimage, signal

import reformer
from reformer import Signals
from tests.radio import noise


def keyed(runs, ramp=3):
    """An envelope from widths that are on and off in turn."""
    edges = np.cumsum(runs)
    on = np.searchsorted(edges, np.arange(int(edges[-1])), "right") % 2 == 0
    return ndimage.uniform_filter1d(on.astype(float), ramp, mode="constant")


def pulse_width_runs(bits, short=20, pause=700):
    runs = np.where(np.array(bits)[:, None], [3 * short, short], [short, 3 * short]).ravel()
    return np.r_[runs, short, pause]


def in_air(x, seed, before=3000, after=2500, carrier=0.11, floor=0.02):
    x = np.r_[np.zeros(before), x, np.zeros(after)]
    return x * np.exp(2j * np.pi * carrier * np.arange(len(x))) + floor * noise(x.shape, seed)


def as_windows(recordings, window=512):
    """With their idle air, and their places."""
    counts = [len(x) // window for x in recordings]
    iq = np.concatenate([x[: n * window].reshape(n, window) for x, n in zip(recordings, counts, strict=True)])
    start = window * np.concatenate([np.arange(n) for n in counts])
    return Signals(
        iq, np.zeros(len(iq), int), recording=np.repeat(np.arange(len(counts)), counts), start=start
    )


def trained(data, **options):
    data = data if isinstance(data, Signals) else as_windows(data)
    return reformer.train(data, steps=options.pop("steps", 2), progress=False, **options)


def recordings(model, count, length, **options):
    return reformer.sample_signals(model, count, seed=0, length=length, **options).iq


def edges_of(x, threshold=0.5, smoothing=3):
    """Rises and falls in turn, of whole pulses."""
    on = ndimage.uniform_filter1d(abs(x), smoothing) > threshold
    edges = np.flatnonzero(np.diff(on))[int(on[0]) :] + 1
    return edges[: len(edges) // 2 * 2]


def messages_of(x, pause=400):
    """The widths of each burst's pulses and gaps."""
    edges = edges_of(x)
    breaks = 2 * np.flatnonzero(np.diff(edges)[1::2] > pause) + 2
    return [np.diff(each) for each in np.split(edges, breaks)]


def matches(x, template, least):
    """Where the normalised correlation with `template` peaks above `least`."""
    energy = signal.oaconvolve(abs(x) ** 2, np.ones(len(template)), "valid").clip(1e-9)
    match = abs(signal.correlate(x, template, "valid")) / np.sqrt(energy) / np.linalg.norm(template)
    return signal.find_peaks(match, least, distance=len(template))[0]

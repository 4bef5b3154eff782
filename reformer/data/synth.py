"""Synthetic data sets: clean waveforms through a channel that is drawn afresh for each window."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft

from reformer.data.fields import SIMULATED
from reformer.data.modulation import ROLLOFF
from reformer.data.options import Range, as_bounds
from reformer.data.signals import Signals, allocate
from reformer.data.torchsig_extra import torchsig_waveform
from reformer.data.waveforms import NAMES, Waveform, waveform

PAPER_CLASSES = ("4ask", "8pam", "16psk", "32qam_cross", "2fsk", "ofdm-256")
FEW_SHOT_CLASSES = ("qpsk", "8psk", "16psk", "16qam", "32qam_cross", "64qam")


def make_dataset(
    classes: Sequence[str] = PAPER_CLASSES,
    n: int = 1000,
    *,
    window: int = 1024,
    seed: int | None = None,
    snr_db: Range | None = None,
    phase: Range = 0,
    frequency_offset: Range = 0,
    timing: Range = 0,
    whole_timing: bool = False,
    sps: Range | None = None,
    rolloff: float = ROLLOFF,
    multipath: Range = 0,
    iq_gain_db: Range = 0,
    iq_skew: Range = 0,
    sample_rate: float | None = None,
) -> Signals:
    """`n` windows of each class, each divided by its peak. The defaults give the paper's set.

    A class that is not built in, or is named as "torchsig:NAME", is made by TorchSig. An impairment is one
    value, or a (low, high) range from which each window draws uniformly.

    snr_db: signal over noise in the full band. phase: radians at sample 0. frequency_offset: cycles a sample.
    timing: the delay of symbol 0's centre in samples, whole ones only with `whole_timing`.
    sps: samples a symbol (for OFDM, a carrier); by default 2, and 16 for FSK.
    multipath: Rayleigh echoes whose power falls by 1/e in this many samples behind the direct path.
    iq_gain_db, iq_skew: the receiver's gain of Q over I, and its quadrature error in radians.
    """
    names = [classes] if isinstance(classes, str) else list(classes)
    if not names or operator.index(n) < 1 or operator.index(window) < 1:
        raise ValueError(f"need at least one class, window and sample, not {len(names)}, n={n}, {window=}")
    if seed is not None and operator.index(seed) < 0:
        raise ValueError(f"seed must not be negative, not {seed}")
    if not 0 < rolloff <= 1:
        raise ValueError(f"rolloff must be above 0 and at most 1, not {rolloff}")
    channel = {
        "phase": as_bounds("phase", phase, -1e6, 1e6),
        "frequency_offset": as_bounds("frequency_offset", frequency_offset, -0.5, 0.5),
        "multipath": as_bounds("multipath", multipath, 0, 256),
        "iq_gain_db": as_bounds("iq_gain_db", iq_gain_db, -60, 60),
        "iq_skew": as_bounds("iq_skew", iq_skew, -math.pi / 2, math.pi / 2),
    }
    if snr_db is not None:
        channel["snr_db"] = as_bounds("snr_db", snr_db, -200, 200)
    delays = as_bounds("timing", timing, -4096, 4096)
    if whole_timing and math.ceil(delays[0]) > delays[1]:
        raise ValueError(f"timing {timing} holds no whole sample")
    sources = [_source(name, rolloff, sps) for name in names]
    lead = math.ceil(8 * channel["multipath"][1])  # samples before the window, which its echoes come from

    iq = allocate(len(names) * n, window, "ask for fewer").reshape(len(names), n, window)
    snr = np.empty((len(names), n))
    streams = np.random.default_rng(seed).spawn(len(names))
    for label, ((source, rates), stream) in enumerate(zip(sources, streams, strict=True)):
        symbol_rng, channel_rng = stream.spawn(2)  # so that noise and offsets leave the symbols as they are
        for rows in _batches(n, window + lead):
            shape = (rows.stop - rows.start, 1)
            drawn = {name: channel_rng.uniform(*bounds, shape) for name, bounds in channel.items()}
            if whole_timing:
                delay = channel_rng.integers(math.ceil(delays[0]), math.floor(delays[1]) + 1, shape) * 1.0
            else:
                delay = channel_rng.uniform(*delays, shape)
            rate = channel_rng.uniform(*rates, shape if rates[0] < rates[1] else (1, 1))
            clean = source.make(symbol_rng, -delay - lead, rate, window + lead)
            iq[label, rows] = _impair(clean, lead, channel_rng, **drawn)
            snr[label, rows] = np.ravel(drawn.get("snr_db", np.nan))
    labels = np.repeat(np.arange(len(names)), n)
    recorded = None if snr_db is None else snr.ravel()
    return Signals(
        iq.reshape(-1, window), labels, names, snr_db=recorded, synthetic=SIMULATED, sample_rate=sample_rate
    )


def _source(name: str, rolloff: float, sps: Range | None) -> tuple[Waveform, tuple[float, float]]:
    source = waveform(name, rolloff)
    if source is None and (make := torchsig_waveform(name.removeprefix("torchsig:"))):
        source = Waveform(make, 4, 2)
    if source is None:
        raise ValueError(f"unknown modulation {name!r}: choose from {NAMES}, or TorchSig's classes")
    return source, as_bounds(
        f"sps of {name}", source.default_sps if sps is None else sps, source.least_sps, 1024
    )


def _batches(n: int, length: int) -> Iterator[slice]:
    step = max(1, 2**16 // length)  # small enough to stay in the cache
    return (slice(first, min(first + step, n)) for first in range(0, n, step))


def _impair(
    x: np.ndarray,
    lead: int,
    rng: np.random.Generator,
    *,
    phase: np.ndarray,
    frequency_offset: np.ndarray,
    multipath: np.ndarray,
    iq_gain_db: np.ndarray,
    iq_skew: np.ndarray,
    snr_db: np.ndarray | None = None,
) -> np.ndarray:
    """Echoes, carrier offset, noise and I/Q imbalance, in the order that a receiver meets them."""
    if lead:
        decay = np.exp(-np.arange(1, lead + 1) / np.maximum(2 * multipath, 1e-9))
        taps = np.hstack([np.ones_like(multipath), decay * _noise(rng, decay.shape)])
        x = fft.ifft(fft.fft(x) * fft.fft(taps, x.shape[1]))[:, lead:]
    x = x * np.exp(1j * phase)
    if frequency_offset.any():
        x *= np.exp(2j * np.pi * frequency_offset * np.arange(x.shape[1]))
    if snr_db is not None:
        power = np.mean(abs(x) ** 2, axis=1, keepdims=True)
        x += np.sqrt(power * 10 ** (-snr_db / 10)) * _noise(rng, x.shape)
    x.imag = 10 ** (iq_gain_db / 20) * (x.imag * np.cos(iq_skew) + x.real * np.sin(iq_skew))
    return x / np.maximum(abs(x).max(axis=1, keepdims=True), 1e-30)


def _noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Complex Gaussian noise of power 1."""
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / math.sqrt(2)

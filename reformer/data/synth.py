"""Synthetic data sets: clean waveforms through a channel that is drawn afresh for each window."""

import inspect
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from reformer.arguments import check_names
from reformer.channel.prompt import Prompt
from reformer.channel.propagation import echo_count, propagate, source_length
from reformer.data.fields import SIMULATED
from reformer.data.modulation import ROLLOFF
from reformer.data.options import Range, as_bounds
from reformer.data.signals import Signals, allocate
from reformer.data.torchsig_extra import torchsig_waveform
from reformer.data.waveforms import NAMES, Waveform, waveform
from reformer.dsp.phasors import tone
from reformer_kernels.precision import float32

PAPER_CLASSES = ("4ask", "8pam", "16psk", "32qam_cross", "2fsk", "ofdm-256")
FEW_SHOT_CLASSES = ("qpsk", "8psk", "16psk", "16qam", "32qam_cross", "64qam")


@float32()
def make_dataset(
    classes: Sequence[str] = PAPER_CLASSES,
    n: int = 1000,
    *,
    window: int = 1024,
    seed: int | None = None,
    snr_db: Range | Sequence[float] | None = None,
    phase: Range = 0,
    frequency_offset: Range = 0,
    timing: Range = 0,
    whole_timing: bool = False,
    sps: Range | None = None,
    rolloff: float = ROLLOFF,
    multipath: Range = 0,
    doppler: Range = 0,
    clock_ppm: Range = 0,
    phase_noise: Range = 0,
    iq_gain_db: Range = 0,
    iq_skew: Range = 0,
    sample_rate: float | None = None,
    **unknown: Any,
) -> Signals:
    """`n` windows of each class, each divided by its peak. The defaults give the paper's set.

    A class that is not built in, or is named as "torchsig:NAME", is made by TorchSig. An impairment is one
    value, or a (low, high) range from which each window draws uniformly.

    snr_db: signal over noise in the full band; a `range`, or a list of three or more, is a sweep.
    phase: radians at sample 0. frequency_offset: cycles a sample.
    timing: the delay of symbol 0's centre in samples, whole ones only with `whole_timing`.
    sps: samples a symbol (for OFDM, a carrier); by default 2, and 16 for FSK.
    multipath: Rayleigh echoes whose power falls by 1/e in this many samples behind the direct path.
    doppler: the greatest shift of Rayleigh fading, in cycles a sample.
    clock_ppm: how much faster the transmitter's clock runs. phase_noise: radians of random walk a sample.
    iq_gain_db, iq_skew: the receiver's gain of Q over I, and its quadrature error in radians.
    """
    check_names(unknown, tuple(inspect.signature(make_dataset).parameters)[:-1])
    names = [classes] if isinstance(classes, str) else list(classes)
    if not names or operator.index(n) < 1 or operator.index(window) < 1:
        raise ValueError(f"need at least one class, window and sample, not {len(names)}, n={n}, {window=}")
    if seed is not None and operator.index(seed) < 0:
        raise ValueError(f"seed must not be negative, not {seed}")
    if not 0 < rolloff <= 1:
        raise ValueError(f"rolloff must be above 0 and at most 1, not {rolloff}")
    prompt = Prompt.of(
        phase=phase,
        frequency_offset=frequency_offset,
        multipath=multipath,
        snr_db=snr_db,
        doppler=doppler,
        clock_ppm=clock_ppm,
        phase_noise=phase_noise,
    )
    channel = {name: prompt.ranges[name] for name in ("phase", "frequency_offset", "multipath")} | {
        "iq_gain_db": as_bounds("iq_gain_db", iq_gain_db, -60, 60),
        "iq_skew": as_bounds("iq_skew", iq_skew, -math.pi / 2, math.pi / 2),
    }
    if "snr_db" in prompt:
        channel["snr_db"] = prompt.ranges["snr_db"]
    delays = as_bounds("timing", timing, -4096, 4096)
    if whole_timing and math.ceil(delays[0]) > delays[1]:
        raise ValueError(f"timing {timing} holds no whole sample")
    sources = [_source(name, rolloff, sps) for name in names]
    lead = echo_count(prompt)  # samples before the window, which its echoes come from
    made = source_length(prompt, window + lead)

    iq = allocate(len(names) * n, window, "ask for fewer").reshape(len(names), n, window)
    known = {name: np.empty((len(names), n)) for name in ("snr_db", "frequency_offset") if name in channel}
    streams = np.random.default_rng(seed).spawn(len(names))
    for label, ((source, rates), stream) in enumerate(zip(sources, streams, strict=True)):
        symbol_rng, channel_rng, path_rng = stream.spawn(3)  # so a channel leaves the symbols as they are
        for rows in _batches(n, made):
            shape = (rows.stop - rows.start, 1)
            keys, numbers = (
                torch.from_numpy(path_rng.integers(2**63, size=shape[0])),
                torch.arange(rows.start, rows.stop),
            )
            drawn = {name: channel_rng.uniform(low, high, shape) for name, (low, high) in channel.items()}
            asked = prompt.draw(keys, numbers) | {
                "multipath": torch.from_numpy(drawn.pop("multipath")[:, 0]).float()
            }
            if prompt.sweep:
                drawn["snr_db"] = asked["snr_db"].numpy()[:, None]
            if whole_timing:
                delay = channel_rng.integers(math.ceil(delays[0]), math.floor(delays[1]) + 1, shape) * 1.0
            else:
                delay = channel_rng.uniform(*delays, shape)
            rate = channel_rng.uniform(*rates, shape if rates[0] < rates[1] else (1, 1))
            clean = torch.tensor(source.make(symbol_rng, -delay - lead, rate, made), dtype=torch.complex64)
            arrived = propagate(clean, prompt, asked, keys, window + lead)[:, lead:]
            iq[label, rows] = _received(arrived, channel_rng, **drawn)
            for name, values in known.items():
                values[label, rows] = drawn[name][:, 0]
    labels, fields = (
        np.repeat(np.arange(len(names)), n),
        {name: values.ravel() for name, values in known.items()},
    )
    return Signals(
        iq.reshape(-1, window), labels, names, synthetic=SIMULATED, sample_rate=sample_rate, **fields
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


def _received(
    arrived: torch.Tensor,
    rng: np.random.Generator,
    *,
    phase: np.ndarray,
    frequency_offset: np.ndarray,
    iq_gain_db: np.ndarray,
    iq_skew: np.ndarray,
    snr_db: np.ndarray | None = None,
) -> np.ndarray:
    """Carrier offset, noise and I/Q imbalance, in the order that a receiver meets them."""
    cycles, frequency = (
        torch.from_numpy(phase[:, 0] / (2 * math.pi)),
        torch.from_numpy(frequency_offset[:, 0]),
    )
    x = (arrived * tone(cycles, frequency, arrived.shape[1])).numpy().astype(complex)
    if snr_db is not None:
        power = np.mean(abs(x) ** 2, axis=1, keepdims=True)
        x += np.sqrt(power * 10 ** (-snr_db / 10)) * _noise(rng, x.shape)
    x.imag = 10 ** (iq_gain_db / 20) * (x.imag * np.cos(iq_skew) + x.real * np.sin(iq_skew))
    return x / np.maximum(abs(x).max(axis=1, keepdims=True), 1e-30)


def _noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Complex Gaussian noise of power 1."""
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / math.sqrt(2)

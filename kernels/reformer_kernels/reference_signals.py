"""The signal kernels in plain PyTorch: the oracle of the tests, and the fallback on any device.

Signals are complex64, phases are in cycles, and frequencies in cycles a sample. Functions with `ops` are
built of the others, which they take from there, so that a GPU runs them on its own kernels.
"""

import math
import sys
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer_kernels.weights import Band

_PLAIN = sys.modules[__name__]

# SplitMix64's constants as signed integers, since torch has no unsigned 64-bit arithmetic.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def derive(keys: Tensor, counters: Tensor | int) -> Tensor:
    """Output number `counters` of the SplitMix64 stream that starts at `keys` (int64, broadcast)."""
    bits = keys + (torch.as_tensor(counters, dtype=torch.int64, device=keys.device) + 1) * _GOLDEN
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * factor
    return bits


def uniform(keys: Tensor, counters: Tensor | int) -> Tensor:
    """float32 values strictly between 0 and 1."""
    return _fraction(derive(keys, counters) >> 41)


def _fraction(bits: Tensor) -> Tensor:
    return ((bits & (2**23 - 1)).float() + 0.5) / 2**23


def complex_normal(keys: Tensor, count: int) -> Tensor:
    """Circular Gaussian values of power 1, by Box and Muller's transform: (N, count) for keys (N,)."""
    bits = derive(keys[:, None], torch.arange(count, device=keys.device))
    return (-_fraction(bits).log()).sqrt() * phasor(_fraction(bits >> 32))


def phasor(cycles: Tensor) -> Tensor:
    """exp(2 pi j cycles), exact for many cycles if they come in float64."""
    angle = cycles.frac().float() * (2 * math.pi)
    return torch.complex(angle.cos(), angle.sin())


def power(x: Tensor) -> Tensor:
    """|x|^2, without the square root that `abs` takes."""
    return x.real.square() + x.imag.square()


def moment(x: Tensor, order: int, on: Tensor | None = None) -> Tensor:
    """The mean of |x|^order along the last dimension, where the mask `on` is true; 0 if it never is."""
    values = power(x) if order == 2 else power(x).sqrt()
    return values.mean(-1) if on is None else (values * on).sum(-1) / on.sum(-1).clamp(min=1)


def tone(phase: Tensor, frequency: Tensor, count: int, signal: Tensor | None = None) -> Tensor:
    """(N, count): `phasor(phase + frequency k)` from (N,) of each, times `signal` if there is one."""
    time = torch.arange(count, dtype=torch.float64, device=frequency.device)
    carrier = phasor(phase[:, None] + frequency[:, None] * time)
    return carrier if signal is None else signal * carrier


def interpolate(ring: Tensor, step: int, clock: Tensor, count: int) -> Tensor:
    """Lagrange's cubic through periodic samples (N, S), at step k (1 + clock (N,)) for k below `count`."""
    time = step * torch.arange(count, device=ring.device)
    shift = time * clock[:, None].float()
    t, second = shift - shift.floor(), time + shift.floor().long()
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    weights = outer * (2 - t), inner * (t - 1), inner * -t, outer * (t + 1)
    terms = (weight * ring.gather(1, (second + i) % ring.shape[1]) for i, weight in enumerate(weights, -1))
    return sum(terms, ring.new_zeros(()))


def compress(x: Tensor, amount: Tensor) -> Tensor:
    """Rapp's amplifier, x / (1 + amount |x|^4)^(1/4), for `x` (N, L) and `amount` (N,)."""
    return x * (1 + amount[:, None] * power(x).square()).sqrt().rsqrt()


def fir(x: Tensor, taps: Tensor, spacing: int) -> Tensor:
    """y[n] = sum_k taps[k] x[n + k spacing], for `taps` (N, K), wherever all of these lie in `x` (N, L)."""
    count = x.shape[1] - (taps.shape[1] - 1) * spacing
    return (x.unfold(1, count, spacing) * taps[..., None]).sum(1)


def front_end(
    signal: Tensor, image: Tensor, dc: Tensor, gain: Tensor, keys: Tensor | None, spread: Tensor | None
) -> Tensor:
    """gain (w + image conj(w) + dc), with w = `signal` (N, L) + spread complex_normal(keys)."""
    if keys is not None and spread is not None:
        signal = signal + complex_normal(keys, signal.shape[1]) * spread[:, None]
    return (signal + image[:, None] * signal.conj() + dc[:, None]) * gain[:, None]


def convert(x: Tensor, low: Tensor, high: Tensor, origin: float, step: float) -> Tensor:
    """A converter: I and Q of `x` (N, L) on the grid of any `step` from `origin`, and within rails (N,)."""
    parts = torch.view_as_real(x.resolve_conj())
    if step:
        parts = ((parts - origin) / step).round() * step + origin
    return torch.view_as_complex(parts.clamp(low[:, None, None], high[:, None, None]))


def vco(steps: Tensor, scale: Tensor, anchor: int, signal: Tensor | None, ops: ModuleType = _PLAIN) -> Tensor:
    """An oscillator whose phase moves by `scale` (N,) times `steps` (N, L), and is 0 at sample `anchor`.

    It multiplies `signal`, if there is one.
    """
    cycles = (steps * scale[:, None]).cumsum(1, dtype=torch.float64)
    carrier = ops.phasor(cycles - cycles[:, anchor, None])
    return carrier if signal is None else signal * carrier


def band_response(band: Band, delay: Tensor, taps: Tensor | None, ops: ModuleType = _PLAIN) -> Tensor:
    """(N, 2 R + 1): the pulse plus `taps` (N, K) in bins -R to R, turned by `delay` (N,) cycles a bin."""
    reach = len(band.response) - 1
    response = torch.cat([band.response[1:].flip(0), band.response]).to(delay.device)
    if taps is not None and band.tap_responses is not None:
        each = torch.cat([band.tap_responses[1:].flip(0).conj(), band.tap_responses])
        response = response + taps @ each.to(delay.device).T
    return response * ops.tone(-reach * delay, delay, 2 * reach + 1)


def fold(band: Tensor, size: int) -> Tensor:
    """Add bins -B to B into a spectrum of `size` bins, with aliasing where they overlap."""
    before = -(band.shape[-1] // 2) % size
    return F.pad(band, (before, -(before + band.shape[-1]) % size)).unflatten(-1, (-1, size)).sum(-2)


def shape(
    values: Tensor,
    band: Band,
    delay: Tensor,
    taps: Tensor | None,
    clock: Tensor | None,
    step: int,
    count: int,
    ops: ModuleType = _PLAIN,
) -> Tensor:
    """`count` samples of symbols (N, K) through `band_response`, in the frequency domain.

    With a `clock` (N,), `step` times as many are made, and `interpolate` picks from them.
    """
    reach = len(band.response) - 1
    bins = (torch.arange(-reach, reach + 1) % band.symbols).to(values.device)
    spectra = torch.fft.fft(values, band.symbols, norm="forward").index_select(1, bins)
    spectra = spectra * band_response(band, delay, taps, ops)
    if clock is None:
        return torch.fft.ifft(fold(spectra, band.samples), norm="forward")[:, :count]
    ring = torch.fft.ifft(fold(spectra, step * band.samples), norm="forward")
    return ops.interpolate(ring, step, clock, count)


def multicarrier(
    values: Tensor,
    response: Tensor,
    carriers: Tensor,
    size: int,
    phase: Tensor,
    slope: Tensor,
    entries: Tensor,
    count: int,
    ops: ModuleType = _PLAIN,
) -> Tensor:
    """x[n] = sum_k values[m, k] response[k] phasor(phase[m] + c[k] (slope[m] + (n - entries[m]) / size)).

    Symbol m runs from sample `entries[m]` to the next's, and the first from sample 0. `values` are (N, M, K),
    `response` (N, K), the `carriers` c (K,), and `phase`, `slope` and the rising `entries` (N, M).
    """
    spectra = values.new_zeros(*values.shape[:2], size)
    ramp = ops.phasor(phase[..., None] + slope[..., None] * carriers)
    bodies = torch.fft.ifft(
        spectra.index_copy_(2, carriers % size, values * response[:, None] * ramp), norm="forward"
    )
    time = torch.arange(count, device=values.device).repeat(len(values), 1)
    symbol = torch.searchsorted(entries[:, 1:].contiguous(), time, right=True)
    return bodies.flatten(1).gather(1, symbol * size + (time - entries.gather(1, symbol)) % size)

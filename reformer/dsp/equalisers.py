"""Blind equalisation of symbols that multipath has run together."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import normalised, power, rms

REACH, ROUNDS = 12, 60  # half-symbols either way
CARRIER_LINE = 10  # a bin this many times the mean is a carrier, not correlation between symbols


def neighbour_correlation(z: Tensor) -> Tensor:
    """(N, 3): E[z_k conj(z_(k - d))] / E|z|^2 for d = 1 to 3, without a carrier's line."""
    density = power(torch.fft.fft(z * torch.hann_window(z.shape[1]).sqrt()))
    density = torch.where(density > CARRIER_LINE * density.mean(1, keepdim=True), 0, density)
    lags = torch.fft.ifft(density)
    return lags[:, 1:4] / lags[:, :1].real.clamp(min=1e-30)


def constant_modulus(on_time: Tensor, late: Tensor, inside: slice) -> Tensor:
    """Symbols (N, K) through the filter of each window that minimises E[(|z|^2 - R)^2] over those `inside`.

    `late` is the matched filter's output half a symbol after `on_time`.
    """
    halves = F.pad(torch.stack([on_time, late], 2).flatten(1), (REACH, REACH))
    inputs = halves.unfold(1, 2 * REACH + 1, 2)
    seen = inputs[:, inside].contiguous()
    gram = seen.mH @ seen + 3e-3 * seen.shape[1] * torch.eye(seen.shape[2])
    solve = torch.linalg.solve(gram, seen.mH)
    z = on_time[:, inside]
    for _ in range(ROUNDS):
        z = normalised(z)
        excess = power(z).clamp(max=4) - power(z).square().mean(1, keepdim=True).clamp(max=2)
        taps = solve @ (z * (1 - 0.5 * excess))[..., None]
        z = (seen @ taps)[..., 0]
    return (inputs @ taps)[..., 0] / rms(z)[:, None]

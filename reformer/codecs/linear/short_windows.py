"""Windows of a few dozen symbols, solved exactly: y = G a + noise, where G holds each symbol's pulse.

With Gaussian symbols, minus the log-likelihood is y^H (I - G A^-1 G^H) y / noise + log det(A / noise), where
A = G^H G + noise I. It is sharp in timing, rate and roll-off, and needs no constellation.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.dsp.phasors import power
from reformer.dsp.pulses import MAX_PERIOD, MIN_PERIOD, NUDGE, Pulse, centred
from reformer.dsp.symbol_rate import snap

MODEL_ERROR = 1e-3  # of the signal's power: what the pulse may be wrong by, which counts as noise
# Prior deviations: timing in symbols, the band's tilt, the carrier in cycles a symbol, the slip in symbols
# over the window, and the roll-off.
PRIORS = torch.tensor([0.3, 0.4, 0.03, 0.5, 0.2])
OWN = 3  # the first of those differ by window
MOST_STEP = torch.tensor([0.15, 0.4, 0.03, 0.25, 0.15])  # beyond these the linearisation fails


class Solver:
    def __init__(self, pulse: Pulse, channel: Channel, length: int) -> None:
        self.pulses = pulse.matrix(channel.path, length)  # G transposed: (N, K, L)
        self.noise = channel.noise + MODEL_ERROR
        self.gram = self.pulses.conj() @ self.pulses.mT + self.noise[:, None, None] * torch.eye(
            self.pulses.shape[1]
        )
        self.inverse = torch.linalg.inv(self.gram.to(torch.complex128)).to(torch.complex64)

    def symbols(self, y: Tensor) -> Tensor:
        """The MMSE estimates (N, C, K) for signals (N, C, L)."""
        return y @ self.pulses.mH @ self.inverse.mT

    def unbiased(self, y: Tensor, inside: slice) -> tuple[Tensor, Tensor]:
        """Symbols (N, K), and the variance (N,) of those `inside`."""
        lost = (self.noise[:, None] * self.inverse.diagonal(0, 1, 2).real).clamp(1e-9, 0.999)
        variance = (lost / (1 - lost))[:, inside].median(1).values * (1 - MODEL_ERROR / self.noise)
        return self.symbols(y[:, None])[:, 0] / (1 - lost), variance + 1e-9

    def outside(self, residual: Tensor, inside: slice) -> Tensor:
        """(N, K): the symbols beyond `inside` that best explain `residual`, and 0 within."""
        free = torch.ones(self.pulses.shape[1], dtype=torch.bool)
        free[inside] = False
        values = torch.zeros(self.pulses.shape[:2], dtype=torch.complex64)
        sums = self.pulses[:, free].conj() @ residual[..., None]
        values[:, free] = torch.linalg.solve(self.gram[:, free][:, :, free], sums)[..., 0]
        return values

    def nats(self, y: Tensor) -> Tensor:
        """(N,): minus the log-likelihood, up to a constant of the noise."""
        symbols = self.symbols(y[:, None])
        left = power(y - (symbols @ self.pulses)[:, 0]).sum(1) / self.noise + power(symbols).sum((1, 2))
        return left + torch.linalg.slogdet(self.gram / self.noise[:, None, None]).logabsdet


def blind_step(x: Tensor, pulse: Pulse, channel: Channel, tilts: bool, shared: bool) -> tuple[Pulse, Channel]:
    """One Gauss-Newton step on each window's timing, tilt and carrier, and on the `shared` pulse."""
    y, length = channel.undo(x), x.shape[1]
    solver, tilt_taps = Solver(pulse, channel, length), pulse.derivative_taps()[0]
    values = solver.symbols(y[:, None])[:, 0]
    signal = pulse.shape(values, channel.path, length)
    tilt = pulse.shape(values, channel.plus(multipath=tilt_taps).path, length) - signal
    time, delay = torch.arange(length) / length - 0.5, -2j * math.pi * tilt
    wider = (
        (pulse.widened(NUDGE).shape(values, channel.path, length) - signal) / NUDGE if shared else 0 * signal
    )
    carrier = 2j * math.pi * time * (length / pulse.period) * signal
    columns = torch.stack([delay, tilt * tilts, carrier, time * delay * shared, wider, y], 1)
    # Whatever other symbols could explain says nothing of the parameters.
    apart = columns - solver.symbols(columns) @ solver.pulses
    products = 2 * (columns.conj() @ apart.mT).real.double() / solver.noise[:, None, None]
    information, pull = products[:, :-1, :-1] + PRIORS.pow(-2).diag(), products[:, :-1, -1:]

    own = torch.linalg.solve(
        information[:, :OWN, :OWN], torch.cat([information[:, :OWN, OWN:], pull[:, :OWN]], 2)
    )
    reduced = (
        torch.cat([information[:, OWN:, OWN:], pull[:, OWN:]], 2) - information[:, OWN:, :OWN] @ own
    ).sum(0)
    common = torch.linalg.solve(reduced[:, :-1], reduced[:, -1]).clamp(-MOST_STEP[OWN:], MOST_STEP[OWN:])
    steps = (own[..., -1] - own[..., :-1] @ common).float().clamp(-MOST_STEP[:OWN], MOST_STEP[:OWN])
    slip, widening = common.tolist()
    channel = channel.plus(
        timing=steps[:, 0] - slip / 2,
        multipath=steps[:, 1:2] * tilt_taps,
        frequency=steps[:, 2] / pulse.period,
    )
    if shared:
        period = pulse.exact_period(length) * (1 + slip * pulse.period / length)
        pulse = replace(pulse.widened(widening), period=min(max(period, MIN_PERIOD), MAX_PERIOD))
    return pulse, replace(channel, timing=centred(channel.timing))


def polish(x: Tensor, pulse: Pulse, channel: Channel, rounds: int = 6) -> tuple[Pulse, float]:
    """The nearby pulse that makes the windows likeliest, and their nats under it."""
    channel = replace(channel, timing=pulse.timing(channel.undo(x)))
    for i in range(rounds):
        pulse, channel = blind_step(x, pulse, channel, tilts=i > 0, shared=i > 0)
    nats = Solver(pulse, channel, x.shape[1]).nats(channel.undo(x))
    return replace(pulse, period=snap(pulse.period, x.shape[1], 0.05)), float(nats.sum())

"""Follow a carrier whose phase does a random walk, and measure the walk.

Mean phases of B blocks of D samples are the walk plus white noise. In the cosine transform the two part:
coefficient k of a walk with steps of variance q a sample has variance q D (1 / sin^2(pi k / 2B) - 2/3) / 4.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import power, unwrapped

MOST_BLOCKS = 128
STEPS = torch.cat([torch.zeros(1), torch.logspace(-4, -0.5, 43)])  # radians a sample, to choose from
SLOWEST = 3  # the first coefficients are the carrier's phase, frequency and drift
FINEST = 1e-5  # square radians: a block's phase is never known better, since the signal's model is not
OWN_NOISE = 0.8  # of the fastest coefficients' power: the rest may be the walk
LEAST_EVIDENCE = 6  # nats by which a walk must beat a steady carrier


@lru_cache(16)
def _cosines(blocks: int) -> Tensor:
    """(blocks, blocks): the orthonormal transform, a coefficient a row."""
    k = torch.arange(blocks, dtype=torch.float32)
    rows = torch.cos(math.pi / blocks * k[:, None] * (k + 0.5))
    return rows / rows.norm(dim=1, keepdim=True)


@dataclass(frozen=True)
class PhaseTrack:
    """The phase of windows against the signal that they are believed to hold. All phases are in radians."""

    coefficients: Tensor  # (N, B)
    noise: Tensor  # (N, 1): the variance that white noise gives each
    length: int

    @staticmethod
    def measure(y: Tensor, signal: Tensor, noise: Tensor, least_block: float) -> "PhaseTrack":
        """`noise` (N,) is the power of white noise that would disturb the phase as much as the real does."""
        length = y.shape[1]
        blocks = max(SLOWEST + 1, min(MOST_BLOCKS, int(length / least_block)))
        products = torch.view_as_real(y * signal.conj()).mT
        phases = 2 * math.pi * unwrapped(torch.complex(*F.adaptive_avg_pool1d(products, blocks).unbind(1)))
        variance = noise * blocks / (2 * power(signal).sum(1) + 1e-9) + FINEST
        return PhaseTrack(phases @ _cosines(blocks).T, variance[:, None], length)

    def of_magnitude(self, y: Tensor, signal: Tensor) -> "PhaseTrack":
        """The same for the magnitude of `y` over that of `signal`, less 1, which noise disturbs alike."""
        blocks = self.coefficients.shape[1]
        along, energy = (F.adaptive_avg_pool1d(v, blocks) for v in ((y * signal.conj()).real, power(signal)))
        return PhaseTrack((along / (energy + 1e-9) - 1) @ _cosines(blocks).T, self.noise, self.length)

    def with_own_noise(self) -> "PhaseTrack":
        """With the noise that the fastest coefficients show, if that is more, as when a filter narrows it."""
        fastest = self.coefficients[:, self.coefficients.shape[1] // 2 :].square().mean(1, keepdim=True)
        return PhaseTrack(self.coefficients, torch.maximum(self.noise, OWN_NOISE * fastest), self.length)

    def line(self) -> tuple[Tensor, Tensor]:
        """The phase (N,) at sample 0 and the frequency, in cycles a sample, of the nearest steady carrier."""
        blocks = self.coefficients.shape[1]
        phases, time = self.coefficients @ _cosines(blocks), self._time()
        slope = phases @ time / time.square().sum()
        return phases.mean(1) - slope * (self.length - 1) / 2, slope / (2 * math.pi)

    def _time(self) -> Tensor:
        """Of each block, in samples from the middle."""
        blocks = self.coefficients.shape[1]
        return (torch.arange(blocks) + 0.5 - blocks / 2) * (self.length / blocks)

    def _walk(self, step: Tensor) -> Tensor:
        """(..., B): the variance of each coefficient for steps (...,)."""
        blocks = self.coefficients.shape[1]
        sines = torch.sin(math.pi / (2 * blocks) * torch.arange(blocks).clamp(min=0.5))
        return step[..., None].square() * (self.length / blocks) * (1 / sines.square() - 2 / 3) / 4

    def costs(self) -> Tensor:
        """(STEPS, N): minus the log-likelihood of each step, against a steady carrier."""
        total = (self._walk(STEPS)[:, None] + self.noise)[..., SLOWEST:]
        costs = (total.log() + self.coefficients[:, SLOWEST:].square() / total).sum(2) / 2
        return costs - costs[0]

    def common_step(self) -> float:
        """The likeliest step of all windows, or 0 if a steady carrier will do.

        The median keeps out windows whose phase jumps at wrong decisions.
        """
        costs = self.costs()
        typical = costs.quantile(0.5, dim=1) * costs.shape[1]
        return float(STEPS[typical.argmin()]) if typical.min() < -LEAST_EVIDENCE else 0.0

    def steps(self) -> Tensor:
        """(N,): each window's likeliest step."""
        return STEPS[self.costs().argmin(0)]

    def rows(self, rows: Tensor) -> "PhaseTrack":
        return PhaseTrack(self.coefficients[rows], self.noise[rows], self.length)

    def gains(self, step: Tensor) -> Tensor:
        """(N, B): Wiener's filter for steps (N,)."""
        walk = self._walk(step)
        return walk / (walk + self.noise)

    def smoothed(self, step: Tensor) -> Tensor:
        """(N, L): the likeliest walk."""
        return self._samples(self.coefficients * self.gains(step))

    def whitened(self, phases: Tensor, step: Tensor) -> Tensor:
        """Other `phases` (N, C, L) through the filter that makes the walk plus the noise white."""
        blocks = self.coefficients.shape[1]
        coefficients = F.adaptive_avg_pool1d(phases, blocks) @ _cosines(blocks).T
        removed = coefficients * (1 - (1 - self.gains(step)).sqrt())[:, None]
        return phases - self._samples(removed.flatten(0, 1)).view(phases.shape)

    def nats(self, step: Tensor) -> Tensor:
        """(N,): what it takes to describe the smoothed walk."""
        gains, total = self.gains(step)[:, 1:], (self._walk(step) + self.noise)[:, 1:]
        return ((total / self.noise).log() + gains * self.coefficients[:, 1:].square() / total).sum(1) / 2

    def drift(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """The change of frequency (N,) in cycles a sample each sample, and the variance of that estimate."""
        scale = _cosines(self.coefficients.shape[1])[2] @ (math.pi * self._time().square())
        return self.coefficients[:, 2] / scale, (self._walk(step) + self.noise)[:, 2] / scale**2

    def _samples(self, coefficients: Tensor) -> Tensor:
        phases = coefficients @ _cosines(coefficients.shape[1])
        return F.interpolate(phases[:, None], self.length, mode="linear")[:, 0]

"""A codebook of 2-D codes, fitted so that codes plus the measured noise look like the received symbols.

Fitting through the noise recovers the clean constellation, so that fakes can be given any noise afterwards.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from reformer.data import modulation
from reformer.dsp.phasors import phasor, power
from reformer.dsp.pulses import MARGIN, Pulse
from reformer.store import Layout
from reformer_kernels.random import derive, uniform
from reformer_kernels.reference import pick
from reformer_kernels.search import search
from reformer_kernels.weights import Draw

MAX_CODES = 256
FIT_SYMBOLS = 8192
ROUNDS = 6
STRAY = 3  # nats: the most that one symbol, as of a window that was lined up wrongly, counts against a shape
FARTHEST = 6  # times the rms: a symbol beyond this is a fault, and must not become a code
RESOLVED = 8  # the squared gap between codes, over the noise's variance, at which decisions are mostly right
MOST_EXCESS = 4e-3  # any more would let a few wide codes stand in for a dense constellation


@dataclass(frozen=True)
class Constellation:
    codes: Tensor  # (K,) complex
    weights: Tensor  # (K,) how often each is sent
    order: int  # turning by 1 / order of a circle leaves it unchanged
    excess_variance: float  # around the codes, that white noise does not explain
    regular: bool = False  # evenly spaced by design, rather than fitted code by code

    def __post_init__(self) -> None:
        fits = self.codes.dtype == torch.complex64 and self.codes.shape == self.weights.shape == (
            len(self.codes),
        )
        if not (
            fits
            and 1 <= self.order <= len(self.codes)
            and self.excess_variance >= 0
            and (self.weights > 0).all()
        ):
            raise ValueError("a constellation's codes and weights do not fit together")

    @property
    def parameters(self) -> int:
        return 1 if self.regular else 3 * len(self.codes) // self.order

    def cost(self, symbols: int) -> float:
        """What the Bayesian information criterion charges for codes that were fitted to so many symbols."""
        return self.parameters / 2 * math.log(min(symbols, FIT_SYMBOLS))

    @property
    def least_gap(self) -> float:
        """The squared distance between the nearest two codes."""
        return float(torch.pdist(torch.view_as_real(self.codes)).min()) ** 2

    def resolved(self, variance: float) -> bool:
        """Whether nearly all codes stand apart from their neighbours under noise of this variance."""
        gaps, spread = power(self.codes[:, None] - self.codes), variance + self.excess_variance
        origin = power(self.codes) < spread  # symmetry repeats a code at 0
        closest = gaps.masked_fill(origin & origin[:, None], math.inf).fill_diagonal_(math.inf).amin(1)
        return bool(self.weights[closest < RESOLVED * spread].sum() < 0.05)

    def decide(self, z: Tensor, variance: Tensor, stochastic: bool, seed: int) -> Tensor:
        """Tokens for symbols (N, K) of variance (N,): the likeliest, or drawn from the posterior."""
        tokens, codes = torch.empty(z.shape, dtype=torch.long), torch.view_as_real(self.codes)
        steps = (8 * (variance + self.excess_variance + 1e-7).log2()).round().long()
        for step in steps.unique().tolist():
            spread, rows = 2 ** (step / 8), steps == step
            slices = torch.view_as_real(z[rows]).flatten(0, 1)
            found = search(
                slices, codes, spread * stochastic, seed ^ (step % 4096), spread * self.weights.log()
            )
            tokens[rows] = found.view(-1, z.shape[1])
        return tokens

    def padded(self, tokens: Tensor, count: int, seed: int) -> Tensor:
        """Tokens (N, count) around those inside a window. The unknown ones outside it are drawn."""
        keys = derive(torch.tensor(seed), torch.arange(len(tokens)))
        u = uniform(keys[:, None], torch.arange(count - tokens.shape[1]))
        outside = pick(self.weights.log().expand(u.numel(), -1), u.flatten(), Draw()).view(u.shape)
        return torch.cat([outside[:, :MARGIN], tokens, outside[:, MARGIN:]], 1)

    def _distances(self, z: Tensor) -> Tensor:
        """(N, K, codes), squared."""
        points, codes = torch.view_as_real(z).flatten(0, 1), torch.view_as_real(self.codes)
        return (
            torch.cdist(points, codes, compute_mode="donot_use_mm_for_euclid_dist")
            .square_()
            .view(*z.shape, -1)
        )

    def nats(self, z: Tensor, variance: Tensor, tokens: Tensor) -> Tensor:
        """(N, K): log(posterior / prior) of each token, which is what it costs to state."""
        scores = self._distances(z).div_(-(variance + self.excess_variance + 1e-7)[:, None, None])
        return scores.gather(2, tokens[..., None])[..., 0] - scores.add_(self.weights.log()).logsumexp(2)

    def evidence(self, z: Tensor, variance: Tensor, excesses: tuple[float, ...]) -> list[Tensor]:
        """For each excess variance, the log-likelihood (N,) of symbols over that of Gaussian ones."""
        total, found = power(z).mean(1, keepdim=True) + 1e-12, []
        for excess in excesses:
            spread = (variance[:, None] + excess).clamp(max=0.99 * total)
            size = ((total - spread) / (self.weights * power(self.codes)).sum().clamp(min=1e-6)).sqrt()
            scores = (
                self._distances(z / size).mul_((-size.square() / spread)[..., None]).add_(self.weights.log())
            )
            top = scores.amax(2, keepdim=True)
            likelihood = top[..., 0] + scores.sub_(top).clamp_(min=-30).exp_().sum(2).log() - spread.log()
            found.append((likelihood + total.log() + power(z) / total).clamp(min=-STRAY).sum(1))
        return found

    def with_excess(self, z: Tensor, variance: Tensor, least: float) -> "Constellation":
        """With the excess variance of symbols (N, K), by expectation-maximisation."""
        rows = math.ceil(FIT_SYMBOLS / 4 / z.shape[1])
        distances, variance, excess = self._distances(z[:rows]), variance[:rows], self.excess_variance
        for _ in range(ROUNDS):
            chances = (distances / -(variance + excess)[:, None, None]).clamp(min=-80).softmax(2)
            beyond = (chances * distances).sum(2).mean(1) - variance
            doubt = 2 * float(variance.median()) / math.sqrt(distances[..., 0].numel())
            excess = max(float(beyond.quantile(0.5)) - doubt, least)
        return replace(self, excess_variance=excess)

    def carrier_weights(self, z: Tensor, variance: float) -> Tensor:
        """Viterbi and Viterbi's weights: the conjugate of where (z / |z|)^order should point, given |z|."""
        radii, spread = torch.arange(128) / 32, variance + self.excess_variance + 1e-3
        chances = (self.weights.log() - (radii[:, None] - self.codes.abs()).square() / spread).softmax(1)
        sharpness = torch.exp(-(self.order**2) * spread / (4 * power(self.codes) + 1e-9)) + 1e-6
        table = chances.to(torch.complex64) @ (
            sharpness * phasor(self.codes.angle() * (-self.order / (2 * math.pi)))
        )
        return table[(32 * z.abs()).round().long().clamp(max=127)]


def _regular(points: np.ndarray | None, order: int) -> Constellation:
    codes = torch.tensor(points, dtype=torch.complex64)
    weights = torch.full((len(codes),), 1 / len(codes), dtype=torch.float32)
    return Constellation(codes / power(codes).mean().sqrt(), weights, order, 0.0, regular=True)


def grid(name: str, order: int) -> Constellation:
    return _regular(modulation.constellation(name), order)


def _rings(*rings: tuple[int, float, float]) -> Constellation:
    """From each ring's number of points, its radius, and its first point's angle in steps."""
    points = [
        radius * np.exp(2j * np.pi * (np.arange(count) + first) / count) for count, radius, first in rings
    ]
    return _regular(np.concatenate(points), 4)


UNKNOWN = Constellation(torch.ones(1, dtype=torch.complex64), torch.ones(1, dtype=torch.float32), 1, 0.0)

# Evenly spaced rings, lines, squares and crosses. They compete with a shape that is fitted freely.
GRIDS = (
    *(grid(f"{order}psk", order) for order in (2, 4, 8, 16)),
    *(grid(f"{size}{line}", order) for size in (4, 8, 16) for line, order in (("pam", 1), ("ask", 2))),
    *(grid(f"{2**bits}qam", 2 if bits % 2 else 4) for bits in range(3, MAX_CODES.bit_length())),
    *(grid(f"{size}qam_cross", 4) for size in (32, 128)),
    grid("ook", 1),
    _rings((4, 1, 0.5), (12, 2.75, 0.5)),  # APSK, at the middle of the ratios in use
    _rings((4, 1, 0.5), (12, 2.7, 0.5), (16, 4.75, 0)),
)
SQUARES = tuple(grid(f"{size}qam", 4) for size in (4, 16, 64))  # with I and Q each a signal of its own


def fit_constellation(
    z: Tensor, variance: Tensor, order: int, least_excess: float, most: int = FIT_SYMBOLS
) -> Constellation:
    """The constellation of synchronised symbols (N, K) of the given variance (N,), from `most` of them.

    Expectation-maximisation runs on one sector of the symmetry. It starts with every code allowed, merges
    them step by step, and keeps the size with the best Bayesian information criterion. Where that leaves
    codes run together, it has left out detail, and Akaike's more lenient criterion decides.
    """
    spaced = torch.linspace(0, z.numel() - 1, min(most, z.numel())).long()
    z, variance = z.flatten()[spaced], variance.repeat_interleave(z.shape[1])[spaced, None]
    z = z / (z.abs() / FARTHEST).clamp(min=1)
    symmetries = phasor(torch.arange(order) / order)
    centres = _spread_out(z, symmetries, min(MAX_CODES // order, math.ceil(len(z) / 8)))
    shares, excess, fits = torch.full((len(centres),), 1 / len(centres)), least_excess, []
    points = torch.view_as_real(z)
    terms = torch.cat([points, torch.ones(len(z), 1)], 1)
    while True:
        for _ in range(ROUNDS):
            codes, spread = torch.outer(centres, symmetries).flatten(), variance + excess
            log_weights = (shares / order).log().repeat_interleave(order)
            distances = torch.cdist(
                points, torch.view_as_real(codes), compute_mode="donot_use_mm_for_euclid_dist"
            )
            scores = torch.addcdiv(log_weights, distances.square_(), spread, value=-1)
            top = scores.amax(1, keepdim=True)
            chances = scores.sub_(top).clamp_(min=-30).exp_()
            total = chances.sum(1, keepdim=True)
            chances /= total
            likelihood = float((top + total.log() - spread.log()).sum())
            excess = float(((chances * distances).sum(1, keepdim=True) - variance).mean())
            excess = min(max(least_excess, excess), MOST_EXCESS)
            sums = (chances.T @ terms).view(-1, order, 3)
            counts = sums[..., 2].sum(1) + 1e-6
            centres = (torch.complex(sums[..., 0], sums[..., 1]) * symmetries.conj()).sum(1) / counts
            shares = counts / counts.sum()
        codes, weights = torch.outer(centres, symmetries).flatten(), (shares / order).repeat_interleave(order)
        fits.append((likelihood, Constellation(codes, weights, order, excess)))
        if len(centres) == 1 or likelihood < fits[0][0] - 0.3 * len(z):
            break
        centres, shares = _merge(centres, shares, symmetries, float(variance.mean()) + excess)
    strict = max(fits, key=lambda fit: fit[0] - fit[1].cost(len(z)))[1]
    lenient = max(fits, key=lambda fit: fit[0] - fit[1].parameters)[1]
    return strict if strict.resolved(float(variance.median())) else lenient


def _spread_out(z: Tensor, symmetries: Tensor, count: int) -> Tensor:
    """Farthest-point seeds, which leave no cluster without one."""
    z = z[:: math.ceil(len(z) / 2048)]
    seeds, distance = [], torch.full((len(z),), math.inf)
    for _ in range(count):
        seeds.append(z[distance.argmax()])
        distance = torch.minimum(distance, power(z[:, None] - seeds[-1] * symmetries).amin(1))
    return torch.stack(seeds)


def _merge(centres: Tensor, shares: Tensor, symmetries: Tensor, spread: float) -> tuple[Tensor, Tensor]:
    """Join codes in Ward's order: one pair at least, and up to half while noise hides the loss."""
    half = len(centres) // 2
    for merged in range(half):
        gaps, rotation = power(centres[:, None, None] - centres[:, None] * symmetries).min(2)
        cost = (gaps * shares * shares[:, None] / (shares + shares[:, None])).fill_diagonal_(math.inf)
        keep, drop = divmod(int(cost.argmin()), len(centres))
        if merged > len(centres) // 12 and cost[keep, drop] > spread / len(centres):
            break
        centres, shares = centres.clone(), shares.clone()
        shares[keep] += shares[drop]
        centres[keep] += (
            (centres[drop] * symmetries[rotation[keep, drop]] - centres[keep]) * shares[drop] / shares[keep]
        )
        kept = torch.arange(len(centres)) != drop
        centres, shares = centres[kept], shares[kept]
    return centres, shares


CONSTELLATION = Layout(
    Constellation,
    {"codes": Tensor, "weights": Tensor, "order": int, "excess_variance": float, "regular": bool},
)
PULSE = Layout(
    Pulse,
    {
        "period": float,
        "rolloff": float,
        "square": bool,
        "taps": Tensor | None,
        "raised": bool,
        "emphasis": float,
    },
)

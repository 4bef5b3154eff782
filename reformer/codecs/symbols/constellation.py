"""A codebook of points in the I/Q plane: decisions on symbols, and how well it explains them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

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
RESOLVED = 8  # the squared gap between codes, over the noise's variance, at which decisions are mostly right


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

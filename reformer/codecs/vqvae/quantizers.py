"""The paper's three quantizers, over one codebook whose dead codes are revived."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reformer import ranks
from reformer_kernels.search import search

QUANTIZERS = ("nearest", "stochastic", "ema")
GUMBEL_TEMPERATURE = 0.5
KL_WEIGHT, SPREAD_WEIGHT, COMMITMENT_WEIGHT = 1e-3, 1e-4, 0.02
DECAY = 0.95
DEAD_SHARE = 0.03  # of the commonest code's use


class Quantizer(nn.Module):
    usage: Tensor

    def __init__(self, kind: str, codes: int, dim: int) -> None:
        super().__init__()
        self.kind = kind
        self.codebook = nn.Parameter(0.3 * torch.randn(codes, dim), requires_grad=kind != "ema")
        self.register_buffer("usage", torch.full((codes,), 1 / codes))

    def indices(self, slices: Tensor, seed: int) -> Tensor:
        return search(slices.detach(), self.codebook.detach(), float(self.kind == "stochastic"), seed)

    def forward(self, slices: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Slices (N, D) -> their quantized values, with gradients, and this quantizer's loss."""
        if self.kind == "stochastic":
            return self._relaxed(slices, generator)
        chosen = F.one_hot(self.indices(slices, 0), len(self.codebook)).to(slices.dtype)
        codes = chosen @ self.codebook
        loss = COMMITMENT_WEIGHT * F.mse_loss(slices, codes.detach()) + F.mse_loss(codes, slices.detach())
        self._track(chosen, slices)
        return slices + (codes - slices).detach(), loss

    def _relaxed(self, slices: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        scores = torch.addmm(-self.codebook.square().sum(1), slices, self.codebook.T, alpha=2)
        scores = scores.clamp(min=scores.detach().amax(1, keepdim=True) - 25)  # no denormal probabilities
        log_p = scores.log_softmax(1)
        p = log_p.exp()
        kl = (p * log_p).sum(1).mean() + math.log(len(self.codebook))
        spread = (slices.square().sum(1) - (p * scores).sum(1)).mean()
        u = torch.rand(p.shape, generator=generator, device=p.device).clamp_(min=1e-10)
        weights = ((log_p - u.log_().neg_().log_()) / GUMBEL_TEMPERATURE).softmax(1)
        self._track(p, slices)
        return weights @ self.codebook, KL_WEIGHT * kl + SPREAD_WEIGHT * spread

    @torch.no_grad()
    def _track(self, chosen: Tensor, slices: Tensor) -> None:
        share = chosen.mean(0)
        sums = chosen.T @ slices / len(slices) if self.kind == "ema" else None
        ranks.average([share] if sums is None else [share, sums])
        self.usage.lerp_(share, 1 - DECAY)
        if sums is not None:
            pull = sums - share[:, None] * self.codebook
            self.codebook.add_((1 - DECAY) * pull / self.usage[:, None].clamp(min=1e-12))

    @torch.no_grad()
    def revive(self, generator: torch.Generator) -> None:
        """Move each dead code next to the commonest one, which then shares its use with it."""
        for dead in (self.usage < DEAD_SHARE * self.usage.max()).nonzero().flatten().tolist():
            top = int(self.usage.argmax())
            nudge = torch.randn(self.codebook.shape[1], generator=generator).to(self.codebook)
            self.codebook[dead] = self.codebook[top] + 0.01 * nudge
            self.usage[[dead, top]] = (self.usage[dead] + self.usage[top]) / 2

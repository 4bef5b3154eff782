"""A constellation of any shape, fitted so that its codes plus the measured noise look like the symbols.

Fitting through the noise recovers the clean constellation, so that fakes can be given any noise afterwards.
"""

import math

import torch
from torch import Tensor

from reformer.codecs.symbols.constellation import FIT_SYMBOLS, MAX_CODES, ROUNDS, Constellation
from reformer.dsp.phasors import phasor, power

FARTHEST = 6  # times the rms: a symbol beyond this is a fault, and must not become a code
MOST_EXCESS = 4e-3  # any more would let a few wide codes stand in for a dense constellation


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

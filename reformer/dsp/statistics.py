"""From one estimate a window to what the windows have in common."""

import torch
from torch import Tensor

from reformer.dsp.phasors import phasor, power

SIGNIFICANT = 9.0  # a squared mean this many times its variance arises by chance about once in 10^4
MOST_IMBALANCE = 0.4  # of E[x^2] over E|x|^2: no receiver is this bad, so more is the signal's own
RAYLEIGH_LIMIT = 7  # N |mean phasor|^2 of uniform angles exceeds this once in a thousand


def steady_mean(values: Tensor) -> Tensor:
    """The mean of per-window estimates if it stands out from their scatter, else 0."""
    mean = values.mean()
    if len(values) < 3 or len(values) * mean.abs() ** 2 < SIGNIFICANT * (1 + 8 / len(values)) * values.var():
        return 0 * mean
    return mean


def steady_image(x: Tensor) -> Tensor | None:
    """The imbalance b (1,) of x = w + b conj(w), from E[x^2] / E|x|^2 = 2 b / (1 + |b|^2).

    None if that is too large for an imbalance, as for real-valued symbols at one phase.
    """
    x = x - x.mean(1, keepdim=True)
    square = steady_mean(x.square().mean(1)) / power(x).mean().clamp(min=1e-30)
    return (square / (1 + (1 - power(square)).sqrt()))[None] if square.abs() < MOST_IMBALANCE else None


def shrink(values: Tensor, error: Tensor) -> Tensor:
    """Per-window estimates, less the part of their scatter that estimation `error` (a variance) explains."""
    scatter = (values - values.mean()).abs().square().mean()
    kept = (1 - 2 * error.mean() / scatter.clamp(min=1e-30)).clamp(min=0).sqrt()
    return steady_mean(values) + kept * (values - steady_mean(values))


def is_uniform(cycles: Tensor, harmonics: int) -> bool:
    """Whether angles could be uniform on the circle, by Rayleigh's test on each of the first harmonics."""
    lines = power(phasor(cycles[:, None] * torch.arange(1, harmonics + 1)).mean(0))
    # A handful of angles cannot reach the limit. They count as fixed only if they all but agree.
    return bool(lines.max() < min(0.9 if len(cycles) > 4 else 0.99, RAYLEIGH_LIMIT / len(cycles)))


def vertex(left: Tensor, top: Tensor, right: Tensor) -> Tensor:
    """Where between its neighbours, in bins, a parabola puts a peak."""
    return ((right - left) / (2 * (2 * top - left - right)).clamp(min=1e-30)).clamp(-1, 1)


def regress(columns: Tensor, target: Tensor, ridge: Tensor, pull: Tensor | None = None) -> Tensor:
    """(N, C): c that minimises |target - c columns|^2 + sum ridge |c - pull|^2, for columns (N, C, L)."""
    precise = torch.complex128 if columns.is_complex() else torch.float64
    gram = (columns.conj() @ columns.mT).to(precise)
    sums = (columns.conj() @ target[..., None])[..., 0].to(precise)
    # Columns may be parallel, and float32 sums then leave the matrix a little short of positive.
    ridge = ridge + 1e-6 * gram.diagonal(0, -2, -1).real + 1e-20
    sums = sums if pull is None else sums + ridge * pull
    return torch.linalg.solve(gram + ridge.diag_embed(), sums[..., None])[..., 0].to(columns.dtype)

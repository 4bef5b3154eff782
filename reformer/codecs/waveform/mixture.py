"""A Gaussian mixture over short patches of a waveform, grown by splitting. Each Gaussian is a code."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from reformer_kernels.random import uniform
from reformer_kernels.reference import pick
from reformer_kernels.weights import PAST, STEP, Draw

DIM = 2 * (PAST + STEP)
MAX_CODES = 128
VARIANCE_FLOOR = 1e-9  # of the class's power
MIN_MEMBERS = 24
SPLIT_ROUNDS, MAX_GROWTHS = 4, 14
LEAST_GAIN, MINOR_GAIN = 0.004, 0.1  # of a split: in nats a patch, and over the round's best
LEAP_SPLITS, LEAP_GAIN = 3, 0.1  # nats a patch
_ROWS, _COLUMNS = torch.tril_indices(DIM + 1, DIM + 1)


@dataclass(frozen=True)
class Mixture:
    weights: Tensor  # (K,)
    means: Tensor  # (K, DIM): I and Q of each sample in turn
    factors: Tensor  # (K, DIM, DIM) lower Cholesky factors of the covariances

    def __post_init__(self) -> None:
        count = len(self.weights)
        fits = [tuple(t.shape) for t in (self.weights, self.means, self.factors)]
        if (
            fits != [(count,), (count, DIM), (count, DIM, DIM)]
            or not (self.factors.diagonal(0, 1, 2) > 0).all()
        ):
            raise ValueError("a waveform codebook has the wrong shape")

    @cached_property
    def _whiteners(self) -> Tensor:
        return torch.linalg.solve_triangular(
            self.factors.double(), torch.eye(DIM).double(), upper=False
        ).float()

    @cached_property
    def predictors(self) -> tuple[Tensor, Tensor]:
        """The `whiteners` and `predictors` of `Predictors`."""
        past, factors = 2 * PAST, self.factors.double()
        axes, spreads, rotation = torch.linalg.svd(factors[:, :past, :past])
        steps = torch.cat([factors[:, past:, :past] @ rotation.mT, factors[:, past:, past:]], 2)
        return (axes / spreads[:, None]).float().contiguous(), steps.mT.float().contiguous()

    @cached_property
    def _quadratic(self) -> Tensor:
        """(K, terms): each code's log-likelihood is linear in the products of a patch's values and 1."""
        affine = torch.cat([self._whiteners, -self._whiteners @ self.means[..., None]], 2).double()
        form = -0.5 * affine.mT @ affine
        form[:, -1, -1] += self._offsets()
        return (form[:, _ROWS, _COLUMNS] * (1 + (_ROWS != _COLUMNS))).float()

    def _offsets(self) -> Tensor:
        return self.weights.log() - self.factors.diagonal(0, 1, 2).log().sum(1)

    def scores(self, patches: Tensor) -> Tensor:
        """Log of weight x density (N, K), up to a constant."""
        if len(self.weights) <= 8:
            white = (patches - self.means[:, None]) @ self._whiteners.mT
            return self._offsets() - 0.5 * white.square().sum(2).T
        parts = []
        for part in patches.split(256):
            values = torch.cat([part.T, torch.ones(1, len(part))])
            parts.append(self._quadratic @ (values.index_select(0, _ROWS) * values.index_select(0, _COLUMNS)))
        return torch.cat(parts, 1).T

    def conditional_nats(self, patches: Tensor) -> Tensor:
        """(N,): minus the log-density of each patch's new samples, given its past."""
        past, parts = 2 * PAST, []
        scales = self.factors.diagonal(0, 1, 2).log()[:, None]
        for part in patches.split(1024):
            each = -scales - ((part - self.means[:, None]) @ self._whiteners.mT).square() / 2
            before = self.weights.log()[:, None] + each[..., :past].sum(2)
            parts.append(before.logsumexp(0) - (before + each[..., past:].sum(2)).logsumexp(0))
        return torch.cat(parts) + STEP * math.log(2 * math.pi)

    @cached_property
    def _pasts(self) -> Tensor:
        """(K, P, 1 + P): the mean of each code's past, and beside it the factor of its covariance."""
        return torch.cat([self.means[:, : 2 * PAST, None], self.factors[:, : 2 * PAST, : 2 * PAST]], 2)

    def start(self, codes: Tensor, noise: Tensor) -> Tensor:
        """The past (N, PAST) of first patches, from noise of that shape with unit I and Q."""
        mean, factor = self._pasts.to(codes.device).index_select(0, codes).split([1, 2 * PAST], 2)
        values = mean[..., 0] + (factor * torch.view_as_real(noise).flatten(1)[:, None]).sum(2)
        return torch.view_as_complex(values.view(-1, PAST, 2))

    def assign(self, patches: Tensor, stochastic: bool, seed: int) -> Tensor:
        u = uniform(torch.tensor(seed), torch.arange(len(patches)))
        parts = zip(patches.split(8192), u.split(8192), strict=True)
        return torch.cat([pick(self.scores(part), draws, Draw(float(stochastic))) for part, draws in parts])


def fit_mixture(
    patches: Tensor, held: Tensor, growths: int, most: int, stochastic: bool, seed: int
) -> Mixture:
    """Split codes for as long as that makes the `held` patches likelier, then refit on all of them."""
    book = _estimate([patches])
    groups, failures = [patches], 0
    for growth in range(min(growths, MAX_GROWTHS)):
        held_groups = _group(held, book.assign(held, False, 0), len(groups))
        trials = [_split(group, kept, growth) for group, kept in zip(groups, held_groups, strict=True)]
        ranked = sorted(range(len(groups)), key=lambda k: -trials[k][0])
        # Slight gains must not use up the codes that sharp edges will need.
        enough = max(LEAST_GAIN * len(held), MINOR_GAIN * trials[ranked[0]][0])
        chosen = {k for k in ranked[: most - len(groups)] if trials[k][0] > enough}
        if not chosen and len(groups) == 1 and not failures and (leapt := _leap(book, patches, held, seed)):
            book, groups = leapt
            continue
        failures = 0 if chosen else failures + 1
        if failures == 2 or len(groups) == most:
            break
        book = _estimate(
            [part for k, group in enumerate(groups) for part in (trials[k][1] if k in chosen else [group])]
        )
        book, groups = _lloyd(book, patches, stochastic, seed ^ growth)
    everything = torch.cat([patches, held])
    return _lloyd(_lloyd(book, everything, stochastic, seed)[0], everything, stochastic, seed)[0]


def _leap(book: Mixture, patches: Tensor, held: Tensor, seed: int) -> tuple[Mixture, list[Tensor]] | None:
    """Several splits at once, if they pay. One is not enough where a patch has many symbols, as in GMSK."""
    finer, groups = book, [patches]
    for growth in range(LEAP_SPLITS):
        parts = [part for group in groups for part in _split(group, held[:1], 0)[1] or [group]]
        finer, groups = _lloyd(_estimate(parts), patches, True, seed ^ growth)
    gain = (finer.scores(held).logsumexp(1) - book.scores(held)[:, 0]).clamp(-DIM, DIM).mean()
    return (finer, groups) if gain > LEAP_GAIN else None


def _lloyd(book: Mixture, patches: Tensor, stochastic: bool, seed: int) -> tuple[Mixture, list[Tensor]]:
    groups = _group(patches, book.assign(patches, stochastic, seed), len(book.weights))
    groups = [group for group in groups if len(group) >= MIN_MEMBERS // 2] or [patches]
    return _estimate(groups), groups


def _group(patches: Tensor, codes: Tensor, count: int) -> list[Tensor]:
    return list(patches[codes.argsort(stable=True)].split(torch.bincount(codes, minlength=count).tolist()))


def _estimate(groups: list[Tensor]) -> Mixture:
    counts = torch.tensor([float(len(group)) for group in groups])
    means = torch.stack([group.mean(0) for group in groups])
    centred = [(group - mean).double() for group, mean in zip(groups, means, strict=True)]
    covariances = torch.stack([part.T @ part / len(part) for part in centred])
    # Few members leave the weakest directions too weak, so each is lifted a little towards a typical one.
    typical = torch.linalg.eigvalsh(covariances)[:, DIM // 3].clamp(min=0)
    lift = typical * DIM / (counts + DIM) + VARIANCE_FLOOR
    factors = torch.linalg.cholesky(covariances + lift[:, None, None] * torch.eye(DIM))
    return Mixture(counts / counts.sum(), means, factors.float())


def _split(group: Tensor, held: Tensor, growth: int) -> tuple[float, list[Tensor]]:
    """Two halves of a code's members, and the log-likelihood that they gain on its held-out members.

    Growths take turns to start from the main axis, which parts levels and frequencies, and from the distance
    to the mean, which parts quiet from loud.
    """
    if len(group) < 2 * MIN_MEMBERS or not len(held):
        return -math.inf, []
    parent, few = _estimate([group]), group[:4096]
    if growth % 3 == 2:
        side = (scores := parent.scores(few)[:, 0]) > scores.mean()
    else:
        side = (few - parent.means) @ torch.linalg.svd(parent.factors[0]).U[:, 0] > 0
    for rows in [few] * SPLIT_ROUNDS + [group]:
        if min(side.sum(), (~side).sum()) < 2:
            return -math.inf, []
        side = _estimate([few[side], few[~side]]).scores(rows).argmax(1) == 0
    halves = [group[side], group[~side]]
    if min(map(len, halves)) < MIN_MEMBERS // 2:
        return -math.inf, []
    gains = _estimate(halves).scores(held).logsumexp(1) - parent.scores(held)[:, 0]
    return float(gains.clamp(-DIM, 4 * DIM).sum()), halves

"""Fit linear codecs: constellations compete on their evidence, and the winners are refined."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.base import Setup
from reformer.codecs.linear.acquisition import acquire, derotated, lock
from reformer.codecs.linear.align import align
from reformer.codecs.linear.codec import LinearCodec
from reformer.codecs.linear.front_ends import front_ends
from reformer.codecs.linear.refinement import refine
from reformer.codecs.selection import select
from reformer.codecs.symbols.free_constellation import fit_constellation
from reformer.codecs.symbols.grids import GRIDS, SQUARES
from reformer.dsp.carrier import find_carriers
from reformer.dsp.phasors import normalised, power
from reformer.dsp.pulses import TAPS, Pulse
from reformer.dsp.spectrum import is_clear

TRIAL_SYMBOLS = 3000  # that a constellation of any shape is fitted on
LEAST_VARIANCES = (2e-3, 2e-4)  # around the codes, by round
# Variances beyond the white noise's that a regular constellation is tried with: coloured noise, and errors of
# the channel that tracking will remove. The charge keeps a coarse one from standing in for a dense one.
EXCESSES, EXCESS_CHARGE = (2e-3, 0.012), 8
WIDEST_EXCESS = 1 / 14  # of the squared distance between neighbouring codes, which is tried too
UNLOCKED_ORDER = 32  # with no carrier phase to be found, the constellation is fitted as rings
LIKELY_OFFSET = 0.05  # cycles a symbol: a carrier much further from the band's centre is a rotation instead
GAUSSIAN_KURTOSIS, GAUSSIAN_SQUARE = 1.85, 0.3  # E|z|^4 above and |E z^2| below which symbols are noise
TIGHT = 1 / 40  # of the squared distance between codes: a variance at which no decision is wrong
MOST_EXCESS = 0.5  # of the symbols' power: with more, not even BPSK's points stand apart
SLACK = 0.1  # nats a symbol by which two sound constellations can differ on a window
FAIR_EVIDENCE = 0.5  # of the best regular constellation's
PLAIN_BONUS = 0.15  # of its evidence, by which a front end for multipath must beat a plain one
MINOR_EVIDENCE = 0.2  # of the best pulse's: a pulse with less is not refined


class Trial(NamedTuple):
    codec: LinearCodec
    evidence: Tensor  # (N,) nats by which it explains each window's symbols better than Gaussian ones
    charge: float  # nats for what was fitted

    @property
    def worth(self) -> float:
        """Windows that it fails on count as lost, not against it."""
        return float(self.evidence.clamp(min=-EXCESS_CHARGE).sum()) - self.charge


def fit(x: Tensor, setup: Setup) -> list[LinearCodec] | str:
    x = normalised(x)
    x = x[is_clear(x)]
    if not (fronts := front_ends(x, setup)):
        return "no symbol clock shows"
    if not (contests := [trials for codec in fronts if (trials := _trials(codec, x, setup))]):
        return "its symbols are Gaussian"
    # Evidence compares only under one pulse, so each pulse's best front end goes on.
    best: dict[tuple[Pulse, bool], list[Trial]] = {}
    for trials in sorted(contests, key=_preference):
        best[trials[0].codec.pulse, trials[0].codec.offset] = trials
    least = MINOR_EVIDENCE * max(map(_worth, contests))
    found = [
        refine(trial.codec, x[rows], LEAST_VARIANCES, setup.seed())
        for trials in best.values()
        if _worth(trials) >= min(least, least / MINOR_EVIDENCE)
        for trial, rows in _winners(trials, x.shape[1])
        if setup.insist
        or trial.evidence[rows].quantile(0.75) > -SLACK * x.shape[1] / trial.codec.pulse.period
    ]
    # Once the symbols sit tightly on a regular constellation, whatever a free one adds is the channel's.
    tight = any(codec.constellation.regular and _is_tight(codec, channel) for codec, channel in found)
    codecs = [codec for codec, _ in found if codec.constellation.regular or not tight]
    codecs = [codec for codec in codecs if setup.insist or codec.constellation.excess_variance < MOST_EXCESS]
    return codecs or "its symbols do not gather round any points"


def _is_tight(codec: LinearCodec, channel: Channel) -> bool:
    """In most of its windows. The residual's power counts in full, since it may all lie in the band."""
    book, noise = codec.constellation, channel.noise.median()
    return bool(noise / min(codec.pulse.period, 2) + book.excess_variance < TIGHT * book.least_gap)


def _preference(trials: list[Trial]) -> float:
    """A front end with no taps gets them later, should its decisions show multipath."""
    return _worth(trials) + PLAIN_BONUS * abs(_worth(trials)) * (trials[0].codec.multipath_terms < TAPS)


def _worth(trials: list[Trial]) -> float:
    return max(trial.worth for trial in trials)


def _winners(trials: list[Trial], length: int) -> list[tuple[Trial, Tensor]]:
    """Trials to refine, with their windows. A free shape may be the channel's, so a regular one runs too."""
    slack = SLACK * length / trials[0].codec.pulse.period + EXCESS_CHARGE

    def among(some: list[Trial]) -> list[tuple[Trial, Tensor]]:
        nats, charges = -torch.stack([t.evidence for t in some]), torch.tensor([t.charge for t in some])
        chosen, places = select(nats, charges, torch.zeros(nats.shape[1]), slack)
        return [(some[index], places == place) for place, index in enumerate(chosen)]

    winners, regular = among(trials), [trial for trial in trials if trial.codec.constellation.regular]
    if regular and not all(trial.codec.constellation.regular for trial, _ in winners):
        winners = [pair for pair in winners if not pair[0].codec.constellation.regular] + among(regular)
    # A dense constellation can soak up what tracking would remove, so the sparsest that fits fairly runs too.
    best = max(regular, key=lambda trial: trial.worth, default=None)
    if best and best.worth > 0:
        fair = [trial for trial in regular if trial.worth > FAIR_EVIDENCE * best.worth]
        sparsest = min(fair, key=lambda trial: (len(trial.codec.weights), -trial.worth))
        if len(sparsest.codec.weights) < min(len(trial.codec.weights) for trial, _ in winners):
            winners.append((sparsest, sparsest.evidence >= sparsest.evidence.quantile(0.25).clamp(max=0)))
    return winners


def _trials(codec: LinearCodec, x: Tensor, setup: Setup) -> list[Trial]:
    """`codec` with each constellation that its symbols may have."""
    (z, channel), length = acquire(codec, x), x.shape[1]
    inside, period, short = codec.trusted(length), codec.pulse.period, codec.is_short(length)
    variance, grids, shapes = channel.noise / period, [], []
    if codec.offset:
        grids = [replace(codec, constellation=grid) for grid in SQUARES]
        return [_trial(each, z, channel, length) for each in grids if not _is_gaussian(z[:, inside])]

    carriers = find_carriers(z[:, inside], codec.search_range * period, setup.generator)
    for order in carriers or ([] if codec.is_exact(length) else [UNLOCKED_ORDER]):
        aligned = derotated(z, channel, period, order, inside.start, *carriers[order])[0] if carriers else z
        if not _is_gaussian(aligned[:, inside]):  # as when OFDM's prefix makes the ripple
            shape = fit_constellation(aligned[:, inside], variance, order, LEAST_VARIANCES[0], TRIAL_SYMBOLS)
            shapes.append(replace(codec, constellation=shape, locks=bool(carriers)))
    if codec.is_exact(length) or not _is_gaussian(z[:, inside]):
        for grid in GRIDS:
            if short or grid.order in carriers:
                grids.append(replace(codec, constellation=grid))
            if len(grid.codes) == grid.order < 16 and (short or 2 * grid.order in carriers):
                grids.append(replace(codec, constellation=grid, rotation=1 / (2 * grid.order)))
    return [_trial(each, z, channel, length) for each in grids + shapes]


def _trial(codec: LinearCodec, z: Tensor, channel: Channel, length: int) -> Trial:
    inside, period, constellation = codec.trusted(length), codec.pulse.period, codec.constellation
    variance, count = channel.noise / period, inside.stop - inside.start
    excesses: tuple[float, ...] = (constellation.excess_variance,)
    if constellation.regular:
        widest = WIDEST_EXCESS * constellation.least_gap
        excesses = (*EXCESSES, widest) if widest > 2 * EXCESSES[-1] else EXCESSES
    books = [replace(constellation, excess_variance=excess) for excess in excesses]
    if codec.is_short(length) and codec.locks and not codec.offset:
        symbols = normalised((z * codec.rotations(z.shape[1]).conj())[:, inside])
        typical = float(variance.median())
        alignments = [
            align(symbols * math.sqrt(1 + typical), book, typical, codec.search_range * period)
            for book in books
        ]
        evidences = [each.evidence + count * (1 + math.log(1 + typical)) for each in alignments]
        offset = alignments[0].offset
    else:
        symbols, locked = lock(replace(codec, constellation=books[0]), z, channel, length)
        evidences = constellation.evidence(symbols[:, inside], variance, excesses)
        offset = (locked.frequency - channel.frequency) * period
        searched = min(codec.search_range * period * constellation.order, 0.5) * count
        evidences = [each - math.log(2 + 4 * searched) * codec.locks for each in evidences]
    fitted = constellation.cost(min(len(z) * count, TRIAL_SYMBOLS))
    return max(
        (
            Trial(
                replace(codec, constellation=book),
                evidence - (offset / LIKELY_OFFSET).square().clamp(max=EXCESS_CHARGE) / 2,
                fitted + EXCESS_CHARGE * (i > 0),
            )
            for i, (book, evidence) in enumerate(zip(books, evidences, strict=True))
        ),
        key=lambda trial: trial.worth,
    )


def _is_gaussian(z: Tensor) -> bool:
    z = normalised(z - z.mean())
    squares = z.square().mean(1).abs().median()
    return bool(power(z).square().mean(1).median() > GAUSSIAN_KURTOSIS and squares < GAUSSIAN_SQUARE)

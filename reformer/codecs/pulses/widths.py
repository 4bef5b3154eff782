"""From the measured widths of pulses and gaps to a codebook, and each burst's tokens.

A token is a whole pulse or gap. Where bursts have one duration but not one number of pulses, as with
Manchester's code, it is one chip instead, so that a token's number is its place in the message.
"""

from dataclasses import dataclass

import numpy as np

from reformer.codecs.pulses.trains import MESSAGE_PULSES, Train

SAME_WIDTH, SAME_SAMPLES = 0.08, 1.5  # a share, and samples: a wider hole among widths divides two codes
FINE_HOLE, FINE_SAMPLES = 0.005, 4.0  # so does this one, where both sides are common, as in a stagger
COMMON = 0.1
WIDE, STEP = 0.03, 0.04  # a code whose widths scatter by more than the first is cut in steps of the second
ON_GRID, MOSTLY = 0.25, 0.95  # chips: how near to whole ones that share of the runs must be
MOST_CHIPS = 16  # in a run
EDGE_ERROR = 0.15  # samples: how well an edge is found, since shapes are known in quarters of a sample
OFF = 1  # the code of a chip that is off


@dataclass(frozen=True)
class Codebook:
    on: np.ndarray  # (K,) whether each code is a pulse
    widths: np.ndarray  # (captures, K) samples
    stretch: np.ndarray  # (captures,) samples by which every pulse outlasts its tokens
    jitter: np.ndarray  # (captures,) the deviation of an edge, in samples
    tokens: list[list[np.ndarray]]  # of each capture's bursts, from the first pulse to the last
    chips: bool = False


def width_classes(widths: np.ndarray, captures: np.ndarray) -> np.ndarray:
    """The class of each of `widths`, numbered from the shortest. Each capture has its own clock."""
    if not len(widths):
        return np.zeros(0, int)
    widths = widths.clip(0.25)  # edges that were moved may have crossed
    coarse = _between_holes(widths, SAME_WIDTH, SAME_SAMPLES, 1)
    fine = np.zeros(len(widths), int)
    for each in range(coarse.max() + 1):
        own = coarse == each
        _, which = np.unique(captures[own], return_inverse=True)
        middle, scatter = np.median(widths[own]), np.ptp(np.quantile(widths[own], [0.16, 0.84])) / 2
        means = np.bincount(which, widths[own]) / np.bincount(which)
        scaled = widths[own] * np.where(np.bincount(which) >= MESSAGE_PULSES, middle / means, 1)[which]
        fine[own] = _between_holes(scaled, FINE_HOLE, FINE_SAMPLES, max(3, COMMON * own.sum()))
        if not fine[own].any() and min(scatter, scaled.std()) > WIDE * middle + SAME_SAMPLES:
            fine[own] = np.log(widths[own] / widths[own].min()) // max(STEP, 1 / middle)
    return np.unique(np.c_[coarse, fine], axis=0, return_inverse=True)[1].ravel()


def _between_holes(widths: np.ndarray, share: float, samples: float, least: float) -> np.ndarray:
    ordered = np.sort(widths)
    holes = np.flatnonzero(np.diff(ordered) > np.maximum(share * ordered[:-1], samples)) + 1
    return np.searchsorted(
        ordered[holes[(holes >= least) & (holes <= len(ordered) - least)]], widths, "right"
    )


def fit_codebook(trains: list[Train]) -> Codebook:
    bursts = [[np.diff(_edges(train)[2 * b.start : 2 * b.stop]) for b in train.bursts] for train in trains]
    chips = _as_chips(trains, bursts)
    if chips and trains[0].chip:
        return chips
    runs = _as_runs(bursts)
    return chips if chips and (_lengths(chips) < _lengths(runs) or _is_manchester(chips)) else runs


def in_pairs(chips: np.ndarray) -> tuple[np.ndarray, int, int]:
    """With an off chip before or after, so that Manchester's pairs start at even places; and those counts."""
    even, odd = (np.sum(chips[first:-1:2] == chips[first + 1 :: 2]) for first in (0, 1))
    before = int(2 * odd < even)
    after = (len(chips) + before) % 2
    return np.pad(chips, (before, after), constant_values=OFF), before, after


def _is_manchester(book: Codebook) -> bool:
    """Whether nearly every pair of chips holds an edge, and its direction varies."""
    pairs = np.concatenate([in_pairs(tokens)[0].reshape(-1, 2) for each in book.tokens for tokens in each])
    return bool(np.mean(pairs[:, 0] != pairs[:, 1]) > MOSTLY and COMMON < pairs[:, 0].mean() < 1 - COMMON)


def _edges(train: Train) -> np.ndarray:
    return np.c_[train.rises, train.rises + train.widths].ravel()


def _lengths(book: Codebook) -> int:
    """How many lengths of message there are. A last chip that is off cannot be seen."""
    lengths = np.array([len(tokens) for each in book.tokens for tokens in each])
    lengths = lengths[lengths >= 2 * MESSAGE_PULSES]
    return min(len(np.unique((lengths + odd) // 2)) for odd in (0, 1))


def _as_runs(bursts: list[list[np.ndarray]]) -> Codebook:
    widths = np.concatenate([runs for each in bursts for runs in each])
    on = np.concatenate([np.arange(len(runs)) % 2 == 0 for each in bursts for runs in each])
    captures = np.repeat(np.arange(len(bursts)), [sum(map(len, each)) for each in bursts])
    codes = np.empty(len(widths), int)
    codes[on] = width_classes(widths[on], captures[on])
    codes[~on] = width_classes(widths[~on], captures[~on]) + codes[on].max() + 1

    sums, counts = np.zeros((2, len(bursts), codes.max() + 1))
    np.add.at(sums, (captures, codes), widths)
    np.add.at(counts, (captures, codes), 1)
    table = np.where(counts, sums / counts.clip(1), sums.sum(0) / counts.sum(0))
    jitter = [_edge_jitter((widths - table[captures, codes])[captures == i]) for i in range(len(bursts))]
    pieces = iter(np.split(codes, np.cumsum([len(runs) for each in bursts for runs in each])))
    tokens = [[next(pieces) for _ in each] for each in bursts]
    return Codebook(
        np.arange(table.shape[1]) <= codes[on].max(), table, np.zeros(len(bursts)), np.array(jitter), tokens
    )


def _edge_jitter(errors: np.ndarray) -> float:
    """A width's error is that of two edges. The largest are misreadings."""
    return float(np.sqrt(max(np.quantile(abs(errors), 0.68) ** 2 / 2 - EDGE_ERROR**2, 0)))


def _as_chips(trains: list[Train], bursts: list[list[np.ndarray]]) -> Codebook | None:
    """A pulse of k chips lasts k T + stretch and a gap k T - stretch. None if the widths are otherwise."""
    clocks, tokens = [], []
    for train, each in zip(trains, bursts, strict=True):
        widths = np.concatenate(each)
        signs = np.concatenate([1 - 2 * (np.arange(len(runs)) % 2) for runs in each])
        if signs.min() > 0:
            return None
        shortest = [np.quantile(widths[signs == sign], 0.1) for sign in (1, -1)]
        period, stretch = (train.chip, 0.0) if train.chip else (np.mean(shortest), -np.diff(shortest)[0] / 2)
        for _ in range(3):
            counts = ((widths - signs * stretch) / period).round().clip(1)
            errors = widths - counts * period - signs * stretch
            near = (abs(errors) < ON_GRID * period) & (counts <= MOST_CHIPS)
            if not train.chip and near.any():
                period, stretch = np.linalg.lstsq(np.c_[counts, signs][near], widths[near])[0]
        if not train.chip and (near.mean() < MOSTLY or abs(stretch) > period / 2):
            return None
        clocks.append((period, stretch, _edge_jitter(errors)))
        pieces = np.split(counts.astype(int), np.cumsum([len(runs) for runs in each])[:-1])
        tokens.append([np.repeat(np.arange(len(piece)) % 2, piece) for piece in pieces])
    period, stretch, jitter = np.transpose(clocks)
    return Codebook(np.array([True, False]), np.c_[period, period], stretch, jitter, tokens, chips=True)

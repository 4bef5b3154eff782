"""Find the stretches of symbols that recur, wherever they lie: preambles, sync words, fixed fields.

A stretch counts if it is too long to recur by chance. `symmetries` (S, K) lists the renumberings of the codes
that a receiver cannot tell apart, as for PSK at an unknown phase; the first changes nothing.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SPARE_BITS = 6  # beyond those that number all places: one stretch in 64 then has a twin by chance
LONGEST = 64  # symbols
LEAST_SHARE, LEAST_MESSAGES = 0.1, 3  # of the different messages, that must hold a stretch
LEAST_FRAMES = 4  # times that a stretch must recur in a continuous signal
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def stretch_length(sequences: list[np.ndarray]) -> int:
    """Two stretches of k symbols agree with chance (sum p^2)^k."""
    shares = np.unique(np.concatenate(sequences), return_counts=True)[1] / sum(map(len, sequences))
    bits = math.log2(sum(map(len, sequences))) + SPARE_BITS
    return min(math.ceil(bits / max(-math.log2(shares @ shares), 1e-3)), LONGEST)


def _names(tokens: np.ndarray, length: int, symmetries: np.ndarray) -> np.ndarray:
    """A number for the stretch at each place, which is the same under all symmetries."""
    if len(tokens) < length:
        return np.zeros(0, np.uint64)
    factors = np.multiply.accumulate(np.full(length, _MULTIPLIER))
    return (sliding_window_view(symmetries[:, tokens].astype(np.uint64), length, 1) @ factors).min(0)


def _covered(starts: np.ndarray, length: int, count: int) -> np.ndarray:
    """Mask (count,) of the symbols in any stretch whose start is marked."""
    return np.convolve(starts, np.ones(length))[:count] > 0 if len(starts) else np.zeros(count, bool)


def _holders(names: list[np.ndarray], owners: np.ndarray) -> list[np.ndarray]:
    """For each name, how many different `owners` have it among their sequences."""
    which = np.unique(np.concatenate(names), return_inverse=True)[1]
    sizes = [len(each) for each in names]
    held = np.unique(np.c_[which, np.repeat(owners, sizes)], axis=0)[:, 0]
    return np.split(np.bincount(held)[which], np.cumsum(sizes)[:-1])


def shared(bursts: list[np.ndarray], messages: np.ndarray, symmetries: np.ndarray) -> list[np.ndarray]:
    """For each burst, the mask of what it shares with other `messages`. A lone message is all shared."""
    count, length = len(np.unique(messages)), stretch_length(bursts)
    if count == 1:
        return [np.ones(len(tokens), bool) for tokens in bursts]
    needed = min(count, max(LEAST_MESSAGES, LEAST_SHARE * count))
    holders = _holders([_names(tokens, length, symmetries) for tokens in bursts], messages)
    return [_covered(each >= needed, length, len(t)) for each, t in zip(holders, bursts, strict=True)]


def frames(
    streams: list[np.ndarray], captures: np.ndarray, symmetries: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each continuous stream, the mask of what recurs, and where its commonest stretch starts.

    A stretch must be in half of the `captures`. One that overlaps itself, as a tone does, marks no start.
    """
    length = stretch_length(streams)
    names = [_names(tokens, length, symmetries) for tokens in streams]
    apart = _holders(  # stretches that lie close count once
        [piece for each in names for piece in np.split(each, np.arange(2 * length, len(each), 2 * length))],
        np.arange(sum(max(1, math.ceil(len(each) / (2 * length))) for each in names)),
    )
    counts = np.split(np.concatenate(apart), np.cumsum([len(each) for each in names])[:-1])
    found = []
    for tokens, own, count, held in zip(streams, names, counts, _holders(names, captures), strict=True):
        recurs = (count >= LEAST_FRAMES) & (2 * held >= len(np.unique(captures)))
        starts = np.zeros(0, int)
        for name in _commonest(own[recurs]):
            places = np.flatnonzero(own == name)
            if len(places) > 1 and np.diff(places).min() >= 2 * length:
                starts = places
                break
        found.append((_covered(recurs, length, len(tokens)), starts))
    return found


def _commonest(names: np.ndarray) -> np.ndarray:
    values, counts = np.unique(names, return_counts=True)
    return values[np.argsort(-counts, kind="stable")][:256]

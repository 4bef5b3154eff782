"""Find the stretches of symbols that recur, wherever they lie: preambles, sync words, fixed fields.

A stretch counts if it is too long to recur by chance. `symmetries` (S, K) lists the renumberings of the codes
that a receiver cannot tell apart, as for PSK at an unknown phase; the first changes nothing.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Bits beyond those that number all places. One stretch in 2^bits has a twin by chance.
PAIR_BITS, FRAME_BITS = 10, 6
LONGEST = 64  # symbols
LEAST_SHARE = 0.05  # of the bursts, that must hold a stretch
OPENING = 64  # symbols that are kept of a lone burst, where a preamble and a sync word usually lie
LEAST_FRAMES = 4  # times that a stretch must recur in a continuous signal
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def stretch_length(sequences: list[np.ndarray], spare_bits: int) -> int:
    """Two stretches of k symbols agree with chance (sum p^2)^k."""
    shares = np.unique(np.concatenate(sequences), return_counts=True)[1] / sum(map(len, sequences))
    bits = math.log2(sum(map(len, sequences))) + spare_bits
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


def shared(bursts: list[np.ndarray], captures: np.ndarray, symmetries: np.ndarray) -> list[np.ndarray]:
    """For each burst, the mask of what recurs in others, and in half of the `captures` or both of two."""
    if len(bursts) == 1:
        return [np.arange(len(bursts[0])) < OPENING]
    count, length = len(np.unique(captures)), stretch_length(bursts, PAIR_BITS)
    names = [_names(tokens, length, symmetries) for tokens in bursts]
    return [
        _covered(
            (holders >= max(2, LEAST_SHARE * len(bursts))) & (held >= max(min(count, 2), count / 2)),
            length,
            len(tokens),
        )
        for tokens, holders, held in zip(
            bursts, _holders(names, np.arange(len(bursts))), _holders(names, captures), strict=True
        )
    ]


def frames(
    streams: list[np.ndarray], captures: np.ndarray, symmetries: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each continuous stream, the mask of what recurs, and where its commonest stretch starts.

    A stretch must be in half of the `captures`. One that overlaps itself, as a tone does, marks no start.
    """
    length = stretch_length(streams, FRAME_BITS)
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

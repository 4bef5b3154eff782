"""Hold windows out so that nothing about them leaks into the rest."""

import hashlib

import numpy as np

from reformer.data.signals import Signals


def split(
    signals: Signals, share: float, seed: int | None = None, stretch: int | None = None
) -> tuple[Signals, Signals]:
    """(rest, held), with about `share` of each class held out.

    A class is split by recording where it has several, into a contiguous block with a window's gap on each
    side where it has one, and at random where recordings are unknown. Windows in a gap are in neither part.
    A class too small to split stays whole in `rest`. Equal windows, of any class, are never on both sides.

    With `stretch`, pieces of that many windows are held out in place of whole recordings.
    """
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must be between 0 and 1, not {share}")
    rng = np.random.default_rng(seed)
    count, window = len(signals), signals.window
    ids = np.arange(count) if signals.recording is None else signals.recording
    # One random order of recordings for all classes tends to keep a shared recording on one side.
    recording = rng.permutation(count)[np.unique(ids, return_inverse=True)[1]]
    start = np.arange(count) * window if signals.start is None else signals.start
    piece = recording
    if stretch:
        pairs = np.stack([recording, start // (stretch * window)], 1)
        piece = rng.permutation(count)[np.unique(pairs, axis=0, return_inverse=True)[1]]

    original = _first_equal(signals.iq)
    copy = original != np.arange(count)
    rest, held = np.ones(count, bool), np.zeros(count, bool)
    for label in np.unique(signals.labels[~copy]):
        members = np.flatnonzero((signals.labels == label) & ~copy)
        target = share * len(members)
        if np.ptp(piece[members]):
            held[members] = _whole_recordings(piece[members], target)
            rest[members] = ~held[members]
        else:
            rest[members], held[members] = _block(start[members], target, window, rng)

    # A copy goes with its original, or nowhere if that would put its own recording on both sides.
    in_rest, in_held = np.isin(piece, piece[rest & ~copy]), np.isin(piece, piece[held & ~copy])
    rest = rest[original] & (in_rest | ~in_held)
    held = held[original] & (in_held | ~in_rest)
    rest |= ~np.isin(signals.labels, signals.labels[rest])
    held &= ~np.isin(original, original[rest])

    # Windows of different classes can overlap too. Recordings are laid far apart on one time line.
    time = start - start.min(initial=0)
    time += recording * (time.max(initial=0) + window)
    held &= ~np.isin(original, original[held][_near(time[held], time[rest], window)])
    return signals[rest], signals[held]


def _first_equal(iq: np.ndarray) -> np.ndarray:
    """For each window, the index of the first one with the same samples."""
    first: dict[bytes, int] = {}
    digests = (hashlib.sha256((row + 0).data).digest() for row in iq)  # adding 0 makes -0.0 into 0.0
    return np.fromiter((first.setdefault(digest, i) for i, digest in enumerate(digests)), np.int64, len(iq))


def _whole_recordings(recording: np.ndarray, target: float) -> np.ndarray:
    """Mask of the recordings, neither none nor all, that together come near `target` windows."""
    _, index, sizes = np.unique(recording, return_inverse=True, return_counts=True)
    chosen, total = np.zeros(len(sizes), bool), 0
    for i, size in enumerate(sizes.tolist()):
        if total + size / 2 < target and total + size < len(recording):
            chosen[i], total = True, total + size
    if total == 0:
        chosen[sizes.argmin()] = True
    return chosen[index]


def _block(
    start: np.ndarray, target: float, window: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Masks (rest, held) of one recording's windows; the block shrinks until something is left beside it."""
    order = np.argsort(start, kind="stable")
    size = max(1, round(target))
    while size:
        for first in (rng.integers(len(start) - size + 1), 0, len(start) - size):
            held = np.zeros(len(start), bool)
            held[order[first : first + size]] = True
            rest = ~_near(start, start[held], 2 * window)
            if rest.any():
                return rest, held
        size = size * 3 // 4
    return np.ones(len(start), bool), np.zeros(len(start), bool)


def _near(points: np.ndarray, others: np.ndarray, distance: int) -> np.ndarray:
    """Mask of the points that are less than `distance` from one of `others`."""
    others = np.sort(others)
    return np.searchsorted(others, points + distance) > np.searchsorted(others, points - distance, "right")

"""Find windows that share samples, where a file does not say how they were cut.

Windows cut by a sliding frame leak across a split as equal ones do. They are matched by the signs of their
samples' differences, which a gain for each window leaves alone.
"""

import numpy as np
from scipy import sparse

from reformer.data.signals import Signals

_KEY = 32  # samples, of two bits each
_RESTLESS = 0.2  # share of the signs that must change: clean, slow signals agree by chance
_CHUNK = 2**20  # samples at a time


def with_origins(signals: Signals) -> Signals:
    """With `recording` and `start` as the overlaps show them, if neither is known and there are any."""
    if signals.recording is not None or signals.start is not None:
        return signals
    recording, start = origins(signals.iq)
    if len(np.unique(recording)) == len(signals):
        return signals
    traced = signals[:]
    traced.recording, traced.start = recording, start
    return traced


def unseen(signals: Signals, others: Signals) -> Signals:
    """The windows that neither equal nor overlap one of `others`, whatever their class."""
    recording, start = origins(np.concatenate([signals.iq, others.iq]))
    time = start - start.min() + recording * (np.ptp(start) + signals.window)
    ours, theirs = time[: len(signals)], np.sort(time[len(signals) :])
    shared = np.searchsorted(theirs, ours + signals.window) > np.searchsorted(
        theirs, ours - signals.window, "right"
    )
    seen = {hash((window + 0).tobytes()) for window in others.iq}  # adding 0 makes -0.0 into 0.0
    return signals[~shared & [hash((window + 0).tobytes()) not in seen for window in signals.iq]]


def origins(iq: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(recording, start) of each window, from overlaps of a quarter of a window or more."""
    links = _links(iq)
    graph = sparse.coo_array(
        (np.ones(len(links)), np.reshape(list(links), (-1, 2)).T.astype(int)), (len(iq),) * 2
    ).tocsr()
    recording, start = (
        sparse.csgraph.connected_components(graph, directed=False)[1],
        np.zeros(len(iq), np.int64),
    )
    _, firsts, sizes = np.unique(recording, return_index=True, return_counts=True)
    for first in firsts[sizes > 1]:
        order, parents = sparse.csgraph.breadth_first_order(graph, first, directed=False)
        for row, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
            start[row] = start[parent] + (
                links[parent, row] if (parent, row) in links else -links[row, parent]
            )
        start[order] -= start[order].min()
    return recording.astype(np.int64), start


def _links(iq: np.ndarray) -> dict[tuple[int, int], int]:
    """{(window, another that begins inside it): the sample at which it does}."""
    shifts = iq.shape[1] - max(_KEY, iq.shape[1] // 4)
    if shifts < 1:
        return {}
    heads = _signs(iq[:, : _KEY + 1])
    restless = np.flatnonzero((np.diff(heads) != 0).mean(1) > _RESTLESS)
    keys, first = np.unique(_keys(heads[restless])[:, 0], return_index=True)
    links, size = {}, max(1, _CHUNK // iq.shape[1])
    for top in range(0, len(iq) if len(keys) else 0, size):
        signs = _signs(iq[top : top + size])
        found = _keys(signs)[:, :shifts]
        place = np.minimum(np.searchsorted(keys, found), len(keys) - 1)
        for row, shift in np.argwhere(keys[place] == found).tolist():
            other = int(restless[first[place[row, shift]]])
            if other != top + row and np.array_equal(
                signs[row, shift:], _signs(iq[other, : iq.shape[1] - shift])
            ):
                links[top + row, other] = shift
    return links


def _signs(iq: np.ndarray) -> np.ndarray:
    return (iq.real[..., 1:] > iq.real[..., :-1]) + 2 * (iq.imag[..., 1:] > iq.imag[..., :-1]).astype(
        np.uint8
    )


def _keys(signs: np.ndarray) -> np.ndarray:
    """Each run of 32 signs as one number."""
    keys = signs.astype(np.uint64)
    for span in (1, 2, 4, 8, 16):
        keys = keys[:, :-span] << np.uint64(2 * span) | keys[:, span:]
    return keys

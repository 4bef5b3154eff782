"""Tell transmissions from idle air in an unannotated recording. Every doubt is settled by keeping.

Power is compared with the noise floor and never with the peak, so a strong burst cannot hide a weak one.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from reformer.data.noise_floor import find_spurs, is_noise, without
from reformer.data.source import BATCH, Read

BLOCK = 64  # samples; the resolution of the result
FRAME = 8  # blocks, averaged to find the floor and weak bursts
PULSE_RISE = 4.0  # of a block's power over the floor
BURST_RISE = 2.0  # of a frame's
CARRIER_REST = (
    0.5  # if less of a rise in power than this lies away from the floor's lines, they are its cause
)
LOUDEST = 8  # frames, which are set against the floor
PACKET_GAP = 64  # blocks; a gap up to this long is always inside a packet
TRAIN_PULSES = 16  # this many pulses, set off by a far longer silence, are one packet whatever their gaps


def busy_windows(read: Read, length: int, edges: np.ndarray) -> np.ndarray:
    """Mask of the windows, from each of `edges` to the next, that hold part of a transmission."""
    power = _powers(read, 0, length)
    if not power.any():
        raise ValueError("it holds only zeros")
    busy = _above_floor(read, power, 0)
    # A receiver's gain control can lift the floor for a while. That shows as a long busy stretch which has a
    # noise floor of its own, and a train of pulses that keep falling back to it.
    runs = _edges(busy).reshape(-1, 2)
    for first, stop in runs[runs[:, 1] - runs[:, 0] > 2 * PACKET_GAP].tolist():
        level = power[first:stop]
        if len(_edges(level > 3 * np.quantile(level, 0.2))) >= 2 * TRAIN_PULSES:
            busy[first:stop] = _above_floor(read, level, first)
    so_far = np.concatenate([[0], _fill_gaps(busy).cumsum()])
    last = np.clip(edges[1:] - 1, edges[:-1], length - 1)
    return so_far[last // BLOCK + 1] > so_far[edges[:-1] // BLOCK]


def _powers(read: Read, first: int, stop: int) -> np.ndarray:
    return np.concatenate([_block_power(read(i, min(i + BATCH, stop))) for i in range(first, stop, BATCH)])


def _block_power(samples: np.ndarray) -> np.ndarray:
    edges = np.arange(0, len(samples), BLOCK)
    return np.add.reduceat(np.square(abs(samples), dtype=float), edges) / np.diff(edges, append=len(samples))


def _above_floor(read: Read, power: np.ndarray, first_block: int, notched: bool = False) -> np.ndarray:
    """Mask of busy blocks. If the floor is a signal, or nothing rises from it, only zeros are idle."""
    whole = max(len(power) - 1, 0) // FRAME  # the last block may be short
    frames = power[: whole * FRAME].reshape(whole, FRAME).mean(axis=1)
    live = np.flatnonzero(frames)
    if len(live) < 4:
        return power > 0
    beside_zeros = ~np.isin(live - 1, live) | ~np.isin(live + 1, live)  # and so perhaps partly padding
    live = live if beside_zeros.all() else live[~beside_zeros]
    floor = np.quantile(frames[live], 0.02, method="higher")
    quiet = live[frames[live] < BURST_RISE * floor]
    samples = _some_frames(read, first_block, quiet)
    parts = abs(samples.view(float))
    step = parts[parts > 0].min()  # of the ADC: a floor below it shows only as stray counts
    if step**2 > 2 * floor:
        floor = step**2 / 2
    elif not is_noise(samples, loud := _some_frames(read, first_block, np.argsort(frames)[-LOUDEST:])):
        spurs = [] if notched else find_spurs(samples, loud)
        return _beside_spurs(read, power, first_block, floor, spurs) if spurs else power > 0
    crackle = np.quantile(power[: whole * FRAME].reshape(whole, FRAME)[quiet], 0.95)  # in impulsive noise
    burst = (uniform_filter1d(power, FRAME) > BURST_RISE * floor) & (power > floor)
    busy = burst | (power > max(PULSE_RISE * floor, 2 * crackle))
    return busy if busy.any() else power > 0


def _some_frames(read: Read, first_block: int, frames: np.ndarray) -> np.ndarray:
    """The samples of up to 64 of `frames`, a row for each."""
    starts = (first_block + np.sort(frames)[:: len(frames) // 64 + 1] * FRAME) * BLOCK
    return np.stack([read(start, start + FRAME * BLOCK) for start in starts.tolist()]).astype(complex)


def _beside_spurs(
    read: Read, power: np.ndarray, first_block: int, floor: float, spurs: list[float]
) -> np.ndarray:
    """`_above_floor` for a floor that spurs dominate: they are taken out, or they would hide weak bursts."""

    def notched(first: int, stop: int) -> np.ndarray:
        return without(spurs, read(first, stop).reshape(-1, BLOCK)).ravel()

    whole = power[:-1]  # the last block may be short
    rest = _powers(notched, first_block * BLOCK, (first_block + len(whole)) * BLOCK)
    loud = uniform_filter1d(whole, FRAME) > BURST_RISE * floor
    if loud.any() and np.median(rest[loud] / np.maximum(whole[loud] - floor, floor)) < CARRIER_REST:
        return power > 0  # it is the line itself that rises: a carrier that fades, and no spur
    busy = _above_floor(notched, rest, first_block, notched=True) | (whole > PULSE_RISE * floor)
    return np.append(busy, busy[-1])


def _edges(mask: np.ndarray) -> np.ndarray:
    """Where runs of True start and stop, in turn."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False))


def _fill_gaps(busy: np.ndarray) -> np.ndarray:
    runs = np.diff(_edges(busy), prepend=0, append=len(busy))  # silence, pulse, silence, ..., silence
    gaps = runs[::2]
    inside = gaps <= PACKET_GAP
    for longest in PACKET_GAP * 2 ** np.arange(1, 6):
        ends = np.union1d([0, len(gaps) - 1], np.flatnonzero(gaps > longest))
        for train in np.flatnonzero(np.diff(ends) >= TRAIN_PULSES):
            before, after = ends[train : train + 2]
            if max(gaps[before], gaps[after]) > 4 * gaps[before + 1 : after].max():
                inside[before + 1 : after] = True
    inside[[0, -1]] = False
    kept = np.ones(len(runs), bool)
    kept[::2] = inside
    return np.repeat(kept, runs)

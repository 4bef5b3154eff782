"""Measure one capture's pulses: each burst's carrier and level, and the mean pulse of each width.

x[n] = sum_p a[p] exp(2 pi j f n) shape(n - rise[p]) + noise. Averaged at their own phases, the pulses keep
their edges, ringing, droop and chirp, and lose their noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import convolve1d, uniform_filter1d

from reformer.codecs.pulses.trains import Train

OVERSAMPLING = 4  # points of a shape in each sample
ROUNDS = 4
LAGS = (1, 4, 16, 64)  # samples, over which the carrier's advance is measured ever more finely
STEADY_CARRIER = 0.5  # the coherence at a lag, below which the carrier has moved too far to be read there
FEW = 4  # pulses of a width: the mean of fewer would hold their noise, so they take the commonest one's shape
FINE_COUNT = 32  # pulses, from which a shape is resolved finer than a sample
BROAD = 9  # samples, over which a shape is smoothed where its detail is only noise
DETAIL = 2  # times the power that noise gives to detail
COHERENT = 0.6  # of the phase steps from pulse to pulse: below this, each pulse starts at a phase of its own
ANY_PHASE = 10.0  # radians


@dataclass(frozen=True)
class Look:
    """What one capture's pulses look like. Shapes are at a power of 1 while on."""

    shapes: list[np.ndarray]  # for each class of width, from `lead` before the rise to `tail` after the fall
    frequencies: np.ndarray  # of each burst
    levels: np.ndarray  # of each burst
    pulses: np.ndarray  # in each burst
    level_jitter: float  # from pulse to pulse, as a share
    phase_step: float  # the deviation in radians from one pulse to the next
    residual: np.ndarray  # what these leave of the capture's samples
    explained: float  # the share of the pulses' power that a shape predicts without having seen them
    plain: float  # the share that one steady tone explains
    flips: bool  # the phase turns over at every gap, so these are the symbols of BPSK


def shape_size(width: float, lead: int, tail: int) -> int:
    """Its last point is 0, and is held until the next pulse."""
    return int((lead + width + tail) * OVERSAMPLING) + 2


def measure(train: Train, x: np.ndarray, kinds: np.ndarray, widths: np.ndarray, lead: int, tail: int) -> Look:
    """kinds: (P,) each pulse's class. widths: those of the classes. x: the capture's samples, less DC."""
    rise, width, count = train.runs[:, 0], train.widths, len(kinds)
    burst = np.repeat(np.arange(len(train.bursts)), np.diff(train.firsts))  # type: ignore[arg-type]
    # Each sample belongs to one pulse, as in the decoder. Where pulses are close, they share the gap.
    opens = np.ceil(rise - lead).astype(int).clip(0, len(x))
    sizes = (np.minimum(np.r_[opens[1:], len(x)], np.ceil(rise + width + tail).astype(int)) - opens).clip(0)
    pulse = np.repeat(np.arange(count), sizes)
    places = opens[pulse] + np.arange(len(pulse)) - np.repeat(sizes.cumsum() - sizes, sizes)
    t = places - rise[pulse]
    on = (t >= -0.5) & (t <= width[pulse] + 0.5)
    frequencies = _carriers(x[places] * on, pulse, burst)
    carrier = np.exp(2j * np.pi * frequencies[burst[pulse]] * t)
    y = x[places] * carrier.conj()

    edges = np.cumsum([0] + [shape_size(each, lead, tail) for each in widths])
    warped = t + (widths[kinds] - width)[pulse] * (t / width[pulse]).clip(0, 1)
    points = edges[kinds[pulse]] + ((warped + lead) * OVERSAMPLING).round().astype(int).clip(0)
    points = np.minimum(points, edges[kinds[pulse] + 1] - 1)
    energy = np.bincount(pulse, abs(y) ** 2 * on, count) + 1e-300
    gains = _sums(pulse, y * on, count) / np.bincount(pulse, on, count).clip(1)
    plain = float(np.median(abs(gains) ** 2 * np.bincount(pulse, on, count) / energy))
    if plain < STEADY_CARRIER:  # a chirp's mean says nothing of its phase, so one pulse of each class leads
        gains = (
            np.isin(np.arange(count), np.unique(kinds, return_index=True)[1]) * np.sqrt(energy / width) + 0j
        )
    members, noise = np.bincount(kinds, minlength=len(widths)), 0.0
    for _ in range(ROUNDS):
        sums, weights = (
            _sums(points, y * gains.conj()[pulse], edges[-1]),
            np.bincount(points, abs(gains[pulse]) ** 2, edges[-1]),
        )
        pieces = zip(np.split(sums, edges[1:-1]), np.split(weights, edges[1:-1]), members, strict=True)
        shapes = _completed([_mean_shape(*piece, noise) for piece in pieces], members, widths, lead)
        expected = np.concatenate(shapes)[points]
        gains = _sums(pulse, y * expected.conj() * on, count) / (
            np.bincount(pulse, abs(expected) ** 2 * on, count) + 1e-300
        )
        errors = abs(y - gains[pulse] * expected) ** 2
        noise = float(errors.mean())

    residual = x.copy()
    residual[places] -= gains[pulse] * expected * carrier
    seen = np.where(members >= FEW, members, members.max())[kinds]  # a pulse flatters a mean that it is in
    left = np.bincount(pulse, errors * on, count) / energy * (seen / (seen - 1).clip(0.01)) ** 2
    levels = np.sqrt(np.bincount(burst, abs(gains) ** 2) / np.bincount(burst))
    level_jitter = float(np.quantile(abs(abs(gains) / (levels[burst] + 1e-300) - 1), 0.68))
    same = burst[1:] == burst[:-1]
    spacing = np.diff(train.rises)[same]
    steps = np.exp(
        1j * np.angle(gains[1:] * gains[:-1].conj())[same]
        - 2j * np.pi * frequencies[burst[1:][same]] * spacing
    )
    shift, phase_step, flips = _coherence(steps, spacing, float(np.median(width)))
    shapes = [shape * np.exp(-2j * np.pi * shift * np.arange(len(shape)) / OVERSAMPLING) for shape in shapes]
    explained = 1 - float(np.median(left[train.clear] if train.clear.any() else left))
    return Look(
        shapes,
        frequencies + shift,
        levels,
        np.bincount(burst),
        level_jitter,
        phase_step,
        residual,
        explained,
        plain,
        flips,
    )


def _sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(groups, values.real, count) + 1j * np.bincount(groups, values.imag, count)


def _carriers(x: np.ndarray, pulse: np.ndarray, burst: np.ndarray) -> np.ndarray:
    """Each burst's frequency: arg sum x[n] conj(x[n - lag]) / (2 pi lag) within pulses, lag by lag."""
    found = np.zeros(burst[-1] + 1)
    for lag in LAGS:
        products, owner = x[lag:] * x[:-lag].conj() * (pulse[lag:] == pulse[:-lag]), burst[pulse[lag:]]
        advance = _sums(owner, products, len(found)) * np.exp(-2j * np.pi * found * lag)
        steady = abs(advance) > STEADY_CARRIER * np.bincount(burst[pulse], abs(x) ** 2, len(found))
        found += np.angle(advance) / (2 * np.pi * lag) * (steady | (lag == 1))
    return found


def _mean_shape(sums: np.ndarray, weights: np.ndarray, count: int, noise: float) -> np.ndarray:
    """sums / weights over a triangle, without any detail that `noise` alone would give."""

    def mean(reach: float) -> tuple[np.ndarray, np.ndarray]:
        kernel = np.bartlett(2 * round(reach * OVERSAMPLING) + 1)
        total, squares = (convolve1d(weights, each, mode="constant") for each in (kernel, kernel**2))
        return convolve1d(sums, kernel, mode="constant") / (total + 1e-300), squares / (total**2 + 1e-300)

    (fine, variance), (coarse, _), (broad, _) = mean(0.5 if count >= FINE_COUNT else 1), mean(1), mean(BROAD)
    fine = np.where(variance > 0, fine, coarse)  # pulses that all start on a sample show nothing between two
    detail, chance = (
        uniform_filter1d(each, BROAD * OVERSAMPLING) for each in (abs(fine - broad) ** 2, noise * variance)
    )
    shape = broad + (fine - broad) * (1 - DETAIL * chance / (detail + 1e-300)).clip(0)
    return np.r_[shape[:-1], 0]


def _completed(
    shapes: list[np.ndarray], members: np.ndarray, widths: np.ndarray, lead: int
) -> list[np.ndarray]:
    """Rare widths are stretched from the nearest common one. The commonest has power 1, and all phase 0."""
    common = np.flatnonzero(members >= min(FEW, members.max()))
    bodies = [slice(lead * OVERSAMPLING, int((lead + width) * OVERSAMPLING) + 1) for width in widths]
    for kind in np.setdiff1d(np.arange(len(shapes)), common):
        model = common[abs(np.log(widths[common] / widths[kind])).argmin()]
        kept = min(widths[kind], widths[model]) / 3  # of each end, so that the edges stay as steep
        knots = [np.array([0, lead + kept, lead + widths[k] - kept, 0]) * OVERSAMPLING for k in (kind, model)]
        knots[0][-1], knots[1][-1] = len(shapes[kind]) - 1, len(shapes[model]) - 1
        source = np.interp(np.arange(len(shapes[kind])), *knots)
        shapes[kind] = np.interp(source, np.arange(len(shapes[model])), shapes[model])
    main = int(members.argmax())
    scale = np.sqrt(np.mean(abs(shapes[main][bodies[main]]) ** 2)) + 1e-300
    phases = [
        np.angle(shape[body][: 4 * BROAD * OVERSAMPLING].sum())
        for shape, body in zip(shapes, bodies, strict=True)
    ]
    return [shape * np.exp(-1j * phase) / scale for shape, phase in zip(shapes, phases, strict=True)]


def _coherence(steps: np.ndarray, spacing: np.ndarray, width: float) -> tuple[float, float, bool]:
    """From the phasors between pulses: the carrier's remaining error, their deviation, and whether they flip.

    A phase error of deviation s leaves a mean phasor of exp(-s^2 / 2).
    """
    if len(steps) < 2 * FEW:
        return 0.0, ANY_PHASE, False
    steps, spacing = steps[:1024], spacing[:1024]
    period = np.median(spacing)
    reach = min(max(1 / period, 0.02 / width), 0.05)
    shifts = np.linspace(-reach, reach, 2 * int(min(16 * reach * period, 400)) + 33)
    shifts = shifts[np.argsort(abs(shifts))]
    means = (np.exp(-2j * np.pi * shifts[:, None] * spacing) @ steps).real / len(steps)
    best = int(np.argmax(means >= means.max() - 0.002))
    flips = bool(-means.min() > max(COHERENT, means.max() + 0.1))
    if means[best] < COHERENT:
        return 0.0, ANY_PHASE, flips
    return float(shifts[best]), float(np.sqrt(-2 * np.log(min(means[best], 1)))), flips

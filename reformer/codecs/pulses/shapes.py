"""Measure one capture's pulses: each burst's carrier and level, and the mean pulse of each width.

x[n] = sum_p a[p] exp(2 pi j f n) shape(n - rise[p]) + noise. Averaged at their own phases, the pulses keep
their edges, ringing, droop and chirp, and lose their noise.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special
from scipy.ndimage import convolve1d, uniform_filter1d

from reformer.codecs.pulses.trains import Train

OVERSAMPLING = 4  # points of a shape in each sample
ROUNDS, OVERDRIVEN_ROUNDS = 6, 24  # values far beyond the rails settle slowly
MOST_MOVE = 0.75  # samples, of an edge in one round
MOVABLE = 12  # samples: a shorter pulse keeps the edges that it was found with
FOOT = 0.25  # of a pulse: what is lower does not move it, or pulses would line up with an interferer's phase
KNEE = 0.5  # of a pulse's power, from which the receiver's noise is that of a busy one
BODY = 0.7  # of a pulse, that is clear of its edges
UNCLIPPED = 0.95  # of the values: with more, the fit has the right level
DRIVE_SAMPLES = 1 << 14
OVERDRIVEN = 3  # times the rails
TINY = 1e-200
LAGS = (1, 4, 16, 64)  # samples, over which the carrier's advance is measured ever more finely
STEADY_CARRIER = 0.5  # the coherence at a lag, below which the carrier has moved too far to be read there
FEW = 4  # pulses of a width: the mean of fewer would hold their noise, so they take the commonest one's shape
FINE_COUNT = 32  # pulses, from which a shape is resolved finer than a sample
BROAD = 9  # samples, over which a shape is smoothed where its detail is only noise
DETAIL = 2  # times the power that noise gives to detail
COHERENT = 0.6  # of the phase steps from pulse to pulse: below this, each pulse starts at a phase of its own
COLLISION = 4  # times the usual pulse's error power: one with more has met another signal, and counts less
SURE = 3  # times the error variance of the clearest pulses: fainter ones say nothing of jitter
ANY_PHASE = 10.0  # radians


class FrontEnd(NamedTuple):
    """The receiver records clip(w + image conj(w) + dc) of the signal and noise w."""

    low: float = -np.inf
    high: float = np.inf
    image: complex = 0j
    dc: complex = 0j

    def undo(self, x: np.ndarray) -> np.ndarray:
        return (x - self.dc - self.image * np.conj(x - self.dc)) / (1 - abs(self.image) ** 2)

    def errors(self, x: np.ndarray, w: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the model `w` leaves of `x`, and the mask (n, 2) of the I and Q that were not clipped.

        A clipped value's error is the mean of Gaussian noise that reaches the rail: s pdf(z) / (1 - cdf(z)),
        for a rail z deviations s beyond the model.
        """
        seen = x.astype(complex).view(float).reshape(-1, 2)
        model = (w + self.image * w.conj() + self.dc).view(float).reshape(-1, 2)
        side, errors = (seen >= self.high) * 1 - (seen <= self.low), seen - model
        clipped = np.nonzero(side)
        spread = deviation[clipped[0]]
        z = side[clipped] * (seen[clipped].clip(self.low, self.high) - model[clipped]) / spread
        errors[clipped] = (
            side[clipped] * spread * np.sqrt(2 / np.pi) / special.erfcx(z.clip(-20) / np.sqrt(2))
        )
        return errors.view(complex)[:, 0], side == 0


@dataclass(frozen=True)
class Look:
    """What one capture's pulses look like. Shapes are at a power of 1 while on."""

    runs: np.ndarray  # the pulses' edges, as the shapes place them
    shapes: list[np.ndarray]  # for each class of width, from `lead` before the rise to `tail` after the fall
    frequencies: np.ndarray  # of each burst
    levels: np.ndarray  # of each burst
    pulses: np.ndarray  # in each burst
    level_jitter: float  # from pulse to pulse, as a share
    frequency_jitter: float  # the same in cycles a sample
    phase_step: float  # the deviation in radians from one pulse to the next
    residual: np.ndarray  # what these leave of the capture's samples
    dc: complex
    busy_noise: float  # its power within the pulses
    explained: float  # the share of the pulses' power that a shape predicts without having seen them
    plain: float  # the share that one steady tone explains
    flips: bool  # the phase turns over at every gap, so these are the symbols of BPSK

    def usual(self, values: np.ndarray) -> float:
        """The median of a value of each burst, with the strong ones counting for more."""
        order = values.argsort()
        weights = (self.levels**2 * self.pulses)[order].cumsum()
        return float(values[order][np.searchsorted(weights, weights[-1] / 2)])


def shape_size(width: float, lead: int, tail: int) -> int:
    """Its last point is 0, and is held until the next pulse."""
    return int((lead + width + tail) * OVERSAMPLING) + 2


class PulseFit:
    """Least squares for the shapes and for each pulse's gain, carrier and edges, in turn.

    kinds: (P,) each pulse's class. widths: those of the classes.
    """

    def __init__(
        self, train: Train, front_end: FrontEnd, kinds: np.ndarray, widths: np.ndarray, lead: int, tail: int
    ) -> None:
        self.train, self.front_end, self.kinds, self.widths, self.lead = train, front_end, kinds, widths, lead
        self.runs, self.count, x = train.runs.copy(), len(kinds), train.capture.samples
        self.burst = np.repeat(np.arange(len(train.bursts)), np.diff(train.firsts))  # type: ignore[type-var, arg-type]
        self.members = np.bincount(kinds, minlength=len(widths))
        self.edges = np.cumsum([0] + [shape_size(each, lead, tail) for each in widths])

        # Each sample belongs to one pulse, as in the decoder.
        opens = np.ceil(self.runs[:, 0] - lead).astype(int).clip(0, len(x))
        sizes = (
            np.minimum(np.r_[opens[1:], len(x)], np.ceil(self.runs[:, 1] + tail).astype(int)) - opens
        ).clip(0)
        self.pulse = pulse = np.repeat(np.arange(self.count), sizes)
        self.places = opens[pulse] + np.arange(len(pulse)) - np.repeat(sizes.cumsum() - sizes, sizes)
        self.x, self.t = x[self.places], self.places - self.runs[pulse, 0]
        width = train.widths[pulse]
        self.on = (self.t >= -0.5) & (self.t <= width + 0.5)
        self.body = abs(self.t / width - 0.5) < BODY / 2
        self.middle = self.t - width / 2

        self.w = front_end.undo(self.x.astype(complex))
        # The first guess at clipped values fades towards a pulse's ends.
        clipped = self.on & (np.maximum(abs(self.x.real), abs(self.x.imag)) >= front_end.high)
        self.rounds = ROUNDS
        if clipped.any() and (usual := np.median(abs(self.w[clipped]))) > OVERDRIVEN * front_end.high:
            self.w[clipped] *= np.maximum(usual / abs(self.w[clipped]), 1)
            self.rounds = OVERDRIVEN_ROUNDS
        self.carriers = _carriers(self.w * self.on, pulse, self.burst)
        self.shapes: list[np.ndarray] = []
        self.trust = np.ones(self.count)  # each pulse's weight in the shapes
        self.offsets, self.noise, self.busy_noise = np.zeros(self.count), 0.0, 0.0
        self._place()
        self.energy = self._each(abs(self.w) ** 2 * self.on) + TINY
        tones = self._each(self.w * self.carrier.conj() * self.on) / self._each(self.on).clip(1)
        self.plain = float(np.median(abs(tones) ** 2 * self._each(self.on) / self.energy))
        self.gains = tones
        if (
            self.plain < STEADY_CARRIER
        ):  # a chirp's mean says nothing of its phase, so a pulse of each class leads
            self.gains = np.isin(np.arange(self.count), np.unique(kinds, return_index=True)[1]) + 0j

    def _each(self, values: np.ndarray) -> np.ndarray:
        """(P,): the sum over each pulse's samples."""
        return (
            _sums(self.pulse, values, self.count)
            if np.iscomplexobj(values)
            else np.bincount(self.pulse, values, self.count)
        )

    def _place(self) -> None:
        """Each sample's point of the shapes, and its carrier."""
        pulse, width = self.pulse, self.runs[:, 1] - self.runs[:, 0]
        t = self.places - self.runs[pulse, 0]
        self.through = (t / width[pulse]).clip(0, 1)
        warped = t + (self.widths[self.kinds] - width)[pulse] * self.through
        points = self.edges[self.kinds][pulse] + ((warped + self.lead) * OVERSAMPLING).round().astype(
            int
        ).clip(0)
        self.points = np.minimum(points, self.edges[self.kinds + 1][pulse] - 1)
        cycles = self.carriers[self.burst][pulse] * self.t + self.offsets[pulse] * self.middle
        self.carrier = np.exp(2j * np.pi * cycles)

    def run(self) -> Look:
        for index in range(self.rounds):
            y = self.w * self.carrier.conj()
            self._fit_shapes(y)
            if index and not self.train.chip:
                self._move(y - self.gains[self.pulse] * self.shape[self.points])
                y = self.w * self.carrier.conj()
            expected = self.shape[self.points]
            self.gains = self._each(y * expected.conj() * self.on) / (
                self._each(abs(expected) ** 2 * self.on) + TINY
            )
            self._unclip(self.gains[self.pulse] * expected * self.carrier)
        self._share_levels()
        return self._look()

    def _share_levels(self) -> None:
        """A shape can trade any factor with its gains. Fakes give all widths one gain, so shapes take it."""
        sizes = abs(self.gains) + TINY
        sizes /= ndimage.median(sizes, self.burst, np.arange(self.burst[-1] + 1))[self.burst]
        factors = np.ones(len(self.widths))
        common = np.flatnonzero(self.members >= min(FEW, int(self.members.max())))
        factors[common] = ndimage.median(sizes, self.kinds, common)
        factors /= factors[self.members.argmax()]
        self.shapes = [shape * factor for shape, factor in zip(self.shapes, factors, strict=True)]
        self.gains /= factors[self.kinds]

    def _drive(self) -> float:
        """The factor on the pulses' bodies that gives them, clipped, their real power.

        Beyond the rails their level is only inferred, and a real amplifier flattens before it clips.
        """
        low, high = self.front_end.low, self.front_end.high
        if self.free[self.body].mean() > UNCLIPPED or not self.body.any():
            return 1.0
        model = (self.w - self.errors)[self.body][:DRIVE_SAMPLES]
        noise = np.random.default_rng(0).normal(0, np.sqrt(self.busy_noise / 2), 2 * len(model))
        factors, real = np.geomspace(0.6, 1.6, 11), self.x[self.body][:DRIVE_SAMPLES].view(np.float32)
        powers = [np.mean((factor * model.view(float) + noise).clip(low, high) ** 2) for factor in factors]
        return float(np.interp(np.mean(real.clip(low, high) ** 2), powers, factors))

    def _fit_shapes(self, y: np.ndarray) -> None:
        gains, size = self.gains[self.pulse], self.edges[-1]
        trust = self.trust[self.pulse]
        sums = _sums(self.points, y * gains.conj() * trust, size)
        weights = np.bincount(self.points, abs(gains) ** 2 * trust, size)
        pieces = zip(
            np.split(sums, self.edges[1:-1]),
            np.split(weights, self.edges[1:-1]),
            self.members.tolist(),
            strict=True,
        )
        self.shapes = _completed(
            [_mean_shape(*piece, self.noise) for piece in pieces], self.members, self.widths, self.lead
        )
        self.shape = np.concatenate(self.shapes)
        expected = self.shape[self.points] * self.on
        self.gains = self._each(y * expected.conj()) / (self._each(abs(expected) ** 2) + TINY)

    def _move(self, errors: np.ndarray) -> None:
        """A Gauss-Newton step on each pulse's rise, fall and frequency."""
        gains = self.gains[self.pulse]

        def step(column: np.ndarray) -> np.ndarray:
            return self._each((column.conj() * errors).real) / (self._each(abs(column) ** 2) + TINY)

        # The slope over a whole sample. Where all pulses start on one, the shape is a staircase.
        after, before = np.roll(self.shape, -OVERSAMPLING // 2), np.roll(self.shape, OVERSAMPLING // 2)
        slope = (after - before) * (np.maximum(abs(after), abs(before)) > FOOT)
        later = -gains * slope[self.points]
        moves = np.c_[step(later * (1 - self.through)), step(later * self.through)].clip(
            -MOST_MOVE, MOST_MOVE
        )
        self.runs += (moves - np.median(moves, 0)) * (self.train.widths > MOVABLE)[:, None]
        offsets = step(2j * np.pi * self.middle * gains * self.shape[self.points] * self.on)
        self.offsets += (offsets * self.train.widths).clip(-0.25, 0.25) / self.train.widths
        self._place()

    def _unclip(self, model: np.ndarray) -> None:
        """Expectation: clipped values become what the model says of them."""
        if not self.noise:  # the first guess at them has errors of its own
            self.noise = self.busy_noise = float(np.mean(abs(self.w - model) ** 2)) + TINY
        deviation = np.sqrt(
            np.where(abs(self.shape[self.points]) ** 2 > KNEE, self.busy_noise, self.noise) / 2
        )
        self.errors, self.free = self.front_end.errors(self.x, model, deviation)
        self.w = model + self.errors
        squares = self.errors.view(float).reshape(-1, 2) ** 2
        left = self._each((squares * self.free).sum(1)) / self._each(self.free.sum(1)).clip(1)
        self.trust = np.minimum(COLLISION * (np.median(left) + TINY) / (left + TINY), 1) ** 2
        weights = self.free * self.trust[self.pulse, None]
        self.noise = 2 * float(np.sum(squares * weights) / max(weights.sum(), 1)) + TINY
        if (weights := weights * self.body[:, None]).any():
            self.busy_noise = 2 * float(np.sum(squares * weights) / weights.sum()) + TINY

    def _look(self) -> Look:
        train, burst, members, sizes = self.train, self.burst, self.members, self._each(self.on).clip(1)
        residual = self.front_end.undo(train.capture.samples)
        residual[self.places] = self.errors * np.sqrt(self.trust)[self.pulse]
        # A pulse flatters a mean that it is in.
        seen = np.where(members >= FEW, members, members.max())[self.kinds]
        left = self._each(abs(self.errors) ** 2 * self.on) / self.energy * (seen / (seen - 1).clip(0.01)) ** 2

        # What noise alone would put into each estimate is no jitter: Cramer and Rao's bounds.
        pulses = np.bincount(burst)
        levels = np.sqrt(np.bincount(burst, abs(self.gains) ** 2) / pulses) + TINY
        drifts = np.bincount(burst, self.offsets) / pulses
        doubt = self.busy_noise / (2 * sizes * levels[burst] ** 2 * max(self.free[self.on].mean(), 0.01))
        level_jitter = _jitter(abs(self.gains) / levels[burst], burst, doubt)
        frequency_jitter = _jitter(self.offsets, burst, 3 * doubt / (np.pi * sizes) ** 2)

        same, rises = burst[1:] == burst[:-1], train.rises
        spacing, frequencies = np.diff(rises)[same], self.carriers + drifts
        starts = np.angle(self.gains) - np.pi * self.offsets * train.widths
        steps = np.exp(1j * np.diff(starts)[same] - 2j * np.pi * frequencies[burst[1:][same]] * spacing)
        shift, phase_step, flips = _coherence(steps, spacing, float(np.median(train.widths)))
        drive, rail = self._drive(), self.front_end.high / np.median(levels)
        shapes = [
            shape * np.interp(abs(shape), [0.8 * rail, rail], [1 / drive, 1]) if drive != 1 else shape
            for shape in self.shapes
        ]
        return Look(
            self.runs,
            [shape * np.exp(-2j * np.pi * shift * np.arange(len(shape)) / OVERSAMPLING) for shape in shapes],
            frequencies + shift,
            levels * drive,
            pulses,
            level_jitter,
            frequency_jitter,
            phase_step,
            residual,
            self.front_end.dc,
            self.busy_noise,
            1 - float(np.median(left[train.clear] if train.clear.any() else left)),
            self.plain,
            flips,
        )


def _jitter(values: np.ndarray, burst: np.ndarray, variances: np.ndarray) -> float:
    """Allan's deviation from pulse to pulse of a burst, which leaves out drift, less that of the errors."""
    same = np.diff(burst) == 0
    if not same.any():
        return 0.0
    steps, errors = abs(np.diff(values))[same] / np.sqrt(2), (variances[1:] + variances[:-1])[same] / 2
    sure = errors <= SURE * np.quantile(errors, 0.1)
    deviation = np.quantile(steps[sure], 0.68)  # the largest are misreadings
    return float(np.sqrt(max(deviation**2 - np.median(errors[sure]), 0)))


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

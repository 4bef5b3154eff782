"""The constellations that a blind receiver tries, and what it does with one: find the carrier, and decide."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft

from reformer.data.modulation import constellation
from reformer.evaluation.radio import unit_power
from reformer.evaluation.receivers.baseband import phasor

# The rings of DVB-S2's APSK, as (points, radius).
_RINGS = {"16apsk": ((4, 1), (12, 2.75)), "32apsk": ((4, 1), (12, 2.75), (16, 4.75))}
SQUARE = ("qpsk", "16qam", "64qam", "256qam")
_ONE_AXIS = ("bpsk", "ook", "4ask", "4pam", "8ask", "8pam")
CATALOGUE = (*_ONE_AXIS, *SQUARE, "8psk", "16psk", "32psk", "8qam", "32qam_cross", "128qam_cross", *_RINGS)
_GAINS = (0.8, 0.9, 1, 1.1, 1.2)
_PERFECT = 1e-4  # an error power below which constellations are ranked by size alone


@dataclass(frozen=True, eq=False)
class Constellation:
    name: str
    points: np.ndarray  # at unit power
    order: int  # of its rotational symmetry, M
    radii: np.ndarray
    weights: np.ndarray  # Viterbi-Viterbi: at each of `radii`, the mean of exp(-jM angle) over points near it

    @staticmethod
    def of(points: np.ndarray, name: str = "") -> "Constellation":
        points = unit_power(np.asarray(points, complex))

        def fits(order: int) -> bool:
            turned = points * np.exp(2j * np.pi / order)
            return bool(abs(turned[:64, None] - points).min(1).max() < 1e-3)

        order = max(filter(fits, range(1, 65)))
        radii = np.linspace(0, abs(points).max(), 64)
        near = np.exp(-(((radii[:, None] - abs(points)) / 0.1) ** 2) / 2) + 1e-300
        weights = near @ (np.sign(points).conj() ** order) / near.sum(1) * np.minimum(radii, 1)
        return Constellation(name, points, order, radii, weights)

    def tone(self, z: np.ndarray) -> np.ndarray:
        """Symbols at unit power with the modulation taken off: a tone at M times the carrier's phase."""
        return phasor(self.order * np.angle(z)) * np.interp(abs(z), self.radii, self.weights)

    def carrier(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(phase at the middle symbol, radians a symbol) of each row, from the peak of its tone."""
        tone, count = self.tone(z), z.shape[1]
        size = fft.next_fast_len(8 * count)
        step = 2 * np.pi * fft.fftfreq(size)[abs(fft.fft(tone.astype(np.complex64), size)).argmax(1), None]
        phase = np.angle((tone * phasor(-step * (np.arange(count) - count // 2))).sum(1, keepdims=True))
        return phase / self.order, step / self.order

    def search(self, z: np.ndarray, on: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(phase, radians a symbol, gain) that put each row nearest to the points, by trial.

        In a few symbols of QAM the tone's highest peak is often wrong, and the mean power is no guide.
        """
        k = np.arange(z.shape[1]) - z.shape[1] // 2
        steps = np.linspace(-np.pi, np.pi, 4 * len(k), endpoint=False) / self.order
        scaled = z[:, None] * np.array(_GAINS, np.float32)[:, None] * on[:, None]  # (N, gains, symbols)
        phases = np.angle(self.tone(scaled) @ phasor(-self.order * np.outer(k, steps))) / self.order
        trials = scaled[:, :, None] * phasor(-phases[..., None] - np.outer(steps, k))
        errors = (abs(trials - self.nearest(trials)) ** 2 * on[:, None, None]).sum(3) / np.square(_GAINS)[
            :, None
        ]
        gain, step = np.unravel_index(errors.reshape(len(z), -1).argmin(1), errors.shape[1:])
        return phases[np.arange(len(z)), gain, step, None], steps[step, None], np.take(_GAINS, gain)[:, None]

    def nearest(self, z: np.ndarray) -> np.ndarray:
        """The point p with the greatest Re(z conj p) - |p|^2 / 2, for each symbol."""
        points = self.points.astype(np.complex64)
        pairs = np.ascontiguousarray(z, np.complex64).view(np.float32).reshape(-1, 2)
        closeness = pairs @ points.view(np.float32).reshape(-1, 2).T - abs(points) ** 2 / 2
        return points[closeness.argmax(1)].reshape(z.shape)

    def saving(self, error: np.ndarray) -> np.ndarray:
        """Nats a symbol that these points save over a Gaussian, -ln(error power) - ln(points).

        A denser constellation always has less error, and pays for it in the second term.
        """
        return -np.log(np.maximum(error, _PERFECT) * len(self.points))


@cache
def named(name: str) -> Constellation:
    """One of the catalogue."""
    rings = [radius * np.exp(2j * np.pi * (np.arange(n) + 0.5) / n) for n, radius in _RINGS.get(name, ())]
    points = np.concatenate(rings) if rings else constellation(name)
    assert points is not None
    return Constellation.of(points, name)

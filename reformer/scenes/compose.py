"""`Composer`: bursts into a wide band, one inverse FFT for each scene.

A burst is laid at its time in a scene's span at its own rate. The FFT of that, moved by whole bins and added
to the scene's spectrum, is the burst resampled and on its carrier. Bins beyond the band are left out.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from reformer.arguments import whole
from reformer.channel.prompt import LIMITS
from reformer.data.convert import as_rate
from reformer.data.options import as_bounds
from reformer.sampling.options import rate_step
from reformer.scenes.backgrounds import Recording, power_between
from reformer.scenes.boxes import Box, extents, place
from reformer.scenes.sources import Burst, Request, Source
from reformer_kernels.precision import float32
from reformer_kernels.random import complex_normal

SEGMENT = 1 << 22  # samples, at either rate: a longer scene is made in pieces, and no burst crosses from one
MIN_LENGTH, MAX_LENGTH = 256, 1 << 40
MOST_SIGNALS, MOST_HELD = 1000, 1 << 26  # in a segment: bursts, and their samples at their own rate
BATCH_SAMPLES, BATCH_SEGMENTS = 1 << 22, 256  # whose bursts are made together
OVERSAMPLING = 8  # a scene's rate over its signals', where either is not given
DURATIONS = (1 / 16, 1 / 2)  # of a segment: how long a class that never pauses is on, by default
RATE_ERROR = 1e-6  # that a longer FFT is worth avoiding
TRIALS, TRIAL_SAMPLES = 2, 4096  # of each class, that show whether it fits in the band
log = logging.getLogger(__name__)


class Segment(NamedTuple):
    scene: int
    first: int  # its place in the scene
    iq: Tensor  # complex64, on the CPU
    boxes: list[Box]  # counted from the scene's start


def samples_of(segments: Iterable[Segment], boxes: list[Box]) -> Iterator[Tensor]:
    """Each segment's samples. Its boxes are added to `boxes` as they pass."""
    for segment in segments:
        boxes += segment.boxes
        yield segment.iq


class _Plan(NamedTuple):
    scene: int
    first: int
    length: int
    background_place: float
    requests: list[Request]
    rng: np.random.Generator


class Composer:
    """Scene i depends on the seed and i alone. The options are those of `sample_scenes`."""

    def __init__(
        self,
        source: Source,
        *,
        length: int = 1 << 18,
        sample_rate: float | None = None,
        signal_rate: float | None = None,
        signals: Any = (1, 5),
        snr_db: Any = (0, 30),
        duration: Any = None,
        overlap: bool = False,
        background: Any = None,
    ) -> None:
        self.source, self.length, self.overlap = source, whole("length", length, MIN_LENGTH), overlap
        if self.length > MAX_LENGTH:
            raise ValueError(f"length must be at most {MAX_LENGTH}, not {length}")
        rate, own = as_rate(sample_rate), as_rate(signal_rate) or source.sample_rate
        self.background = None if background is None else Recording(background, rate)
        rate = self.background.sample_rate if self.background else rate
        self.sample_rate = rate or (OVERSAMPLING * own if own else 1.0)
        if rate and not own:
            log.info(
                "The model has no sample rate: with no signal_rate, it is taken as %g Hz", rate / OVERSAMPLING
            )
        self.step = rate_step(own or self.sample_rate / OVERSAMPLING, self.sample_rate)
        self.pieces = math.ceil(self.length * max(self.step, 1) / SEGMENT)
        shortest = self.length // self.pieces
        if shortest * self.step < 2 * OVERSAMPLING:
            raise ValueError(f"a length of {length} holds under {2 * OVERSAMPLING} of the model's samples")
        self.snr_db = as_bounds("snr_db", snr_db, *LIMITS["snr_db"])
        usual = tuple(max(1, share * shortest) for share in DURATIONS)
        self.duration = as_bounds("duration", usual if duration is None else duration, 1, shortest)
        most = min(MOST_SIGNALS, MOST_HELD // math.ceil(self.duration[1] * self.step)) * self.pieces
        low, high = as_bounds("signals", signals, 0, most)
        if low % 1 or high % 1:
            raise ValueError(f"signals must be whole numbers, not {signals}")
        self.signals, self._crowded = (int(low), int(high)), False
        if self.step > 1:
            trials = [Request(i, TRIAL_SAMPLES, TRIAL_SAMPLES) for i in range(TRIALS * len(source.classes))]
            with float32():
                self._measured(source.bursts(trials))

    def segments(self, seed: int, scenes: range) -> Iterator[Segment]:
        """In order."""
        for plans in _batches(plan for scene in scenes for plan in self._plans(seed, scene)):
            with float32():
                bursts = self.source.bursts([request for plan in plans for request in plan.requests])
                found, stop = self._measured(bursts), 0
            for plan in plans:
                own = slice(stop, stop := stop + len(plan.requests))
                yield self._mixed(plan, bursts[own], found[own])

    def _plans(self, seed: int, scene: int) -> Iterator[_Plan]:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(scene,)))
        left, background_place = int(rng.integers(*self.signals, endpoint=True)), rng.random()
        for piece in range(self.pieces):
            first, stop = (self.length * i // self.pieces for i in (piece, piece + 1))
            left -= (count := int(rng.binomial(left, 1 / (self.pieces - piece))))
            most = int((stop - first) * self.step) - 1
            durations = (rng.uniform(*self.duration, count) * self.step).round().clip(1, most).astype(int)
            numbers = rng.integers(2**62, size=count).tolist()
            requests = [Request(*each, most) for each in zip(numbers, durations.tolist(), strict=True)]
            yield _Plan(scene, first, stop - first, background_place, requests, rng.spawn(1)[0])

    def _measured(self, bursts: list[Burst]) -> np.ndarray:
        found = extents([burst.iq for burst in bursts])
        widths = (found[:, 3] - found[:, 2]) * self.step * self.sample_rate
        if len(widths) and widths.max() > self.sample_rate * (1 + RATE_ERROR):
            raise ValueError(
                f"{bursts[widths.argmax()].label!r} is {widths.max():.4g} Hz wide, too wide for a band of "
                f"{self.sample_rate:.10g} Hz: raise sample_rate, or leave the class out"
            )
        return found

    @float32()
    def _mixed(self, plan: _Plan, bursts: list[Burst], found: np.ndarray) -> Segment:
        """Until the boxes are written, times are the bursts' own samples, and frequencies are bins."""
        size, own_size = _fft_sizes(plan.length, self.step)
        device = bursts[0].iq.device if bursts else torch.device("cpu")
        key, snr_db = int(plan.rng.integers(2**63)), plan.rng.uniform(*self.snr_db, len(bursts))
        room = np.array([plan.length * own_size // size, size])
        lowest = np.c_[found[:, 0], np.floor(found[:, 2] * own_size)].astype(np.int64)
        sizes = np.minimum(
            np.c_[found[:, 1], np.ceil(found[:, 3] * own_size)].astype(np.int64) - lowest, room
        )
        corners = place(sizes, room, self.overlap, plan.rng)
        self._say_if_crowded(corners)
        rows = [row for row, burst in enumerate(bursts) if corners[row, 0] >= 0 and burst.iq.any()]
        bands = (np.c_[corners[:, 1], corners[:, 1] + sizes[:, 1]][rows] - size / 2) / size

        if self.background:
            iq = self.background.stretch(plan.background_place, plan.first, plan.length, self.length).to(
                device
            )
            noise = power_between(iq, bands)
        else:
            iq, noise = (
                complex_normal(torch.tensor([key], device=device), plan.length)[0],
                np.diff(bands)[:, 0],
            )
        if not rows:
            return Segment(plan.scene, plan.first, iq.cpu(), [])

        spectrum, boxes = torch.zeros(size, dtype=torch.complex64, device=device), []
        for row, band, gain in zip(
            rows, bands * self.sample_rate, np.sqrt(noise * 10 ** (snr_db[rows] / 10)), strict=True
        ):
            delay, shift = (corners[row] - lowest[row]).tolist()
            own = torch.fft.fft(_laid(bursts[row].iq, delay, own_size), norm="forward")
            _add_shifted(spectrum, own, shift - size // 2, gain)
            # A sample stands for the half of a period on either side of it.
            ends = (np.cumsum([corners[row, 0], sizes[row, 0]]) - 0.5) * size / own_size + 0.5
            start, stop = (
                plan.first + np.floor(ends).clip([0, 1], [plan.length - 1, plan.length]).astype(int)
            ).tolist()
            boxes.append(
                Box(bursts[row].label, start, max(stop, start + 1), *band.tolist(), float(snr_db[row]))
            )
        iq += torch.fft.ifft(spectrum, norm="forward")[: plan.length]
        return Segment(plan.scene, plan.first, iq.cpu(), sorted(boxes, key=lambda box: box.start))

    def _say_if_crowded(self, corners: np.ndarray) -> None:
        if (corners < 0).any() and not self._crowded:
            self._crowded = True
            log.warning(
                "Some scenes have no room for all their signals, and hold fewer: "
                "ask for a wider band, a shorter duration, or overlap"
            )


def _batches(plans: Iterable[_Plan]) -> Iterator[list[_Plan]]:
    batch, samples = [], 0
    for plan in plans:
        batch.append(plan)
        samples += sum(request.most for request in plan.requests)
        if samples >= BATCH_SAMPLES or len(batch) == BATCH_SEGMENTS:
            yield batch
            batch, samples = [], 0
    yield from [batch] * bool(batch)


@lru_cache(16)
def _fft_sizes(length: int, step: float) -> tuple[int, int]:
    """A quick size from `length` up, and one that spans the same time in samples 1 / `step` apart."""
    sizes = [scipy.fft.next_fast_len(length)]
    while sizes[-1] < 1.25 * length:
        sizes.append(scipy.fft.next_fast_len(sizes[-1] + 1))
    size = min(sizes, key=lambda size: max(abs(round(size * step) / (size * step) - 1), RATE_ERROR))
    return size, round(size * step)


def _laid(burst: Tensor, delay: int, size: int) -> Tensor:
    """`size` samples in which the burst begins at `delay`. What falls outside them is cut off."""
    return torch.nn.functional.pad(burst, (delay, size - delay - len(burst)))


def _add_shifted(spectrum: Tensor, own: Tensor, shift: int, gain: float) -> None:
    """Add bin k of `own` to bin k + `shift` of `spectrum`, where that has one. Both are in FFT order."""
    low = max(-(len(own) // 2), -(len(spectrum) // 2) - shift)
    high = min((len(own) + 1) // 2, (len(spectrum) + 1) // 2 - shift)
    edges = sorted({low, high, *(k for k in (0, -shift) if low < k < high)})  # where either wraps round
    for first, stop in pairwise(edges):
        target, source = (first + shift) % len(spectrum), first % len(own)
        spectrum[target : target + stop - first].add_(own[source : source + stop - first], alpha=gain)

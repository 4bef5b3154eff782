"""`Composer`: a source's bursts into a wide band, at drawn times, frequencies and SNRs."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import whole
from reformer.channel.prompt import LIMITS
from reformer.data.convert import as_rate
from reformer.data.options import as_bounds
from reformer.sampling.options import rate_step
from reformer.scenes.backgrounds import Recording, power_between
from reformer.scenes.boxes import Box, place
from reformer.scenes.sources import Request, Source
from reformer.scenes.spectra import Spectrum, add_burst, spectra_of
from reformer_kernels.precision import float32
from reformer_kernels.random import complex_normal

SEGMENT = 1 << 22  # samples, at either rate: a longer scene is made in pieces, and no burst crosses from one
MIN_LENGTH, MAX_LENGTH = 256, 1 << 40
MOST_SIGNALS, MOST_HELD = 1000, 1 << 26  # in a segment: bursts, and their samples at their own rate
BATCH_SAMPLES, BATCH_SEGMENTS = 1 << 22, 256  # whose bursts are made together
OVERSAMPLING = 8  # a scene's rate over its signals', where either is not given
DURATIONS = (1 / 16, 1 / 2)  # of a segment: how long a class that never pauses is on, by default
BAND_STEPS = 1 << 24  # the frequencies that a box may start at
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
        usual = max(1, DURATIONS[0] * shortest), DURATIONS[1] * shortest
        self.duration = as_bounds("duration", usual if duration is None else duration, 1, shortest)
        most = min(MOST_SIGNALS, MOST_HELD // math.ceil(self.duration[1] * self.step)) * self.pieces
        low, high = as_bounds("signals", signals, 0, most)
        if low % 1 or high % 1:
            raise ValueError(f"signals must be whole numbers, not {signals}")
        self.signals, self._crowded = (int(low), int(high)), False
        if self.step > 1:
            trials = [Request(i, TRIAL_SAMPLES, TRIAL_SAMPLES) for i in range(TRIALS * len(source.classes))]
            with float32():
                self._measured(trials)

    def segments(self, seed: int, scenes: range) -> Iterator[Segment]:
        """In order."""
        for plans in self._batches(plan for scene in scenes for plan in self._plans(seed, scene)):
            with float32():
                found, stop = self._measured([request for plan in plans for request in plan.requests]), 0
            for plan in plans:
                own = slice(stop, stop := stop + len(plan.requests))
                yield self._mixed(plan, found[own])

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

    def _batches(self, plans: Iterable[_Plan]) -> Iterator[list[_Plan]]:
        batch, samples = [], 0
        for plan in plans:
            batch.append(plan)
            samples += sum(max(each.duration, min(each.most, self.source.longest)) for each in plan.requests)
            if samples >= BATCH_SAMPLES or len(batch) == BATCH_SEGMENTS:
                yield batch
                batch, samples = [], 0
        yield from [batch] * bool(batch)

    def _measured(self, requests: list[Request]) -> list[tuple[str, Spectrum | None]]:
        bursts = self.source.bursts(requests)
        spectra = spectra_of([burst.iq for burst in bursts], self.step)
        found = [(burst.label, spectrum) for burst, spectrum in zip(bursts, spectra, strict=True)]
        for label, spectrum in found:
            if spectrum and (width := spectrum.high - spectrum.low) > 1:
                raise ValueError(
                    f"{label!r} is {width * self.sample_rate:.4g} Hz wide, too wide for a band of "
                    f"{self.sample_rate:.10g} Hz: raise sample_rate, or leave the class out"
                )
        return found

    @float32()
    def _mixed(self, plan: _Plan, found: list[tuple[str, Spectrum | None]]) -> Segment:
        bursts = [(label, spectrum) for label, spectrum in found if spectrum]
        device = bursts[0][1].bins.device if bursts else torch.device("cpu")
        key, snr_db = int(plan.rng.integers(2**63)), plan.rng.uniform(*self.snr_db, len(bursts))
        room = np.array([plan.length, BAND_STEPS])
        # A burst moves by whole bins, so its place is a bin wider than its box.
        extents = [(each.stop - each.first, each.high - each.low + 1 / each.size) for _, each in bursts]
        sizes = np.minimum(np.ceil(np.reshape(extents, (-1, 2)) * [1, BAND_STEPS]), room).astype(np.int64)
        corners = place(sizes, room, self.overlap, plan.rng)
        self._say_if_crowded(corners)
        rows = np.flatnonzero(corners[:, 0] >= 0)
        rows = rows[corners[rows, 0].argsort(kind="stable")]
        placed = [bursts[row] for row in rows]
        low, high, size = np.reshape([(each.low, each.high, each.size) for _, each in placed], (-1, 3)).T
        shifts = np.ceil((corners[rows, 1] / BAND_STEPS - 0.5 - low) * size)
        bands = (np.stack([low, high]) + shifts / size).T.clip(-0.5, 0.5)
        spans = np.stack([corners[rows, 0], corners[rows, 0] + sizes[rows, 0]], 1)

        if self.background:
            iq = self.background.stretch(plan.background_place, plan.first, plan.length, self.length)
            iq, noise = iq.to(device), power_between(iq, bands)
        else:
            iq = complex_normal(torch.tensor([key], device=device), plan.length)[0]
            noise = bands[:, 1] - bands[:, 0]
        gains, boxes = np.sqrt(noise * 10 ** (snr_db[rows] / 10)).tolist(), []
        for i, (label, burst) in enumerate(placed):
            add_burst(iq, burst, int(spans[i, 0]), int(shifts[i]), gains[i])
            (start, stop), edges = (plan.first + spans[i]).tolist(), (bands[i] * self.sample_rate).tolist()
            boxes.append(Box(label, start, stop, edges[0], edges[1], float(snr_db[rows[i]])))
        return Segment(plan.scene, plan.first, iq.cpu(), boxes)

    def _say_if_crowded(self, corners: np.ndarray) -> None:
        if (corners < 0).any() and not self._crowded:
            self._crowded = True
            log.warning(
                "Some scenes have no room for all their signals, and hold fewer: "
                "ask for a wider band, a shorter duration, or overlap"
            )

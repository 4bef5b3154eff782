"""`Reception`: windows as OFDM symbols through a channel. Each finds its prefix and constellation."""

import math

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.ofdm.equaliser import Lock, Subcarriers, levels, lock
from reformer.codecs.ofdm.modem import Modem
from reformer.codecs.ofdm.slicer import slicer
from reformer.codecs.symbols.residual import NEGLIGIBLE, NOISE_RANGE
from reformer.dsp.ofdm_grid import Grid, carrier_offsets, demodulate
from reformer.dsp.ofdm_timing import Repeats, Run
from reformer.dsp.phasors import normalised, phase_of, phasor, power, rms, wrap
from reformer.dsp.pulses import MOST_CLOCK_ERROR, TAPS

TIED = 0.8  # of the best prefix length's evidence: one that has as much is told from it by the subcarriers
PLAIN = 0.7  # nats a subcarrier: the wrong constellation saves at most 0.35, as a filled square does
LEAST_SAVING = 0.03  # nats a subcarrier, that a window must save to count as locked
REACH, LEAST_REACH = 0.25, 3  # by how much a prefix may be misplaced: of its length, and in samples
# Nats for each e-fold of noise beyond that on the empty subcarriers. Without it, a coarse constellation with
# more noise would stand in for a fine one.
WHITENESS = 25
TAP_RIDGE = 1e-4  # keeps the taps small where the band does not determine them


class Reception:
    def __init__(self, modem: Modem, x: Tensor, reach: float = REACH) -> None:
        self.modem, self.level, self.x, size = modem, rms(x), normalised(x), modem.fft_size
        self.frequencies = modem.carriers / size
        self.shifted = phasor(-self.frequencies * modem.cyclic_shift)
        runs = Repeats(x, size).runs(modem.cyclic_prefix_lengths)
        tied = runs.evidence >= TIED * runs.evidence.amax(0)
        tied &= runs.evidence >= runs.evidence.topk(min(2, len(tied)), 0).values[-1]
        windows = tied.nonzero()[:, 1]
        run = runs.rows(tied)
        template = torch.zeros(size).index_fill(0, modem.carriers % size, 1)
        offset = carrier_offsets(self.x[windows], run, template, modem.centre * size)
        grid = demodulate(self.x[windows], size, run, offset)
        subcarriers, scale = self._subcarriers(grid, run, reach)
        found, constellation, savings = self._best_lock(subcarriers)

        # Where a window cuts its only prefix, several lengths fit alike, and a coin keeps their shares.
        merit = (
            found.saving + run.evidence + torch.rand(len(windows), generator=torch.Generator().manual_seed(0))
        )
        rows = torch.full(tied.shape, -math.inf).masked_scatter(tied, merit).argmax(0)
        rows = (tied.flatten().cumsum(0) - 1).view(tied.shape).gather(0, rows[None])[0]
        self.run, self.grid = run.rows(rows), Grid(*(values[rows] for values in grid))
        self.offset, self.scale, self.subcarriers = offset[rows], scale[rows], subcarriers.rows(rows)
        self.lock, self.constellation = Lock(*(values[rows] for values in found)), constellation[rows]
        self.savings = savings[:, rows]  # (constellations, N)
        self.locked = self.lock.saving > LEAST_SAVING * self.grid.on.sum(1).clamp(min=1) * len(modem.carriers)
        self.lock.kept[~self.locked] = False
        self._settle_rotation()

    def _subcarriers(self, grid: Grid, run: Run, reach: float) -> tuple[Subcarriers, Tensor]:
        """With the rms (N,) of the data subcarriers, by which they were divided."""
        modem, found = self.modem, grid.mean_power()
        used = modem.carriers % modem.fft_size
        level = found[:, used[modem.is_data]].mean(1).where(grid.on.any(1), modem.fft_size / len(used)) + 1e-9
        empty = torch.ones(modem.fft_size, dtype=torch.bool).index_fill(0, used, False)
        floor = (1 - run.coherence) * found.mean(1)
        floor = floor.minimum(found[:, empty].mean(1)) if empty.any() else floor
        symbols = torch.arange(grid.on.shape[1])
        middle = (symbols * grid.on).sum(1, keepdim=True) / grid.on.sum(1, keepdim=True).clamp(min=1)
        times = (symbols - middle) * (modem.fft_size + run.prefix[:, None])
        y = grid.bins[..., used] * self.shifted.conj() / level.sqrt()[:, None, None]
        samples = (reach * run.prefix).clamp(min=LEAST_REACH)
        return Subcarriers(y, grid.on, times, (floor / level).clamp(0, 1), samples), level.sqrt()

    def _best_lock(self, grid: Subcarriers) -> tuple[Lock, Tensor, Tensor]:
        """Each window's best lock, its constellation, and what every constellation saves."""
        modem, rows = self.modem, torch.arange(len(grid.y))
        level, best, choice = levels(grid, modem.carriers, modem.is_data), None, torch.zeros_like(rows)
        savings, symbols = torch.full((len(modem.constellations), len(rows)), -math.inf), grid.on.sum(1)
        for index, name in enumerate(modem.constellations):
            found = lock(
                grid.rows(rows), level[rows], slicer(name), modem.carriers, modem.is_data, modem.fft_size
            )
            best = found if best is None else best
            # A few coarse symbols save more than many fine ones, but say less of the window.
            share = found.kept.sum(1) / symbols[rows].clamp(min=1)
            unexplained = (found.noise / (grid.floor[rows] + NEGLIGIBLE)).clamp(min=1).log()
            savings[index, rows] = (
                found.saving.minimum(found.saving * share.square()) - WHITENESS * unexplained
            )
            better = savings[:, rows].argmax(0) == index
            for values, new in zip(best, found, strict=True):
                values[rows[better]] = new[better]
            choice[rows[better]] = index
            rows = rows[(found.saving < PLAIN * symbols[rows] * modem.is_data.sum()) | (share < 1)]
            if not len(rows):
                break
        assert best is not None
        return best, choice, savings

    def _settle_rotation(self) -> None:
        """Of the phases and advances that the data cannot tell apart, take the ones that the pilots show."""
        pilots = self.modem.pilots
        if not pilots.values.any():
            return
        match = self.symbols()[..., pilots.places] * pilots.values.conj() * self.lock.kept[..., None]
        match = match if pilots.flips == "apart" else match.sum(2, keepdim=True)
        for index, name in enumerate(self.modem.constellations):
            own, order = self.constellation == index, slicer(name).order
            steps = torch.arange(order if pilots.flips == "never" else order // 2) / order
            tried = (steps[:, None, None] * torch.arange(match.shape[1]) + steps[:, None]).flatten(0, 1)
            scores = (match[own, None] * phasor(-tried)[..., None]).real
            scores = (scores if pilots.flips == "never" else scores.abs()).sum((2, 3))
            self.lock.phase[own] += tried[scores.argmax(1)]

    def gains(self) -> Tensor:
        """(N, M, K): what a code of 1 puts into `grid.bins`."""
        return (
            self.lock.gains(self.subcarriers.times, self.frequencies)
            * self.shifted
            * self.scale[:, None, None]
        )

    def symbols(self) -> Tensor:
        """(N, M, K), equalised."""
        gains = self.lock.gains(self.subcarriers.times, self.frequencies)
        return self.subcarriers.y * gains.conj() / power(gains).clamp(min=1e-6)

    def decide(self, z: Tensor, generator: torch.Generator | None) -> Tensor:
        """The indices (N, M, K) of the codes for `z`. Bits that a constellation does not read are 0."""
        indices, pilots = torch.zeros(z.shape, dtype=torch.long), self.modem.pilots
        variance = (self.lock.noise[:, None] / power(self.lock.response).clamp(min=1e-6))[:, None]
        for index in self.constellation.unique().tolist():
            own = self.constellation == index
            indices[own] = slicer(self.modem.constellations[index]).decide(z[own], variance[own], generator)
        match = (z[..., pilots.places] * pilots.values.conj()).real
        indices[..., pilots.places] = (
            (match if pilots.flips == "apart" else match.sum(2, keepdim=True)) < 0
        ).long()
        return indices

    def phase_steps(self) -> tuple[Tensor, Tensor]:
        """The cycles (N, M - 1) from each symbol's phase to the next, and which of them were seen."""
        return wrap(self.lock.phase.diff()), self.lock.kept[:, 1:] & self.lock.kept[:, :-1]

    def advance(self) -> Tensor:
        """(N,): the median step, which a symbol that was locked at the wrong phase does not move."""
        steps, seen = self.phase_steps()
        mean = phase_of((phasor(steps) * seen).sum(1))
        return mean + wrap(steps - mean[:, None]).where(seen, torch.nan).nanquantile(0.5, dim=1).nan_to_num()

    def channel(self) -> tuple[Channel, dict[str, Tensor], Tensor]:
        """Each window's channel and settings, and the place (N,) in its grid of the modulator's first symbol.

        The phase is that of the run's last symbol, which is what a continuation needs.
        """
        modem, found, size = self.modem, self.lock, self.modem.fft_size
        response = found.response.where(self.locked[:, None], 1)
        strength, turn = (power(response) @ modem.powers).clamp(min=1e-12), phase_of(response.sum(1))
        flat = response * (phasor(-turn) * (modem.powers.sum() / strength).sqrt())[:, None] - 1
        taps = modem.tap_responses.to(torch.complex128)
        inverse = torch.linalg.solve(
            taps.conj() @ taps.T + TAP_RIDGE * taps.shape[1] * torch.eye(TAPS), taps.conj()
        )

        slip, period = found.slip.clamp(-MOST_CLOCK_ERROR / 2, MOST_CLOCK_ERROR / 2), size + self.run.prefix
        start = self.grid.first.double() + found.delay + slip * self.subcarriers.times[:, 0]
        timing = start / (period * (1 + slip)) + 1
        lead = -timing.floor().long()
        advance, last = self.advance(), (found.kept * torch.arange(found.kept.shape[1])).argmax(1)
        phase = found.phase.gather(1, last[:, None])[:, 0] + turn - advance * (last - lead)
        channel = Channel.ideal(
            len(self.x),
            gain=self.level * (self.scale * (strength / size).sqrt()).where(self.locked, 1),
            noise=(found.noise.where(self.locked, self.subcarriers.floor) * size / strength).clamp(
                *NOISE_RANGE
            ),
            frequency=wrap(self.offset / size).where(self.locked, modem.centre),
            phase=2 * math.pi * wrap(phase),
            timing=(timing + lead).float().clamp(max=1 - 1e-7),
            clock=-slip / (1 + slip),
            multipath=flat @ inverse.T.to(flat.dtype),
        )
        settings = {
            "cyclic_prefix_length": self.run.prefix.float(),
            "constellation": self.constellation.float(),
            "advance": advance,
        }
        return channel, settings, lead

    def bins(self, values: Tensor) -> Tensor:
        """(N, M, fft_size): what sent `values` (N, M, K) put into `grid.bins`."""
        received = values * self.gains()
        return torch.zeros_like(self.grid.bins).index_copy(
            2, self.modem.carriers % self.modem.fft_size, received
        )

"""A discriminator decides the levels, and the signal that they make refines each window's channel."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.measure import levels
from reformer.codecs.fsk.modem import ECHO_REACH, ECHOES, Modem
from reformer.codecs.symbols.residual import parameter_nats, rescaled
from reformer.dsp.phase_noise import PhaseTrack
from reformer.dsp.phasors import phasor, power, unit
from reformer.dsp.prediction import gaussian_nats, stationary_nats
from reformer.dsp.pulses import MOST_CLOCK_ERROR, NUDGE, TAPS, Path
from reformer.dsp.statistics import regress

TIMINGS = 8  # tried in each symbol
ROUNDS, OFFSET_ROUNDS = 3, 3
EQUALISER_NOISE = 0.01  # of the levels' power: keeps the equaliser from lifting the pulse's nulls
MOST_TIMING_STEP = 0.15  # symbols: beyond this the linearisation fails
ECHO_POWER = 0.1  # the prior variance of a tap
FAR_CARRIER = 0.02  # added to the eye's squared error for a carrier one half step from where it is expected
OWN_PARAMETERS = 4  # real ones in every window: gain, phase, frequency and timing
TIMING_SIZE, SCALE_SIZE = 0.1, 0.03  # prior deviations: in symbols, and over the class's deviation
MOST_SCALE = 0.2


class Reception:
    """Windows as decided levels through a channel, plus a residual. `signal` and `residual` are interior."""

    tokens: Tensor  # of the symbols that reach into the window
    values: Tensor  # (N, K) their levels, and 0 beyond
    signal: Tensor
    residual: Tensor
    phases: PhaseTrack
    step: Tensor  # (N,) the phase noise that is followed

    def __init__(self, modem: Modem, x: Tensor) -> None:
        self.modem, self.x, self.length = modem, x, x.shape[1]
        edge = round(min(2 * modem.pulse.period, self.length / 8))
        self.interior = slice(edge, self.length - edge)
        self.whole = modem.pulse.inside(self.length, 1)  # the symbols that the edges leave whole
        self.seen = slice(self.whole.start - 2, self.whole.stop + 2)
        self.time = (torch.arange(self.length) / self.length - 0.5)[self.interior]
        self.channel, self.wander = levels(x, modem.centre), torch.zeros_like(self.time)
        self.scale = torch.ones(len(x))  # of each window's deviation, over the class's
        self._acquire()
        self.decide()

    def _matched(self, frequency: Tensor, timing: Tensor) -> Tensor:
        noise = torch.full((len(timing),), EQUALISER_NOISE * self.modem.pulse.period)
        return self.modem.pulse.match(frequency, Path(timing), noise)[0].real

    def _nearest(self, z: Tensor) -> Tensor:
        top = len(self.modem.constellation.codes) - 1
        return ((z / self.modem.half_step + top) / 2).round().clamp(0, top).long()

    def _acquire(self) -> None:
        """The timing and the carrier that open the eye widest."""
        modem, count, codes = self.modem, len(self.x), self.modem.constellation.codes.real
        timings = (torch.arange(TIMINGS) / TIMINGS - 0.375).repeat(count)
        frequency = modem.frequency(self.channel.undo(self.x))
        z = self._matched(frequency.repeat_interleave(TIMINGS, 0), timings).view(count, TIMINGS, 1, -1)
        whole = z[..., self.whole]
        # Data need not be balanced, so the middle of the levels' range is tried beside the band's.
        ranked = whole.sort(3).values
        outer = whole.shape[3] // 20
        offsets = torch.cat(
            [0 * ranked[..., :1], (ranked[..., outer, None] + ranked[..., -1 - outer, None]) / 2], 2
        )
        for _ in range(OFFSET_ROUNDS):
            errors = whole - offsets - codes[self._nearest(whole - offsets)]
            offsets = offsets + errors.mean(3, keepdim=True)
        costs = (errors / modem.half_step).square().clamp(max=1).mean(3)
        best = (costs + FAR_CARRIER * (offsets[..., 0] / modem.half_step).abs()).flatten(1).argmin(1)
        rows, timing = torch.arange(count), best // 2
        offset = offsets.flatten(1)[rows, best]
        self.z = z[rows, timing, 0] - offset[:, None]
        self.channel = self.channel.plus(timing=timings[timing], frequency=offset * modem.deviation)

    def track(self, rounds: int = ROUNDS) -> "Reception":
        for _ in range(rounds):
            self._improve_timing()
            self._improve_gain()
            self.estimate()
            self.decide()
        return self

    def estimate(self) -> None:
        """New symbols `z`: the old decisions, plus what the discriminator shows that they leave."""
        modem = self.modem
        modelled = modem.modulate(self.values, self.channel, self.length)
        left = modem.frequency(self.channel.undo(self.x)) - modem.frequency(modelled)
        self.z = self.values + self._matched(left, self.channel.timing)

    def decide(self) -> None:
        self.tokens = self._nearest(self.z[:, self.seen] / self.scale[:, None])
        self.values = torch.zeros_like(self.z)
        self.values[:, self.seen] = self.modem.constellation.codes.real[self.tokens] * self.scale[:, None]
        self.follow()

    def follow(self) -> None:
        """The carrier under the decided signal. A wrong decision is a jump of phase, which it must follow."""
        period = self.modem.pulse.period
        self.signal = self.modem.modulate(self.values, self.channel, self.length)[:, self.interior]
        phase, frequency = PhaseTrack.measure(
            self._received(), self.signal, self.channel.noise, period
        ).line()
        phase = phase - 2 * math.pi * frequency * self.interior.start
        self.channel = self.channel.plus(phase=phase, frequency=frequency)
        y = self._received()
        self.phases = PhaseTrack.measure(y, self.signal, self.channel.noise, period).with_own_noise()
        self.step = self.phases.steps().clamp(min=self.modem.phase_noise)
        self.wander = self.phases.smoothed(self.step)
        self.residual = y * phasor(self.wander / (-2 * math.pi)) - self.signal

    def _received(self) -> Tensor:
        return self.channel.undo(self.x)[:, self.interior]

    def eye_error(self) -> Tensor:
        """(N,): the rms distance of symbols from their levels, in half steps. Noise gives over 0.5."""
        return (self.z - self.values)[:, self.whole].square().mean(1).sqrt() / self.modem.half_step

    def radians(self, modem: Modem | None = None, delay: float = 0) -> Tensor:
        """The interior phase of the decided levels under this modem or another, `delay` symbols later."""
        path = Path(self.channel.timing + delay, None, self.channel.clock)
        return 2 * math.pi * (modem or self.modem).cycles(self.values, path, self.length)[:, self.interior]

    def slope(self) -> Tensor:
        """How the phase changes with timing."""
        return ((self.radians(delay=NUDGE) - self.radians(delay=-NUDGE)) / (2 * NUDGE)).float()

    def whitened(self, columns: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Changes of phase (N, C, L) and the unexplained phase (N, L), weighed for least squares."""
        unexplained = self.wander + (self.residual * self.signal.conj()).imag.clamp(-1, 1)
        phases = torch.stack([(c - c.mean(1, keepdim=True)).float() for c in (*columns, unexplained)], 1)
        phases = phases - self.time * (phases @ self.time / self.time.square().sum())[..., None]
        phases = self.phases.whitened(phases, self.step)
        return phases[:, :-1], phases[:, -1]

    def phase_variance(self) -> Tensor:
        """(N,): of white noise in each sample's phase, that would disturb the symbols as much as the real."""
        return self.phases.noise[:, 0] * len(self.time) / self.phases.coefficients.shape[1]

    def rescale(self, scale: Tensor) -> None:
        self.values, self.scale = self.values * (scale / self.scale)[:, None], scale

    def _improve_timing(self) -> None:
        modem, slope, channel = self.modem, self.slope(), self.channel
        columns, residual = self.whitened([slope, self.time * slope * modem.clock_error, self.radians()])
        ridge = self.phase_variance()[:, None] / torch.tensor([TIMING_SIZE, TIMING_SIZE, SCALE_SIZE]).square()
        found = regress(columns, residual, ridge, F.pad(1 - self.scale[:, None], (2, 0)))
        delay, slip, wider = found.clamp(-MOST_TIMING_STEP, MOST_TIMING_STEP).T
        self.rescale((self.scale * (1 + wider)).clamp(1 - MOST_SCALE, 1 + MOST_SCALE))
        symbols = self.length / modem.pulse.period
        clock = (channel.clock - slip / symbols).clamp(-MOST_CLOCK_ERROR, MOST_CLOCK_ERROR)
        self.channel = replace(
            channel.plus(timing=delay - (channel.clock - clock) * symbols / 2), clock=clock
        )
        self.follow()

    def explained(self, echoes: bool) -> tuple[Tensor, Tensor]:
        """The taps (N, C) that explain the residual, and the power that is left. The direct path is first."""
        columns = self.signal[:, None]
        if echoes:
            copies = self.modem.delayed(self.values, self.channel, self.length, ECHO_REACH)[
                ..., self.interior
            ]
            columns = torch.cat([columns, copies - copies[:, ECHO_REACH, None]], 1)  # these leave the gain be
        found = regress(columns, self.residual, (self.channel.noise[:, None] + 1e-4) / ECHO_POWER)
        return found, power(self.residual - (found[:, None] @ columns)[:, 0]).mean(1)

    def _improve_gain(self) -> None:
        found, left = self.explained(self.modem.echoes)
        gain, channel = 1 + found[:, 0], self.channel
        if self.modem.echoes:
            taps = found[:, 1:] / gain.abs().clamp(min=0.5)[:, None]
            taps[:, ECHO_REACH] -= taps.sum(1)
            channel = channel.plus(multipath=F.pad(taps, (ECHOES.start, TAPS - ECHOES.stop)))
        followed = self.phases.gains(self.step).sum(1) / 2 + found.shape[1]  # complex values that were fitted
        self.channel = rescaled(
            channel, gain.abs(), left / (1 - followed / len(self.time)).clamp(min=0.5), self.x
        )

    def nats(self) -> Tensor:
        """(N,): a sample's share of the residual, the symbols and the channel."""
        modem, channel, samples = self.modem, self.channel, len(self.time)
        own = parameter_nats(OWN_PARAMETERS + modem.clock_error, samples, channel.noise)
        own += parameter_nats(1, samples, channel.noise, SCALE_SIZE**2)
        if modem.echoes:  # so narrow a signal shows only about half of the taps
            direct = modem.delayed(self.values, channel, self.length, 0)[:, 0, self.interior]
            each = power(self.signal - direct).mean(1) / ECHO_REACH
            own += parameter_nats(2 * ECHO_REACH, samples, channel.noise, each) + ECHO_REACH
        symbols = -modem.constellation.weights.log()[self.tokens].mean(1) / modem.pulse.period
        added = gaussian_nats(self.residual) + self.phases.nats(self.step) / samples
        # What fading and a transmitter's own noise leave is plainer once the modulation is taken off.
        bare = (self._received() - self.signal) * unit(self.signal).conj() + 1
        return torch.minimum(added, stationary_nats(bare)) + 2 * channel.gain.log() + symbols + own / samples

"""Decision-directed least squares: symbol decisions and each window's channel refine each other."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.linear.acquisition import acquire, lock, matched
from reformer.codecs.linear.modem import SHORT_ECHOES, Modem
from reformer.codecs.linear.short_windows import Solver
from reformer.codecs.symbols.residual import parameter_nats, rescaled
from reformer.dsp.phase_noise import PhaseTrack
from reformer.dsp.phasors import phasor, power
from reformer.dsp.prediction import gaussian_nats
from reformer.dsp.pulses import MOST_CLOCK_ERROR, NUDGE, TAPS
from reformer.dsp.statistics import regress

# Many taps, or a dense constellation under a wandering carrier, take more rounds to settle.
FEW_ROUNDS, MANY_ROUNDS, DENSE = 3, 9, 16
BLOCK_SYMBOLS = 4  # over which the phase is averaged before it is followed
MOST_TIMING_STEP = 0.2  # symbols: beyond this the linearisation fails
MOST_COMPRESSION = 1.0  # the amplifier then saturates at the signal's mean power
# Prior variances of what least squares adds, which settle what the data cannot tell apart, such as gain and
# imbalance for real symbols. Imbalance and DC are known to be small.
USUAL, SMALL, BENT = 0.1, 0.003, 1.0
OWN_PARAMETERS = 4  # real ones in every window: gain, phase, frequency and timing


class Reception:
    """Windows as decided symbols through a channel, plus a residual. `signal` and `residual` are interior."""

    values: Tensor  # (N, K) as they go into the pulse
    tokens: Tensor  # of the symbols inside the window
    signal: Tensor
    residual: Tensor

    def __init__(self, modem: Modem, x: Tensor, seed: int) -> None:
        self.modem, self.x, self.seed, self.length = modem, x, seed, x.shape[1]
        self.z, channel = lock(modem, *acquire(modem, x), self.length)
        self.channel = channel.plus(compression=torch.tensor(modem.compression))
        self.variance = channel.noise / modem.pulse.period
        self.wander = torch.zeros(x.shape)  # radians that the carrier's phase has strayed
        self.interior, self.inside = modem.interior(self.length), modem.pulse.inside(self.length, 0)
        self.time = (torch.arange(self.length) / self.length - 0.5)[self.interior]
        self.decide()

    def track(self, rounds: int | None = None) -> "Reception":
        modem = self.modem
        slow = modem.multipath_terms == TAPS or (modem.phase_noise and len(modem.constellation.codes) > DENSE)
        for _ in range(rounds or (MANY_ROUNDS if slow else FEW_ROUNDS)):
            self._follow_phase()
            self._improve()
            self.estimate()
            self.decide()
        return self

    def received(self) -> Tensor:
        y = self.channel.undo(self.x)
        return y * phasor(self.wander / (-2 * math.pi)) if self.modem.phase_noise else y

    def modelled(self, channel: Channel | None = None, modem: Modem | None = None) -> Tensor:
        """(N, L): the decided symbols through this channel and modem, or others."""
        channel = self.channel if channel is None else channel
        return channel.amplified((modem or self.modem).modulate(self.values, channel.path, self.length))

    def estimate(self) -> None:
        """New symbols `z`. What the matched filter cannot undo is taken off by the old decisions."""
        modem, channel, y = self.modem, self.channel, self.received()
        if modem.offset or modem.clock_error or modem.compression:
            z, self.variance = matched(modem, y - self.modelled(), channel)
            z = z + self.values
        else:
            z, self.variance = matched(modem, y, channel)
        image = channel.tx_image[:, None]
        self.z = (z - image * z.conj()) / (1 - power(image)) * modem.rotations(z.shape[1]).conj()

    def decide(self) -> None:
        """Draw symbols from their posterior. What they leave is then distributed as the noise."""
        self.seed += 1 << 12
        modem, y = self.modem, self.received()
        self.tokens = modem.constellation.decide(self.z[:, self.inside], self.variance, True, self.seed)
        sent = modem.sent(F.pad(self.tokens, (self.inside.start, 0)), self.channel)
        self.values = torch.zeros_like(self.z)
        self.values[:, self.inside] = sent[:, self.inside]
        if modem.is_exact(self.length):  # symbols beyond the edges reach far into so short a window
            solver = Solver(modem.pulse, self.channel, self.length)
            self.values += solver.outside(y - self.modelled(), self.inside)
        self.signal = self.modelled()[:, self.interior]
        self.residual = y[:, self.interior] - self.signal

    @property
    def noise_in_band(self) -> Tensor:
        """(N,): the power of white noise that would disturb the symbols as much as they are."""
        return self.channel.noise + self.modem.constellation.excess_variance * self.modem.pulse.period

    def phase_track(self) -> PhaseTrack:
        y = self.channel.undo(self.x)[:, self.interior]
        return PhaseTrack.measure(y, self.signal, self.noise_in_band, BLOCK_SYMBOLS * self.modem.pulse.period)

    def change(self, **steps: Tensor) -> Tensor:
        """What these steps of the channel add to the signal."""
        return self.modelled(self.channel.plus(**steps))[:, self.interior] - self.signal

    def slope(self) -> Tensor:
        """How the signal changes with timing."""
        return (self.change(timing=torch.tensor(NUDGE)) - self.change(timing=torch.tensor(-NUDGE))) / (
            2 * NUDGE
        )

    def image(self, transmitter: bool) -> Tensor:
        if transmitter:
            return self.modem.modulate(self.values.conj(), self.channel.path, self.length)[:, self.interior]
        return (self.signal * self.carrier().square()).conj()

    def carrier(self) -> Tensor:
        return self.channel.carrier(self.length)[:, self.interior]

    def compressed(self) -> Tensor:
        """How the signal changes with compression."""
        return self.signal * power(self.signal).square() / -4

    def echoes(self, terms: int) -> Tensor:
        """(N, terms, L): what a unit of each term of the multipath adds."""
        pulse, timing = self.modem.pulse, self.channel.timing
        if terms == SHORT_ECHOES:
            return torch.stack([self.change(multipath=taps) for taps in pulse.derivative_taps()], 1)
        rails = [(self.values, timing)]
        if self.modem.offset:
            rails = [(self.values.real, timing), (1j * self.values.imag, timing + 0.5)]
        return torch.stack([pulse.through_each_tap(*rail, self.length) for rail in rails]).sum(0)[
            ..., self.interior
        ]

    def solve(self, columns: Tensor, priors: Tensor, pull: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The amounts (N, C) of `columns` (N, C, L) that explain the residual, and the power that is left."""
        noise = self.channel.noise[:, None] + 1e-6 * columns.shape[2]
        found = regress(columns, self.residual, noise / priors, pull)
        return found, power(self.residual - (found[:, None] @ columns)[:, 0]).mean(1)

    def _follow_phase(self) -> None:
        if self.modem.phase_noise:
            wander = self.phase_track().smoothed(torch.full((len(self.x),), self.modem.phase_noise))
            self.wander = F.pad(wander, (self.interior.start, self.length - self.interior.stop), "replicate")
            self.residual = self.received()[:, self.interior] - self.signal

    def _improve(self) -> None:
        """One Gauss-Newton step of the channel."""
        modem, channel, terms = self.modem, self.channel, self.modem.multipath_terms
        name, slope = "tx_image" if modem.tx_imbalance else "rx_image", self.slope()
        columns = {
            "image": (self.image(modem.tx_imbalance), SMALL),
            "dc": (self.carrier().conj(), SMALL),
            "frequency": (self.time * self.signal, USUAL),
        }
        if terms < TAPS:
            columns |= {"gain": (self.signal, USUAL), "timing": (slope, USUAL)}
        if modem.clock_error:
            columns["clock"] = (self.time * slope, USUAL)
        if modem.compression:
            columns["compression"] = (self.compressed(), USUAL)
        basis, priors = torch.stack([c for c, _ in columns.values()], 1), [p for _, p in columns.values()]
        if terms:  # the slope's imaginary part is the tilt
            echoes = self.echoes(terms)[:, terms == SHORT_ECHOES :]
            basis = torch.cat([basis, echoes], 1)
            priors += [BENT if terms == SHORT_ECHOES else USUAL] * echoes.shape[1]
        pull = torch.zeros(basis.shape[:2], dtype=torch.complex64)
        pull[:, 0], pull[:, 1] = modem.rx_image - vars(channel)[name], -channel.dc
        amounts, left = self.solve(basis, torch.tensor(priors), pull)
        found, echo_amounts = dict(zip(columns, amounts.T, strict=False)), amounts[:, len(columns) :]

        image, turn = vars(channel)[name] + found["image"], found["frequency"].imag * modem.locks
        channel = replace(channel, **{name: image / (2 * image.abs()).clamp(min=1)})
        channel = channel.plus(frequency=turn / (2 * math.pi * self.length), phase=-turn / 2, dc=found["dc"])
        gain = 1 + found.get("gain", torch.zeros(len(channel), dtype=torch.complex64))
        if terms < TAPS:
            timing = found["timing"].real.clamp(-MOST_TIMING_STEP, MOST_TIMING_STEP)
            channel = channel.plus(phase=gain.angle() * modem.locks, timing=timing)
        if terms == SHORT_ECHOES:
            echo_amounts = torch.cat([2 * math.pi * found["timing"].imag[:, None], echo_amounts], 1)
            echo_amounts = echo_amounts @ modem.pulse.derivative_taps()
        if terms:
            channel = channel.plus(multipath=echo_amounts)
        if modem.clock_error:
            slip = found["clock"].real.clamp(-MOST_TIMING_STEP, MOST_TIMING_STEP)
            clock = (channel.clock - slip * modem.pulse.period / self.length).clamp(
                -MOST_CLOCK_ERROR, MOST_CLOCK_ERROR
            )
            slip = (channel.clock - clock) * self.length / modem.pulse.period
            channel = replace(channel.plus(timing=-slip / 2), clock=clock)
        if modem.compression:
            compression = (channel.compression + found["compression"].real).clamp(0, MOST_COMPRESSION)
            channel = replace(channel, compression=compression)
        samples = basis.shape[2]
        self.channel = rescaled(
            channel, gain.abs(), left * samples / max(samples - basis.shape[1], 1), self.x
        )

    def nats(self) -> Tensor:
        """(N,): a sample's share of the residual, the symbols and the channel.

        Symbols that are drawn from their posterior q cost log(q / prior), which bounds the likelihood.
        """
        modem, channel, samples = self.modem, self.channel, self.residual.shape[1]
        costs = modem.constellation.nats(self.z[:, self.inside], self.variance, self.tokens)
        noise = channel.noise
        own = parameter_nats(OWN_PARAMETERS, samples, noise)
        own += parameter_nats(modem.clock_error + bool(modem.compression), samples, noise, SMALL)
        if modem.multipath_terms:
            each = power(channel.multipath).sum(1) / modem.multipath_terms
            own += parameter_nats(2 * modem.multipath_terms, samples, noise, each) + modem.multipath_terms
        if modem.phase_noise:
            own += self.phase_track().nats(torch.full((len(channel),), modem.phase_noise))
        per_sample = (
            gaussian_nats(self.residual) + 2 * channel.gain.log() + costs.mean(1) / modem.pulse.period
        )
        return per_sample + own / self.length

"""From windows to symbols that are lined up with a constellation, with no decisions yet."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.measure import levels
from reformer.channel.state import Channel
from reformer.codecs.linear.align import align
from reformer.codecs.linear.modem import Modem
from reformer.codecs.linear.short_windows import Solver, blind_step
from reformer.dsp import carrier
from reformer.dsp.equalisers import constant_modulus
from reformer.dsp.phasors import phasor, power, tone
from reformer.dsp.pulses import MARGIN, centred

BLIND_ROUNDS = 3


def matched(modem: Modem, y: Tensor, channel: Channel) -> tuple[Tensor, Tensor]:
    """Estimates (N, K) of the values that went into the pulse, and their variance (N,)."""
    if modem.is_exact(y.shape[1]):
        return Solver(modem.pulse, channel, y.shape[1]).unbiased(y, modem.trusted(y.shape[1]))
    z, variance = modem.pulse.match(y, channel.path, channel.noise)
    if modem.offset:
        late = modem.pulse.match(y, channel.plus(timing=torch.tensor(0.5)).path, channel.noise)[0]
        z = torch.complex(z.real, late.imag)
    return z, variance


def acquire(modem: Modem, x: Tensor) -> tuple[Tensor, Channel]:
    """Symbols (N, K) whose carrier is only roughly removed, and the channel so far."""
    pulse, length = modem.pulse, x.shape[1]
    channel = levels(x, modem.centre).plus(rx_image=modem.rx_image)
    y = channel.undo(x)
    if modem.offset:  # its timing shows only together with its carrier
        frequency, phase, timing = carrier.offset_carrier(y, pulse.period, modem.search_range)
        channel = channel.plus(frequency=frequency, phase=phase, timing=centred(timing))
    else:
        channel = replace(channel, timing=pulse.timing(y))
    for i in range(BLIND_ROUNDS if modem.is_exact(length) else 0):
        channel = blind_step(x, pulse, channel, tilts=i > 0 and modem.multipath_terms > 0, shared=False)[1]
    y = channel.undo(x)
    z = matched(modem, y, channel)[0]
    if modem.equalises:
        late = matched(modem, y, channel.plus(timing=torch.tensor(0.5)))[0]
        z = constant_modulus(z, late, modem.trusted(length))
    return z, channel


def derotated(
    z: Tensor, channel: Channel, period: float, order: int, first: int, offset: Tensor, phase: Tensor
) -> tuple[Tensor, Channel]:
    """Take out a carrier of `offset` cycles a symbol that has `phase` at symbol `first`."""
    at_zero = phase - 2 * math.pi * offset * (first - MARGIN + channel.timing)
    sector = 2 * math.pi / order
    at_zero -= sector * (at_zero / sector).round()
    fine = tone(at_zero / (2 * math.pi) + offset * (channel.timing - MARGIN), offset, z.shape[1])
    return z * fine.conj(), channel.plus(frequency=offset / period, phase=at_zero)


def lock(modem: Modem, z: Tensor, channel: Channel, length: int) -> tuple[Tensor, Channel]:
    """The symbols of `acquire`, lined up with the constellation."""
    constellation, inside = modem.constellation, modem.trusted(length)
    period, order = modem.pulse.period, constellation.order
    z = z * modem.rotations(z.shape[1]).conj()
    if not modem.locks or modem.offset:
        return z, channel
    variance, search = float(channel.noise.median()) / period, modem.search_range * period
    if modem.is_short(length) and len(constellation.codes) > order:
        size = power(z[:, inside]).mean(1).div(1 + variance).sqrt().clamp(min=0.1)
        gain, offset, phase, _ = align(z[:, inside] / size[:, None], constellation, variance, search)
        gain = gain * size
        channel = replace(channel, gain=channel.gain * gain, noise=channel.noise / gain.square())
        return derotated(z / gain[:, None], channel, period, order, inside.start, offset, phase)
    weights = constellation.carrier_weights(z[:, inside], variance)
    spectra, offsets = carrier.lines(z[:, inside], weights, order, search)
    z, channel = derotated(
        z, channel, period, order, inside.start, *carrier.strongest(spectra, offsets, order)
    )
    wander = carrier.wander(z[:, inside], weights, order)
    if wander is not None:
        z = z * phasor(F.pad(wander, (inside.start, z.shape[1] - inside.stop), "replicate") / (-2 * math.pi))
    return z, channel

"""SNR as it is delivered: the transmission's power while it is on, over the noise, after the receiver.

Signals (N, L) are on their carriers, in units in which a transmission has a power of about 1 while it is on.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.activity import Activity, power_while_on
from reformer.channel.receiver import Receiver
from reformer.channel.state import Channel, White
from reformer.dsp.phasors import moment, phasor, scaled
from reformer_kernels.random import complex_normal

NOISELESS_DB = 100.0  # what is recorded of a fake that has no noise
HEADROOM = 3  # deviations of the noise between a signal's peak and the rails, so that clipping takes none
LEAST_GAPS = 0.05  # the share of a window in which the noise can be measured on its own
DITHER = 4  # times a converter's own noise: with less in all, a quiet gap rounds to a constant
TINY = 1e-30


def saturated(signal: Tensor, gain: Tensor, receiver: Receiver) -> Tensor:
    """What is left of `signal` behind a receiver that clips at this `gain` (N,), or that keeps only I."""
    if not (receiver.clips or receiver.real):
        return signal
    gain = gain[:, None].clamp(min=TINY)
    return replace(receiver, step=0.0).apply(signal * gain, None) / gain


def _powers(signal: Tensor, activity: Activity, gain: Tensor, receiver: Receiver) -> tuple[Tensor, Tensor]:
    """The power of a `saturated` signal's transmission while it is on, and that of the noise which it holds.

    A window that lies wholly in a gap has the power of the transmission around it.
    """
    total = power_while_on(signal, activity.on)
    if activity.on is not None:
        circle = phasor((torch.arange(16, device=signal.device) + 0.5) / 16).expand(len(signal), -1)
        total = total.where(activity.on.any(1), moment(saturated(circle, gain, receiver), 2))
    held = torch.zeros_like(total) if activity.noise is None else activity.noise.minimum(0.99 * total)
    return total - held, held


def at_snr(
    signal: Tensor,
    activity: Activity,
    channel: Channel,
    receiver: Receiver,
    snr_db: Tensor,
    keys: Tensor,
    background: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The front end's output at `snr_db`, and the SNR that it has.

    A `background` (N, L) stays as it is, or is turned down if it is too much; white noise makes up the rest.
    Noise that the signal holds, and the converter's step^2 / 6, count too, and cap the SNR. The total power
    stays the channel's. A receiver that clips shapes the signal as it did, and its gain is then turned down
    until the noise fits between the rails too.
    """
    arrived, signal = signal, saturated(signal, channel.gain, receiver)
    sent, held = _powers(signal, activity, channel.gain, receiver)
    wanted = torch.maximum(sent * 10 ** (-snr_db / 10), held)
    gain = channel.gain * ((sent + held + channel.noise) / (sent + wanted).clamp(min=TINY)).sqrt()
    if receiver.clips:
        peak = torch.view_as_real(signal).abs().amax((1, 2)) + channel.dc.abs()
        deviation = ((wanted - held) / (1 if receiver.real else 2)).sqrt()
        gain = gain.minimum(max(-receiver.low, receiver.high) / (peak + HEADROOM * deviation).clamp(min=TINY))
    rounding = _rounding(receiver, gain)
    least = torch.maximum(held + rounding, DITHER * rounding)
    added = (wanted.maximum(least) - held - rounding).clamp(min=0)
    if background is not None:
        gaps = _gaps(activity)
        share = (added / power_while_on(background, gaps).clamp(min=TINY)).clamp(max=1)
        alone, signal = signal, saturated(arrived + scaled(background, share.sqrt()), channel.gain, receiver)
        added = (added - power_while_on(signal - alone, gaps)).clamp(min=0)
    noise: Tensor | White = White(keys, added.sqrt())
    if receiver.real:
        noise = complex_normal(keys, signal.shape[1]).real * (2 * added).sqrt()[:, None]
    output = replace(channel, gain=gain).front_end(signal, noise)
    return output, snr_db.minimum(_decibels(sent, least))


def measure_snr(
    signal: Tensor, activity: Activity, noise: Tensor | None, gain: Tensor, receiver: Receiver
) -> Tensor:
    """(N,): the SNR of `signal` plus `noise`, behind `receiver`. It is NaN where the gain is 0."""
    alone = saturated(signal, gain, receiver)
    sent, held = _powers(alone, activity, gain, receiver)
    if noise is not None and receiver.clips:
        noise = saturated(signal + noise, gain, receiver) - alone
    added = 0 if noise is None else power_while_on(noise, _gaps(activity))
    snr_db = _decibels(sent, held + added + _rounding(receiver, gain)).clamp(max=NOISELESS_DB)
    return snr_db.where(gain > 0, math.nan)


def _gaps(activity: Activity) -> Tensor | None:
    """Where noise is measured. Clipping and gain control take it off the bursts, so in the gaps if any."""
    on = activity.on
    return None if on is None else ~on | (on.float().mean(1, keepdim=True) > 1 - LEAST_GAPS)


def _rounding(receiver: Receiver, gain: Tensor) -> Tensor:
    """The converter's noise: step^2 / 12 in each of I and Q."""
    return (receiver.step / gain.clamp(min=TINY)).square() / (12 if receiver.real else 6)


def _decibels(signal: Tensor, noise: Tensor) -> Tensor:
    return 10 * (signal.clamp(min=TINY).log10() - noise.clamp(min=TINY).log10())

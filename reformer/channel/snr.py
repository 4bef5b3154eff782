"""SNR as it is delivered: the transmission's power while it is on, over the noise, after the receiver.

Signals (N, L) are on their carriers, in units in which a transmission has a power of about 1 while it is on.
They are on any device. Channels and keys are on the CPU, and so are the powers (N,), as NumPy arrays.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reformer.channel.activity import Activity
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
    signal = Receiver(real=True).apply(signal, None) if receiver.real else signal
    return receiver.clipped(signal, gain.clamp(min=TINY)) if receiver.clips else signal


def _powers(
    signal: Tensor, activity: Activity, gain: Tensor, receiver: Receiver
) -> tuple[np.ndarray, np.ndarray]:
    """The power of a `saturated` signal's transmission while it is on, and that of the noise which it holds.

    A window that lies wholly in a gap has the power of the transmission around it.
    """
    total = _power(signal, activity.on)
    if activity.on is not None and not total.all():
        circle = phasor((torch.arange(16) + 0.5) / 16).expand(len(signal), -1)
        total = np.where(total > 0, total, moment(saturated(circle, gain, receiver), 2).numpy())
    held = 0 * total if activity.noise is None else np.minimum(activity.noise.cpu().numpy(), 0.99 * total)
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
    signal, device = saturated(signal, channel.gain, receiver), signal.device
    sent, held = _powers(signal, activity, channel.gain, receiver)
    wanted = np.maximum(sent * 10 ** (snr_db.numpy() / -10), held)
    gain = channel.gain.numpy() * np.sqrt((sent + held + channel.noise.numpy()) / (sent + wanted + TINY))
    if receiver.clips:
        peak = torch.view_as_real(signal).abs().amax((1, 2)).cpu().numpy() + abs(channel.dc.numpy())
        deviation = np.sqrt((wanted - held) / (1 if receiver.real else 2))
        gain = np.minimum(gain, max(-receiver.low, receiver.high) / (peak + HEADROOM * deviation + TINY))
    rounding = _rounding(receiver, gain)
    least = np.maximum(held + rounding, DITHER * rounding)
    added = np.maximum(np.maximum(wanted, least) - held - rounding, 0)
    if background is not None:
        kept = np.minimum(added, heard := _power(background, None))
        size = _tensor(np.sqrt(kept / (heard + TINY))).to(device)
        signal, added = signal + scaled(background, size), added - kept
    keys, sizes = keys.to(device), _tensor(np.stack([gain, np.sqrt(added)])).to(device)
    noise: Tensor | White = White(keys, sizes[1])
    if receiver.real:
        noise = complex_normal(keys, signal.shape[1]).real * (2**0.5 * sizes[1, :, None])
    front = replace(channel, gain=sizes[0], rx_image=channel.rx_image.to(device), dc=channel.dc.to(device))
    output = front.front_end(signal, noise)
    return output, _tensor(np.minimum(snr_db.numpy(), _decibels(sent, least)))


def measure_snr(
    signal: Tensor, activity: Activity, noise: Tensor | None, gain: Tensor, receiver: Receiver
) -> Tensor:
    """(N,): the SNR of `signal` plus `noise`, behind `receiver`. It is NaN where the gain is 0."""
    alone = saturated(signal, gain, receiver)
    sent, held = _powers(alone, activity, gain, receiver)
    if noise is not None and receiver.clips:
        noise = saturated(signal + noise, gain, receiver) - alone
    added = 0 if noise is None else _power(noise, _gaps(activity))
    snr_db = _decibels(sent, held + added + _rounding(receiver, gain.numpy()))
    return _tensor(np.where(gain.numpy() > 0, np.minimum(snr_db, NOISELESS_DB), np.nan))


def _gaps(activity: Activity) -> Tensor | None:
    """Where noise is measured. Clipping and gain control take it off the bursts, so in the gaps if any."""
    on = activity.on
    return (
        None if on is None else on.logical_not() | (on.sum(1, keepdim=True) > (1 - LEAST_GAPS) * on.shape[1])
    )


def _rounding(receiver: Receiver, gain: np.ndarray) -> np.ndarray:
    """The converter's noise: step^2 / 12 in each of I and Q."""
    return (receiver.step / (gain.astype(float) + TINY)) ** 2 / (12 if receiver.real else 6)


def _decibels(signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return 10 * np.log10((signal + TINY) / (noise + TINY))


def _power(x: Tensor, on: Tensor | None) -> np.ndarray:
    return moment(x, 2, on).cpu().numpy().astype(float)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.minimum(values, 1 / TINY).astype(np.float32))

"""How briefly windows can be described as Gaussian noise with a spectrum, by linear prediction."""

import math

import torch
from torch import Tensor

from reformer.dsp.phasors import SILENT, derotate, discriminator
from reformer.dsp.spectrum import strongest_tone

MOST_ORDER = 24  # poles: enough for a receiver's filter with a signal in it


def gaussian_nats(x: Tensor) -> Tensor:
    """(N,): nats a sample of real or complex windows under the best autoregressive model.

    That is log(pi e v) for a complex prediction error of variance v, and log(2 pi e v) / 2 for a real one,
    plus log(samples) / 2 for each real coefficient. Burg's recursion gives every order, with coefficients of
    each window's own and with ones that all share.
    """
    parts = 2 if x.is_complex() else 1
    count, length = x.shape
    level = _energy(x) / length + 1e-30
    forward = backward = (x / level.sqrt()[:, None]).expand(2, -1, -1)
    price = torch.tensor([[math.log(length) / length], [math.log(count * length) / (count * length)]])
    error, best = torch.ones(2, count), torch.zeros(count)
    for order in range(1, min(MOST_ORDER, length // 6) + 1):
        forward, backward = forward[..., 1:], backward[..., :-1]
        cross = (forward * backward.conj()).sum(2)
        energy = (_energy(forward) + _energy(backward)) / 2 + 1e-20
        own = cross / energy
        reflection = torch.stack([own[0], own[1].mean().expand(count)])
        error = error * (1 - own.abs().square() + (reflection - own).abs().square()).clamp(min=1e-6)
        step = reflection[..., None]
        forward, backward = forward - step * backward, backward - step.conj() * forward
        best = torch.minimum(best, (error.log() + order * price).amin(0))
    return parts / 2 * (best + level.log() + math.log(2 * math.pi * math.e / parts))


def _energy(x: Tensor) -> Tensor:
    return (torch.view_as_real(x).flatten(-2) if x.is_complex() else x).square().sum(-1)


def stationary_nats(x: Tensor) -> Tensor:
    """(N,): the least `gaussian_nats` of the samples, of what a carrier leaves, or of magnitude and phase.

    A patch of magnitude and phase in cycles covers 2 pi |x| times its area of the I/Q plane.
    """
    length, size = x.shape[1], x.abs().clamp(min=SILENT)
    parts = (part - part.mean(1, keepdim=True) for part in (size, discriminator(x)))
    polar = gaussian_nats(next(parts)) + gaussian_nats(next(parts)) + (2 * math.pi * size).log().mean(1)
    y, time = derotate(x, strongest_tone(x)[0]), torch.linspace(-(3**0.5), 3**0.5, length)
    y = y - y.mean(1, keepdim=True) - time * (y * time).mean(1, keepdim=True)  # the slope tunes it finely
    beside_carrier = gaussian_nats(y) + 2 * math.log(length) / length
    return torch.stack([gaussian_nats(x), polar, beside_carrier]).amin(0)

"""The last symbols of a prefix, which a continuation must join without a seam."""

from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.linear.modem import Modem
from reformer.dsp.phasors import power
from reformer.dsp.pulses import MARGIN

BEAM = 256
OPEN = 0.95  # the posterior deviation of a symbol that the prefix says nothing of


def settle_tail(modem: Modem, x: Tensor, tokens: Tensor, channel: Channel) -> None:
    """Beam search for the symbols whose pulses the end of `x` cuts; later ones become -1."""
    length, first = x.shape[1], modem.pulse.count(x.shape[1]) - 2 * MARGIN
    if modem.offset:  # its I and Q are cut at different places, so the decisions stand
        tokens[first + MARGIN :] = -1
        return
    tail = slice(max(0, length - round(2 * MARGIN * modem.pulse.period)), length)
    known = modem.sent(tokens[None], channel) * (torch.arange(len(tokens)) < first)
    left = (channel.undo(x) - channel.amplified(modem.modulate(known, channel.path, length)))[0, tail].to(
        torch.complex128
    )
    units = (torch.eye(len(tokens)) * modem.rotations(len(tokens)))[first : first + 2 * MARGIN]
    pulses = modem.modulate(units, channel.path, length)[:, tail].to(torch.complex128)
    noise = float(channel.noise) + 1e-6
    # Treating later symbols as Gaussian gives each symbol a mean and spread, given those before it.
    covariance = torch.linalg.inv(pulses.conj() @ pulses.T / noise + torch.eye(2 * MARGIN))
    means, factor = (covariance @ (pulses.conj() @ left) / noise)[None], torch.linalg.cholesky(covariance)
    codes = replace(modem, rotation=0).sent(torch.arange(len(modem.constellation.codes))[None], channel)[0]
    paths, costs = torch.zeros(1, 0, dtype=torch.long), torch.zeros(1)
    for i in range(2 * MARGIN):
        if factor[i, i].real > OPEN:
            break
        surprise = (codes - means[:, i, None]) / factor[i, i]
        steps = (
            costs[:, None] + power(surprise) - power(codes) - modem.constellation.weights.log()
        ).flatten()
        costs, best = steps.topk(min(BEAM, len(steps)), largest=False)
        parents = best // len(codes)
        paths = torch.cat([paths[parents], best[:, None] % len(codes)], 1)
        means = means[parents] + surprise.flatten()[best, None] * factor[:, i]
    tokens[first:] = -1
    tokens[first : first + paths.shape[1]] = paths[0]

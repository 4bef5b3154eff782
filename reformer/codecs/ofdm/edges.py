"""Codes for the symbols that a window's ends cut, chosen so that they give the samples that are there."""

import torch
from torch import Tensor

from reformer.codecs.ofdm.receiver import Reception
from reformer.codecs.ofdm.slicer import slicer
from reformer.dsp.phasors import phasor, power

ROUNDS = 16
DAMPING = 0.1  # of the mean of |H|^2: a faded subcarrier is not driven to explain much


def cut_symbols(r: Reception, drawn: Tensor) -> Tensor:
    """Indices (N, M, K), from ones that were `drawn` at random.

    Part of a symbol does not determine its codes. Each round puts the known samples in, and then pulls the
    subcarriers towards the constellation, a little more strongly each time.
    """
    modem, grid, size = r.modem, r.grid, r.modem.fft_size
    known = (grid.samples >= 0) & (grid.samples < r.x.shape[1])
    rows, symbols = (known.any(2) & ~known.all(2)).nonzero(as_tuple=True)
    if not len(rows):
        return drawn
    used, values = modem.carriers % size, modem.values(drawn, r.constellation)
    ramp = phasor(-grid.shift[rows, symbols, None] * torch.arange(size) / size)
    wanted, known = grid.bins[rows, symbols] * ramp, known[rows, symbols]
    gains = r.gains()[rows, symbols] * ramp[:, used]
    inverse = gains.conj() / (power(gains) + DAMPING * power(gains).mean(1, keepdim=True) + 1e-12)
    z, constellation = values[rows, symbols], r.constellation[rows]
    for step in range(ROUNDS):
        for index in constellation.unique().tolist():
            own = constellation == index
            z[own] += step / ROUNDS * (slicer(modem.constellations[index]).nearest(z[own]) - z[own])
        error = torch.fft.ifft(wanted.index_add(1, used, -gains * z)) * known
        z = z + inverse * torch.fft.fft(error)[:, used] * modem.is_data
    values[rows, symbols] = z
    return r.decide(values, None)

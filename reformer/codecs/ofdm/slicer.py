"""The subcarriers' constellations, and decisions on them at a cost that does not grow with their size."""

from functools import cache

import torch
from scipy.spatial import KDTree
from torch import Tensor

from reformer.codecs.symbols.grids import grid
from reformer.dsp.phasors import power

# By name, the order of rotational symmetry. Coarse ones come first, and every size is a power of two.
CONSTELLATIONS = {"bpsk": 2, "qpsk": 4, "8psk": 8, "16qam": 4, "64qam": 4, "256qam": 4, "1024qam": 4}
NEIGHBOURS = 16  # codes that share a symbol's posterior; where more would, a coarser constellation serves
CELLS, EXTENT = 192, 1.5  # the table covers I and Q up to EXTENT, in cells a fifth of the finest gap


class Slicer:
    """A constellation with a table of the codes nearest to each cell of the I/Q plane."""

    def __init__(self, name: str) -> None:
        self.constellation = grid(name, CONSTELLATIONS[name])
        self.codes, self.order = self.constellation.codes, self.constellation.order
        self.gap = float((self.codes[1:] - self.codes[0]).abs().min())
        axis = (torch.arange(CELLS) + 0.5) * (2 * EXTENT / CELLS) - EXTENT
        tree = KDTree(torch.view_as_real(self.codes).numpy())
        found = tree.query(torch.cartesian_prod(axis, axis).numpy(), min(NEIGHBOURS, len(self.codes)))[1]
        self.neighbours = torch.from_numpy(found)
        self._closest = self.codes[self.neighbours[:, 0]]
        self._real, self._imaginary = self.codes.real[self.neighbours], self.codes.imag[self.neighbours]

    @staticmethod
    def _cells(z: Tensor) -> Tensor:
        places = ((torch.view_as_real(z) + EXTENT) * (CELLS / 2 / EXTENT)).clamp(0, CELLS - 1).int()
        return (places[..., 0] * CELLS + places[..., 1]).flatten()

    def nearest(self, z: Tensor) -> Tensor:
        return self._closest.index_select(0, self._cells(z)).view(z.shape)

    def _scores(self, z: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-|z - code|^2 / variance, and the codes' I and Q, each (symbols, neighbours)."""
        cells, flat = self._cells(z), z.reshape(-1, 1)
        real, imaginary = self._real.index_select(0, cells), self._imaginary.index_select(0, cells)
        distances = (real - flat.real).square_() + (imaginary - flat.imag).square_()
        return distances.div_(-variance.expand(z.shape).reshape(-1, 1)), real, imaginary

    def posterior(self, z: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each symbol, the mean and the variance of the code that was sent, and log(pi p(z))."""
        scores, real, imaginary = self._scores(z, variance)
        top = scores.amax(1, keepdim=True)
        chances = scores.sub_(top).clamp_(min=-30).exp_()
        total = chances.sum(1, keepdim=True)
        chances /= total
        mean = torch.complex((chances * real).sum(1), (chances * imaginary).sum(1))
        doubt = ((chances * (real.square_() + imaginary.square_())).sum(1) - power(mean)).clamp(min=0)
        density = (top + (total / len(self.codes)).log()).view(z.shape) - variance.log()
        return mean.view(z.shape), doubt.view(z.shape), density

    def decide(self, z: Tensor, variance: Tensor, generator: torch.Generator | None) -> Tensor:
        """The likeliest codes' indices or, with a generator, ones drawn from the posterior."""
        scores = self._scores(z, variance)[0]
        if generator is not None:
            scores -= torch.empty_like(scores).exponential_(generator=generator).clamp(min=1e-9).log()
        return self.neighbours[self._cells(z), scores.argmax(1)].view(z.shape)


slicer = cache(Slicer)

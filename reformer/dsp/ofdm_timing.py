"""OFDM's FFT size, and each window's symbol timing and fractional carrier offset, from the cyclic prefix.

The measure is the coherence of a stretch of samples with the one `fft_size` later,
    c = |sum x[n + N] conj(x[n])| / (sum (|x[n]|^2 + |x[n + N]|^2) / 2),
which is SNR / (1 + SNR) over a prefix and about 0 elsewhere.
"""

import math
from typing import NamedTuple

import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.cyclic_prefix import LONGEST
from reformer.dsp.phasors import normalised, phase_of, power
from reformer.dsp.statistics import vertex

SMALLEST_FFT = 16
BLOCKS = 32  # of a window: where it holds a single prefix, about one block lies inside that
NEIGHBOURS = 41  # lags against which a peak is measured
LEAST_DEVIATIONS = 5  # of those lags, by which a peak must stand out
IDLE = 0.003  # of a window's power, added to each stretch's so that a DC offset in a gap is not coherent
TRAINING = 0.7  # the coherence over a whole symbol, which data never reaches and a training sequence does
PRESENT = 0.75  # the coherence that a prefix is tested for, which leaves room for noise and echoes


class Run(NamedTuple):
    """The best unbroken run of data symbols in each window. All are (N,)."""

    prefix: Tensor  # samples
    start: Tensor  # of the first symbol's prefix, which may lie before the window
    symbols: Tensor  # how many
    offset: Tensor  # of the carrier in subcarrier spacings, up to a whole number
    coherence: Tensor
    evidence: Tensor  # nats that the prefixes save

    def rows(self, rows: Tensor) -> "Run":
        return Run(*(values[rows] for values in self))

    def best(self) -> "Run":
        """From a row for each of several prefixes, each window's run with the most evidence."""
        return Run(*(values.gather(0, self.evidence.argmax(0)[None])[0] for values in self))


def fft_sizes(x: Tensor) -> list[int]:
    """The lags at which windows (N, L) repeat most clearly: as a whole, and in single blocks."""
    x, length = normalised(x), x.shape[1]
    block, last = max(16, length // BLOCKS), min(length - length // 8, LONGEST + 1)
    if last < 2 * SMALLEST_FFT:
        return []
    spectra = torch.fft.fft(x, 2 * length)
    whole = power(torch.fft.ifft(power(spectra))[:, :last]) / (length - torch.arange(last))
    starts = torch.arange(0, length - block + 1, block)
    alone = x[:, None] * (torch.arange(length) // block == torch.arange(len(starts))[:, None])
    sums = torch.fft.ifft(torch.fft.fft(x)[:, None] * torch.fft.fft(alone).conj())[..., :last]
    energy = F.avg_pool1d(power(x)[:, None], block, 1)[:, 0].add(IDLE) * block
    later = F.pad(energy, (0, last), value=math.inf)[:, starts[:, None] + torch.arange(last)]
    blocks = (power(sums) / (energy[:, starts, None] * later)).pow(3).sum(1)

    found: list[int] = []
    for heights in (blocks.mean(0).pow(1 / 3), whole.mean(0).sqrt()):
        excess = heights - _running_median(heights)
        deviations = excess / (
            1.5 * _running_median(excess.abs(), 3 * NEIGHBOURS) + 1e-3 * heights.mean() + 1e-9
        )
        peaks = heights == F.max_pool1d(heights[None], 9, 1, 4)[0]
        peaks &= (torch.arange(last) >= SMALLEST_FFT) & (deviations > LEAST_DEVIATIONS)
        found += [lag for lag in (excess * peaks).topk(2).indices.tolist() if peaks[lag] and lag not in found]
    return found


def _running_median(values: Tensor, width: int = NEIGHBOURS) -> Tensor:
    return torch.from_numpy(scipy.ndimage.median_filter(values.numpy(), width, mode="mirror"))


class Repeats:
    """Running sums of windows (N, L) against themselves `fft_size` later."""

    def __init__(self, x: Tensor, fft_size: int) -> None:
        x = F.pad(normalised(x), (0, max(0, fft_size + 1 - x.shape[1])))
        self.fft_size, self.pairs = fft_size, x.shape[1] - fft_size
        products, level = x[:, fft_size:] * x[:, :-fft_size].conj(), power(x)
        energy = (level[:, fft_size:] + level[:, :-fft_size]) / 2 + IDLE
        terms = torch.stack([products.real, products.imag, energy]).double()
        self.totals = F.pad(terms.cumsum(2), (1, 0))
        # A stretch that a window's end cuts short may be all prefix, so most of a symbol must be seen.
        starts = torch.arange(-fft_size, self.pairs + 1)
        real, imaginary, energies = self._sums(starts, fft_size)
        seen = (starts + fft_size).clamp(max=self.pairs) - starts.clamp(min=0)
        self.training = (torch.hypot(real, imaginary) > TRAINING * energies) & (4 * seen > 3 * fft_size)

    def _sums(self, starts: Tensor, length: int) -> Tensor:
        first, last = starts.clamp(0, self.pairs), (starts + length).clamp(0, self.pairs)
        return (self.totals.index_select(2, last) - self.totals.index_select(2, first)).float()

    def _is_training(self, starts: Tensor) -> Tensor:
        return self.training.index_select(1, (starts + self.fft_size).clamp(0, self.pairs + self.fft_size))

    def run(self, prefix: int) -> Run:
        """The run of symbols with this prefix whose evidence, -sum G log(1 - c^2), is greatest.

        A stretch of G samples is a prefix of coherence r rather than nothing by the log-likelihood ratio
        G (log(1 - r^2) - 2 log(1 - r c)). At each timing, the run is where that sums highest.
        Training sequences are left out, and so is the symbol after one, which is as a rule a header.
        """
        size, period, rows = self.fft_size, self.fft_size + prefix, torch.arange(self.totals.shape[1])
        starts = torch.arange(period * math.ceil((self.pairs + prefix - 1) / period)) + 1 - prefix
        seen = ((starts + prefix).clamp(max=self.pairs) - starts.clamp(min=0)).clamp(min=0)
        sums = self._sums(starts, prefix)
        coherence = torch.hypot(sums[0], sums[1]) / (sums[2] + 1e-9)
        ratio = (seen - 1).clamp(min=0) * (math.log(1 - PRESENT**2) - 2 * torch.log1p(-PRESENT * coherence))
        barred = self._is_training(starts + prefix) | self._is_training(starts - size)
        barred |= self._is_training(starts - size - period) | (seen == 0)
        totals = F.pad(
            ratio.masked_fill(barred, -4.0 * period).view(len(rows), -1, period).cumsum(1), (0, 0, 1, 0)
        )
        lowest, firsts = totals[:, :-1].cummin(1)
        ends = (totals[:, 1:] - lowest).max(1, keepdim=True).indices
        firsts, symbols = firsts.gather(1, ends), torch.arange(totals.shape[1] - 1)[:, None]
        inside = (symbols >= firsts) & (symbols <= ends) & ~barred.view(len(rows), -1, period)

        real, imaginary, energy = (sums.view(3, *inside.shape) * inside).sum(2)
        coherence = torch.hypot(real, imaginary) / (energy + 1e-9)
        samples = ((seen.view(-1, period) * inside).sum(1) - 1).clamp(min=0)
        evidence, timing = (-samples * torch.log1p(-coherence.square().clamp(max=1 - IDLE))).max(1)
        return Run(
            torch.full_like(timing, prefix),
            firsts[rows, 0, timing] * period + timing + 1 - prefix,
            inside.sum(1)[rows, timing] * (evidence > 0),
            phase_of(torch.complex(real, imaginary)[rows, timing]),
            coherence[rows, timing],
            evidence,
        )

    def runs(self, prefixes: list[int]) -> Run:
        """As `run`, with a row (N,) for each of the `prefixes`."""
        return Run(*map(torch.stack, zip(*map(self.run, prefixes), strict=True)))


def lag_error(x: Tensor, fft_size: int, run: Run) -> Tensor:
    """(N,): how much later than `fft_size` samples the prefixes repeat, by a parabola through three lags."""
    period, since = (
        fft_size + run.prefix[:, None],
        torch.arange(x.shape[1] - fft_size - 1) - run.start[:, None],
    )
    inside = (since >= 0) & (since < run.symbols[:, None] * period) & (since % period < run.prefix[:, None])
    prefixes = x[:, : since.shape[1]].conj() * inside
    lags = range(fft_size - 1, fft_size + 2)
    return vertex(*((prefixes * x[:, lag : lag + since.shape[1]]).sum(1).abs() for lag in lags))

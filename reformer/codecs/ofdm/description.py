"""How briefly a reception describes its windows, in nats a sample."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.ofdm.receiver import Reception
from reformer.dsp.phasors import derotate, power
from reformer.dsp.prediction import gaussian_nats

LOG_PI_E = math.log(math.pi * math.e)
GAP_SAMPLES, GAP_LEVEL = 17, 0.03  # so many samples this far below the window's power are a gap
PREFIX_PARTS = 4  # of a prefix, each with its own error, since echoes and filters spoil its ends
EMPTY_BANDS = 8  # of the empty subcarriers, each with its own level


def nats(r: Reception) -> Tensor:
    """(N,): the run's symbols as subcarriers and repeats, and every other sample as Gaussian noise."""
    modem, kept, size, length = r.modem, r.lock.kept, r.modem.fft_size, r.x.shape[1]
    plain = gaussian_nats(r.x)
    total = _subcarriers(r)

    rows, inputs = torch.arange(len(kept))[:, None, None].expand(r.grid.samples.shape), r.grid.samples
    body = torch.zeros(r.x.shape, dtype=torch.bool)
    body[rows[kept], inputs[kept]] = True
    since, period = torch.arange(length) - r.grid.first[:, None], size + r.run.prefix[:, None]
    repeated = kept.gather(1, since // period) & ~body
    # A sample outside the FFT's input repeats one inside it, `size` later or earlier.
    y, into = derotate(r.x, r.offset / size), since % period
    source = y.roll(-size, 1).where(into < size, y.roll(size, 1))
    errors = power(y - r.run.coherence[:, None] * source)
    for part in range(PREFIX_PARTS):
        own = repeated & (into % size * PREFIX_PARTS // r.run.prefix[:, None] == part)
        total += _noise_nats((errors * own).sum(1), own.sum(1)).minimum(plain * own.sum(1))

    level = F.avg_pool1d(power(r.x)[:, None], GAP_SAMPLES, 1, GAP_SAMPLES // 2, count_include_pad=False)[:, 0]
    rest = ~(body | repeated)
    gaps = rest & (level < GAP_LEVEL)
    total += _noise_nats((power(r.x) * gaps).sum(1), gaps.sum(1)) + plain * (rest & ~gaps).sum(1)
    choices = len(modem.cyclic_prefix_lengths) * len(modem.constellations) * period[:, 0] * size
    return ((total + choices.log()) / length).where(r.locked, plain) + 2 * r.level.log()


def _subcarriers(r: Reception) -> Tensor:
    """(N,): the nats of the kept symbols' bins: data, pilots and empty ones."""
    modem, kept = r.modem, r.lock.kept[..., None]
    symbols, pilots = kept.sum((1, 2)), len(modem.pilots.places)
    data = (power(r.subcarriers.y) + math.log(math.pi) + 2 * r.scale.log()[:, None, None]) * (
        kept & modem.is_data
    )
    total = data.sum((1, 2)) - (r.lock.shaping + r.lock.saving) * (symbols > 0)
    sent = r.bins(modem.values(r.decide(r.symbols(), None), r.constellation))
    left, used = (power(r.grid.bins - sent) * kept).sum(1), modem.carriers % modem.fft_size
    signs = {"never": 0, "together": 1, "apart": pilots}[modem.pilots.flips]
    total += _noise_nats(left[:, used[~modem.is_data]].sum(1), symbols * pilots) + symbols * signs * math.log(
        2
    )
    empty = torch.ones(modem.fft_size, dtype=torch.bool).index_fill(0, used, False).nonzero()[:, 0]
    for band in empty.tensor_split(min(EMPTY_BANDS, len(empty) // 4 + 1)):
        total += _noise_nats(left[:, band].sum(1), symbols * len(band))
    return total


def _noise_nats(energy: Tensor, count: Tensor) -> Tensor:
    """For `count` complex values of this energy: count log(pi e variance), and the variance's own price."""
    return count * (LOG_PI_E + (energy / count.clamp(min=1) + 1e-12).log()) + count.clamp(min=1).log() / 2

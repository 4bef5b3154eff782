"""Spectra, and what is read from them: the noise floor and the occupied band."""

import math

import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import derotate, moment, normalised, phase_of, phasor, power, wrap
from reformer.dsp.resample import mirror_images
from reformer.dsp.statistics import vertex

CLEANEST = 1e-5  # the least noise, over the signal's power, that any model is trusted to show
FLOOR_BANDS = 32  # a guard band must be at least one of these wide to show the floor
FLOOR_DEVIATIONS = 2.5  # of a band's estimate: one that is higher than the floor by more holds signal
FLOOR_ROUNDS = 6
HANN_BINS = 2  # neighbouring bins of a Hann-tapered spectrum that count as one independent value
FRAME = 32  # samples: short enough that most frames miss the clicks between OFDM symbols
MOST_NOISE = 100  # over the signal; a weaker signal cannot be told from none
FINE_BANDS = 128
AGREEMENT = 1.8  # deviations either way, within which a wider mean must meet the narrower ones
STEEP = 20  # in power, between a band's two neighbours
TONE_PADDING = 4
OCCUPIED = 0.97
EDGE_LEVEL = 0.1  # of the spectrum's typical height: fading and data ripple lie above it


def spectrum(x: Tensor, smoothing: int = 1) -> Tensor:
    """Power at each frequency in FFT order, scaled so that its mean is the signal's power."""
    taper = torch.hann_window(x.shape[-1])
    density = power(torch.fft.fft(x * (taper / taper.norm()).to(x.device)))
    if smoothing == 1:
        return density
    wrapped = F.pad(density[:, None], (smoothing // 2, smoothing // 2), "circular")
    return F.avg_pool1d(wrapped, smoothing | 1, 1)[:, 0]


def mean_bands(x: Tensor, count: int) -> Tensor:
    """(count,): the windows' mean spectrum in equal bands."""
    return F.adaptive_avg_pool1d(spectrum(x).mean(0, keepdim=True), count)[0]


def smooth_bands(x: Tensor) -> Tensor:
    """The windows' mean spectrum in up to FINE_BANDS bands, smoothed wherever that hides only its scatter.

    A filter's edge or a spur stays sharp, and the ripple that a few windows have by chance does not.
    """
    count = min(FINE_BANDS, 1 << ((x.shape[1] // 2).bit_length() - 1))
    bands = mean_bands(x, count) + 1e-30
    powers = power(x).mean(1).double()
    windows = float(powers.sum() ** 2 / powers.square().sum().clamp(min=1e-300))  # strong ones count for more
    result, agreed, width = bands, torch.ones(count, dtype=torch.bool), 1
    low, high = torch.full((count,), -math.inf), torch.full((count,), math.inf)
    while width <= count // 4:  # widen for as long as the confidence intervals so far intersect
        mean = F.avg_pool1d(F.pad(bands[None], (width // 2, width // 2), "circular"), width, 1)[0]
        doubt = AGREEMENT / math.sqrt(max(windows, 1) * max(1, width * x.shape[1] / count / HANN_BINS))
        low, high = torch.maximum(low, mean.log() - doubt), torch.minimum(high, mean.log() + doubt)
        agreed &= low <= high
        result, width = mean.where(agreed, result), 2 * width + 1
    return result


def sharpened(bands: Tensor) -> Tensor:
    """A measured spectrum without the power that its taper has carried down each steep edge."""
    left, right = bands.roll(1), bands.roll(-1)
    lower, higher = torch.minimum(left, right), torch.maximum(left, right)
    return bands.where(
        (higher < STEEP * lower) | (lower >= bands) | (higher <= bands), (bands * lower).sqrt()
    )


def strongest_tone(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's strongest tone: its frequency (N,), and its complex amplitude at sample 0."""
    size = TONE_PADDING * x.shape[1]
    sizes = power(torch.fft.fft(x, size)).sqrt()
    top = sizes.argmax(1, keepdim=True)
    frequency = wrap((top[:, 0] + vertex(*sizes.gather(1, (top + torch.arange(-1, 2)) % size).T)) / size)
    return frequency, derotate(x, frequency).mean(1)


def are_shares(shares: Tensor) -> bool:
    return shares.dtype == torch.float32 and shares.ndim == 1 and bool((shares >= 0).all() and shares.any())


def shaped(spectra: Tensor, shares: Tensor) -> Tensor:
    """The signals (N, L) of `spectra`, with their power in each of a few equal bands scaled by `shares`."""
    gains = F.interpolate(shares[None, None], spectra.shape[1], mode="linear")[0].sqrt()
    return torch.fft.ifft(spectra * gains.to(spectra.device), norm="ortho")


def filtered(x: Tensor, shares: Tensor) -> Tensor:
    """`x` with its power in each band scaled by `shares`.

    Each end is continued by its mirror image, which then fades, so that nothing wraps round.
    """
    before, after = mirror_images(x, count := min(len(shares), x.shape[1] - 1), fade=True)
    return shaped(torch.fft.fft(torch.cat([before, x, after], 1), norm="ortho"), shares)[:, count:-count]


def low_passed(x: Tensor, cutoff: float) -> Tensor:
    """`x` with a raised-cosine fall from `cutoff` to 1.5 `cutoff`, in cycles a sample."""
    if cutoff >= 0.5:
        return x
    size = scipy.fft.next_fast_len(x.shape[1] + min(math.ceil(2 / cutoff), x.shape[1]))
    fall = (2 * (torch.fft.fftfreq(size).abs() / cutoff - 1)).clamp(0, 1)
    return torch.fft.ifft(torch.fft.fft(x, size) * torch.cos(math.pi / 2 * fall).square())[:, : x.shape[1]]


def occupied_band(x: Tensor) -> float:
    """The frequency within which, either side of 0, centred windows have OCCUPIED of their signal's power."""
    x, distances = normalised(x), torch.fft.fftfreq(x.shape[1]).abs()
    density = (spectrum(x).mean(0) - noise_floor(x).mean())[distances.argsort()].cumsum(0)
    inside = int((density >= OCCUPIED * density.max()).byte().argmax())
    return max(float(distances.sort().values[inside]), 2 / x.shape[1])


def noise_floor(x: Tensor) -> Tensor:
    """(N,): the power of white noise, as the mean of the bands that cannot be told from the quietest.

    A band of B bins scatters by sqrt(HANN_BINS / B) of its mean. Starting from the lowest band, the estimate
    takes in all within FLOOR_DEVIATIONS of itself until it settles, so a narrow guard band is enough.
    """
    step = max(2, x.shape[1] // (4 * FLOOR_BANDS))
    bins = max(4, 12 // step) * step
    bands = F.avg_pool1d(F.pad(spectrum(x)[:, None], (0, bins - step), "circular"), bins, step)[:, 0]
    bands = bands.sort().values
    means = bands.cumsum(1) / torch.arange(1, 1 + bands.shape[1], device=x.device)
    # From the mean of the k + 1 quietest bands, a round leads to that of the `following`[k] + 1 quietest.
    limits = means * (1 + FLOOR_DEVIATIONS * math.sqrt(HANN_BINS / bins))
    following = torch.searchsorted(bands[:, 1:].contiguous(), limits, right=True)
    last = following[:, :1]
    for _ in range(FLOOR_ROUNDS - 1):
        last = following.gather(1, last)
    return means.gather(1, last)[:, 0]


def noise_power(x: Tensor, powers: Tensor) -> Tensor:
    """(N,): from whichever is lowest, the quietest frequencies, frames or moments. `powers` are |x|^2."""
    frames = x.unfold(1, FRAME, FRAME)
    typical = _quantile(spectrum(frames), 0.5)
    # The median of a bin's exponentially distributed power is ln 2 of its mean.
    between_clicks = _quantile(typical, 0.25) * ((1 + 1 / math.sqrt(frames.shape[1])) / math.log(2))
    pauses, total = (
        1.2 * _quantile(F.adaptive_avg_pool1d(powers, max(2, x.shape[1] // 64)), 0.1),
        moment(x, 2),
    )
    # Where the signal pauses, a quiet band may be the receiver's filter, and says nothing of the noise.
    floor = noise_floor(x).where(2 * pauses > total, pauses)
    return floor.minimum(between_clicks).minimum(pauses).minimum(total * (MOST_NOISE / (1 + MOST_NOISE)))


def noise_ratio(x: Tensor) -> Tensor:
    """(N,): noise over signal."""
    noise = noise_power(x, power(x))
    return noise / (moment(x, 2) - noise).clamp(min=1e-36)


def _quantile(values: Tensor, share: float) -> Tensor:
    """`values.quantile(share, 1)`, in two operations where that takes twenty."""
    ordered, place = values.sort(1).values, share * (values.shape[1] - 1)
    return ordered[:, math.floor(place)].lerp(ordered[:, math.ceil(place)], place % 1)


def is_clear(x: Tensor) -> Tensor:
    """Mask of the windows within 4 dB of the cleanest quarter's noise, or with under 5% of noise."""
    noise = noise_floor(normalised(x))
    return noise <= 2.5 * noise.quantile(0.25) + 0.05


def band_centre(x: Tensor, pooled: bool = False) -> Tensor:
    """The middle of each window's occupied band, or of their common one: arg sum w(f) exp(2 pi j f).

    The weights w are the spectrum above the noise, capped so that the band's edges decide.
    """
    x = normalised(x)
    density, floor = spectrum(x, max(3, x.shape[1] // 128)), noise_floor(x)[:, None]
    if pooled:
        density, floor = density.mean(0, keepdim=True), floor.mean()
    level = density.square().sum(1) / density.sum(1).clamp(min=1e-30)
    weights = torch.minimum((density - 2 * floor).clamp(min=0), EDGE_LEVEL * level[:, None])
    return phase_of((weights * phasor(torch.fft.fftfreq(x.shape[1]))).sum(1))


def carrier_spread(x: Tensor) -> tuple[float, float, float]:
    """The common centre frequency, the error of one window's `band_centre`, and how far windows differ."""
    whole, early, late = (band_centre(part) for part in (x, *x.chunk(2, dim=1)))
    centre = band_centre(x, pooled=True)
    error, spread = (float(wrap(gaps).square().mean().sqrt()) for gaps in (early - late, whole - centre))
    return float(centre), error / 2, spread


def bandwidth(x: Tensor) -> Tensor:
    """(N,): the width of a flat spectrum as concentrated as each window's, mean(S)^2 / mean(S^2)."""
    density = spectrum(normalised(x), max(5, x.shape[1] // FLOOR_BANDS)) + 1e-12
    return density.mean(1).square() / density.square().mean(1)

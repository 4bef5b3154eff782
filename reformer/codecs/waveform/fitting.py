"""Fit the waveform codec."""

from dataclasses import replace

import scipy.special
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.measure import centre_of
from reformer.channel.state import Channel
from reformer.codecs.base import Setup
from reformer.codecs.waveform.codec import RISE, WaveformCodec
from reformer.codecs.waveform.mixture import DIM, MAX_CODES, MAX_GROWTHS, Mixture, fit_mixture
from reformer.dsp.cyclic_prefix import find_cyclic_prefix
from reformer.dsp.envelope import burst_level, envelope_spread
from reformer.dsp.phasors import derotate, normalised, phase_of, power, rms, unit
from reformer.dsp.spectrum import CLEANEST, mean_bands, noise_floor, noise_ratio, strongest_tone
from reformer.dsp.statistics import steady_image, steady_mean
from reformer_kernels.weights import PAST, STEP

FIT_PATCHES, MIN_PATCHES = 80_000, 4000
HELD_SHARE = 0.2
TRIAL_SAMPLES = 1 << 17
STEADY_ENVELOPE = 0.27  # the spread of a carrier's magnitude at 8 dB, below which its phase is well defined
MOST_DC = 0.25  # of the power: more is the signal's own carrier, at a phase of its own
BURST_CONTRAST, BURST_WINDOWS = 6, 0.02  # in power between eighths of a window, and the share that shows it
LEAST_CARRIER, MOST_QUADRATURE, CARRIER_WINDOWS = 0.3, 0.03, 0.8  # shares: of the power, and of the windows
NOISE_ACROSS = 0.65  # of the noise floor: half of it lies across a carrier, and its estimate scatters
MASK_BANDS, MOST_SPILL = 128, 3
FLAT_ENVELOPE = 0.005  # the variance of the magnitude, beyond that of noise, of a signal with no AM
OPEN_FLOOR = 0.25  # of the bands must hold nothing but noise, for the floor to be told from the signal
FALSE_BAND = 1e-5  # the chance that a band of noise alone is taken to hold signal


def fit(x: Tensor, setup: Setup) -> list[WaveformCodec]:
    """One codec, for any windows (N, L)."""
    codec = _front_end(x, setup.stochastic)
    y = codec.normalise(x)[0]
    places = y.shape[1] - PAST - STEP + 1
    chosen = _choose_patches(y, max(MIN_PATCHES, int(setup.effort * FIT_PATCHES)), setup.generator)
    patches = codec.series(y).unfold(1, PAST + STEP, 1)[chosen // places, chosen % places]
    if codec.anchor is not None:
        codec = replace(codec, anchor=_anchor(patches[:, :PAST]))
    patches = codec.flatten(patches)
    held = chosen >= (1 - HELD_SHARE) * len(y) * places  # whole windows, since neighbouring patches overlap
    growths = setup.rounds or MAX_GROWTHS
    mixture = fit_mixture(patches[~held], patches[held], growths, MAX_CODES, setup.stochastic, setup.seed())
    codec = replace(codec, mixture=mixture)
    if not setup.effort:  # a trial is only scored, never decoded
        return [codec]
    some = max(32, TRIAL_SAMPLES // y.shape[1])
    return [_masked(replace(codec, cyclic_prefix=find_cyclic_prefix(y[:some])), x[:some], y[:some])]


def _front_end(x: Tensor, stochastic: bool) -> WaveformCodec:
    """A codec that normalises the windows, with placeholders for its mixture and its anchor."""
    size = rms(rms(x).to(torch.complex64))
    y = x / size
    blank = Mixture(torch.ones(1), torch.zeros(1, DIM), torch.eye(DIM)[None])
    eighths = F.adaptive_avg_pool1d(power(y), 8)
    steady = bool((eighths.amax(1) > BURST_CONTRAST * eighths.amin(1)).float().mean() < BURST_WINDOWS)
    across, floor = _across_carrier(y), noise_floor(normalised(y))
    if steady and (across < NOISE_ACROSS * floor + MOST_QUADRATURE).float().mean() > CARRIER_WINDOWS:
        codec = WaveformCodec(blank, Channel.ideal(1, gain=size[None]), True, False, False, stochastic)
        return replace(
            codec, carrier=True, in_phase=bool((across - NOISE_ACROSS * floor).median() < CLEANEST)
        )
    # A class has a phase of its own if its mean or its square does not average out over windows.
    dc, image = steady_mean(y.mean(1)), steady_image(y)
    any_phase = image is not None and bool(power(dc) < MOST_DC) and bool(x.imag.any())
    front_end, roams = Channel.ideal(1, gain=size[None]), False
    if any_phase and image is not None:
        roams = centre_of(y)[0] is None
        advances = (y[:, 1:] * y[:, :-1].conj()).mean(1)
        off_centre = phase_of(steady_mean(advances)) * steady_mean(advances.imag).bool()
        front_end = replace(front_end, dc=dc[None], rx_image=image, frequency=off_centre[None])
    ripple = envelope_spread(y).median()
    polar = any_phase and bool(ripple < STEADY_ENVELOPE)
    if polar and envelope_spread(front_end.undo(x)).median() > ripple:  # they were the signal's own
        front_end = replace(front_end, dc=0 * front_end.dc, rx_image=0 * front_end.rx_image)
    if not steady:  # so that windows of noise alone are at the scale of the others
        usual = burst_level(y).nanmedian().nan_to_num(1)
        front_end = replace(front_end, gain=front_end.gain * usual, dc=front_end.dc / usual)
    anchor = torch.ones(PAST, dtype=torch.complex64) if any_phase and not polar else None
    return WaveformCodec(blank, front_end, steady, roams and steady, polar, stochastic, anchor)


def _across_carrier(x: Tensor) -> Tensor:
    """(N,): the share of each window's power at right angles to its steady carrier; 1 if it has none."""
    x = normalised(x)
    frequency, amplitude = strongest_tone(x)
    across = (derotate(x, frequency) * unit(amplitude).conj()[:, None]).imag.square().mean(1)
    return across.where(power(amplitude) > LEAST_CARRIER, 1)


def _masked(codec: WaveformCodec, x: Tensor, y: Tensor) -> WaveformCodec:
    """The codec with a filter after its decoder, where that does more good than harm. `y` is `x` normalised.

    A change of code can put a kink into a band-limited signal, or move its noise floor inside a fake.
    Bursts, and flat envelopes with no noise to hide the ripple, would lose more by a filter than they gain.
    """
    if not codec.steady:
        return codec
    made = codec.decode(codec.encode(x, 0), torch.arange(len(x)), x.shape[1], None)
    bands = min(MASK_BANDS, x.shape[1] // 2, max(64, x.numel() // 256))
    real, fake = (mean_bands(v, bands) + 1e-9 for v in (y, made))
    # The noisiest windows decide the mean floor, so fewer than all count towards its accuracy.
    floors = noise_floor(y)
    independent = float(floors.sum() ** 2 / floors.square().sum().clamp(min=1e-30)) * x.shape[1] / (2 * bands)
    independent = max(independent, 1)
    signal = real > floors.mean() * scipy.special.gammainccinv(independent, FALSE_BAND) / independent
    if floors.mean() > CLEANEST and signal.any() and (~signal).float().mean() > OPEN_FLOOR:
        return replace(codec, mask=((real - floors.mean()) / fake).clamp(0, 1) * signal, floor_apart=True)
    flat = envelope_spread(y).median() ** 2 < noise_ratio(y).median() + FLAT_ENVELOPE
    return (
        codec if flat or (fake < MOST_SPILL * real).all() else replace(codec, mask=(real / fake).clamp(max=1))
    )


def _choose_patches(y: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Flat indices of `count` random patches, and of more on the edges of bursts, which are rare."""
    levels = F.avg_pool1d(power(y), STEP, 1)
    before, after = levels[:, :-PAST].flatten(), levels[:, PAST:].flatten()
    order = torch.randperm(len(before), generator=generator)
    on_edge = torch.maximum(before, after) > RISE * torch.minimum(before, after)
    return torch.cat([order[:count], order[count:][on_edge[order[count:]]][: count // 3]])


def _anchor(past: Tensor) -> Tensor:
    """The Wiener filter that takes the noise off the last of past samples (N, PAST), weak ones included."""
    past = normalised(past)
    strengths, directions = torch.linalg.eigh(past.T @ past.conj() / len(past))
    gains = (1 - strengths[PAST // 4] / strengths.clamp(min=1e-9)).clamp(min=1e-3)
    return (directions[-1] * gains) @ directions.mH

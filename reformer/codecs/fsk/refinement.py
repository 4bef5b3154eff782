"""Improve what all windows share, from the phase that the receiver leaves unexplained."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.codecs.fsk.modem import ECHO_REACH, Modem
from reformer.codecs.fsk.receiver import Reception
from reformer.codecs.symbols.residual import NEGLIGIBLE, is_significant
from reformer.dsp.pulses import MIN_PERIOD, MOST_EMPHASIS, NUDGE, TAPS
from reformer.dsp.statistics import regress
from reformer.dsp.symbol_rate import longest_fsk_period, snap

OPEN_EYE = 0.42  # half steps of error, below which few decisions are wrong
MOST_STEP = 0.25  # of the deviation's logarithm, the pulse's width, and the slip in symbols
EMPHASIS_UNIT = 4  # a step of 1 then moves the response at half the symbol rate as one of the deviation does
TAP_SIZE = 0.02  # the prior deviation of a tap of the pulse
LEAST_SLIP = 0.01  # symbols over a window: a period this near a whole number is that number
PRIOR_SYMBOLS = 50  # of each level: a few windows must not skew how often the levels are sent


def opened(r: Reception) -> Tensor:
    """Mask of the windows whose eye is open, or of the better half if few are."""
    errors = r.eye_error()
    return errors <= max(min(OPEN_EYE, 2 * float(errors.median())), float(errors.median()))


def refine[M: Modem](modem: M, x: Tensor, rounds: int, free_pulse: bool) -> tuple[M, Reception]:
    r = Reception(modem, x)
    for i in range(rounds):
        r.track(1)
        sure = opened(r)
        _reshape(r, sure, free_pulse and i > 0)
        if i > 0:
            _choose_impairments(r, sure)
    sure = opened(r.track(1))
    counts = r.tokens[sure].flatten().bincount(minlength=len(modem.constellation.codes)) + PRIOR_SYMBOLS
    constellation = replace(modem.constellation, weights=(counts + counts.flip(0)) / (2 * counts.sum()))
    centre = None if modem.centre is None else float(r.channel.frequency[sure].median())
    r.modem = replace(r.modem, constellation=constellation, centre=centre)
    return r.modem, r  # type: ignore[return-value]


def _reshape(r: Reception, sure: Tensor, free_pulse: bool) -> None:
    """One Gauss-Newton step on the deviation, the period, the pulse's width and, if they pay, its taps."""
    modem, pulse, length = r.modem, r.modem.pulse, r.length
    phase, slope = r.radians(), r.slope()
    reshaped = (pulse.widened(NUDGE), replace(pulse, emphasis=pulse.emphasis + NUDGE * EMPHASIS_UNIT))
    columns = [
        slope,
        phase,
        r.time * slope,
        *((r.radians(replace(modem, pulse=p)) - phase) / NUDGE for p in reshaped),
    ]
    plain = len(columns) - 1
    if free_pulse:
        each = pulse.through_each_tap(r.values, r.channel.timing, length).real.cumsum(2)[..., r.interior]
        columns += list((2 * math.pi * modem.deviation * each).unbind(1))
    basis, residual = (values[sure] for values in r.whitened(columns))
    # Each window has its own timing, which is projected out of the rest.
    timing, basis = basis[:, :1], torch.cat([basis[:, 1:], residual[:, None]], 1)
    basis = basis - timing * (basis @ timing.mT) / (timing @ timing.mT + 1e-9)
    noise = torch.maximum(r.phase_variance()[sure], residual.square().mean(1)) + NEGLIGIBLE / 100
    basis = (basis * noise.rsqrt()[:, None, None]).transpose(0, 1).flatten(1)

    def solved(count: int) -> tuple[Tensor, float]:
        ridge = torch.tensor([MOST_STEP] * plain + [TAP_SIZE] * (count - plain)).pow(-2)
        found = regress(basis[None, :count], basis[None, -1], ridge)[0]
        return found, float((basis[-1] - found @ basis[:count]).square().sum()) / 2

    (found, left), taps = solved(plain), pulse.taps
    if free_pulse:
        freer, less = solved(len(basis) - 1)
        change = freer[plain:]
        pays = left - less > TAPS / 2 * math.log(basis.shape[1]) and change.square().sum() > NEGLIGIBLE
        if pays or taps is not None:
            found, taps = freer, change.to(torch.complex64) + (0 if taps is None else taps)
    scale, slip, widening, lift = found[:plain].clamp(-MOST_STEP, MOST_STEP).tolist()

    old, clocks = pulse.exact_period(length), r.channel.clock[sure]
    error = float(
        basis[1].norm().clamp(min=1) ** -1 + clocks.std(correction=0) * length / old / len(clocks) ** 0.5
    )
    period = min(
        max(old / (1 + float(clocks.mean()) - slip * old / length), MIN_PERIOD),
        max(longest_fsk_period(length), old),
    )
    new = replace(pulse.widened(widening), period=snap(period, length, 4 * error + LEAST_SLIP), taps=taps)
    new = replace(
        new, emphasis=max(-MOST_EMPHASIS, min(pulse.emphasis + lift * EMPHASIS_UNIT, MOST_EMPHASIS))
    )
    r.values = torch.nn.functional.pad(r.values, (0, new.count(length) - pulse.count(length)))
    usual = float(r.scale[sure].mean())
    r.rescale(r.scale / usual)
    r.modem = replace(modem, pulse=new, deviation=min(modem.deviation * usual * (1 + scale), 0.5))
    r.channel = r.channel.retimed(new.exact_period(length) / old - 1, length / old, modem.clock_error)
    r.estimate()
    r.decide()


def _choose_impairments(r: Reception, sure: Tensor) -> None:
    """Model each impairment that explains more than chance would."""
    modem, unit = r.modem, (r.channel.noise / len(r.time))[sure]
    echoes = is_significant(r.explained(False)[1][sure], r.explained(True)[1][sure], unit, 4 * ECHO_REACH)
    slope = r.slope()
    columns, residual = (values[sure] for values in r.whitened([slope, r.time * slope]))
    slips = regress(columns, residual, unit[:, None])[:, 1:]
    gains = (slips * columns[:, 1]).square().mean(1)
    in_band = r.phase_variance()[sure] / len(r.time)
    clock = is_significant(gains, 0 * gains, 2 * torch.maximum(in_band, unit / 2), 2)
    r.modem = replace(
        modem,
        echoes=modem.echoes or echoes,
        clock_error=modem.clock_error or clock,
        phase_noise=r.phases.rows(sure).common_step(),
    )

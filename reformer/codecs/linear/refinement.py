"""Improve what all windows share, from what the receiver leaves of them."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.linear.modem import SHORT_ECHOES, Modem
from reformer.codecs.linear.receiver import BENT, MOST_TIMING_STEP, USUAL, Reception
from reformer.codecs.symbols.free_constellation import fit_constellation
from reformer.codecs.symbols.residual import DEVIATIONS, NEGLIGIBLE, is_significant, locked, weighted_step
from reformer.dsp.phasors import phasor, power
from reformer.dsp.pulses import MAX_PERIOD, MIN_PERIOD, NUDGE, TAPS
from reformer.dsp.statistics import is_uniform, regress
from reformer.dsp.symbol_rate import snap

AMPLE_SYMBOLS = 600  # with fewer, those at the windows' edges are used too
LEAST_SLIP = 0.005  # symbols over a window: a period this near a whole number is that number
RESCUE_WINDOWS = 6  # enough to say where most carriers are
HALVES = 4  # times the span of the closest half of the carriers, within which the others should lie
CHANCE_LOCK, CHANCE_NATS = 0.15, 10  # nats a symbol and a window, by which a chance lock can beat a true one


def refine[M: Modem](modem: M, x: Tensor, least_variances: tuple[float, ...], seed: int) -> tuple[M, Channel]:
    """A round for each of the falling `least_variances`: the channel's early errors must not become codes."""
    r = Reception(modem, x, seed)
    if modem.locks and not (modem.phase_noise or modem.is_short(x.shape[1])):  # least squares would lose it
        r.modem = replace(modem, phase_noise=r.phase_track().with_own_noise().common_step())
    for i, least_variance in enumerate(least_variances):
        r.track(None if i < 2 else 3)
        sure = locked(x, r.channel)
        _reshape(r, sure)
        if i < 2:
            _choose_impairments(r, sure)
            r.track(2)
        _refit_constellation(r, sure, least_variance)
        if i == 0:
            r = _rescued(r)
    return r.modem, r.channel  # type: ignore[return-value]


def _rescued(r: Reception) -> Reception:
    """With carriers sought only near where most are, if that suits the others as well: theirs were chance."""
    modem, count = r.modem, len(r.x)
    if not modem.locks or modem.centre is None or count < RESCUE_WINDOWS:
        return r
    halves = r.channel.frequency.sort().values.unfold(0, count // 2, 1)
    half = halves[(halves[:, -1] - halves[:, 0]).argmin()]  # the closest half of the carriers
    middle, near = float(half.mean()), HALVES * float(half[-1] - half[0]) + 0.5 / r.length
    if near > modem.search_range / 2 or (r.channel.frequency - middle).abs().max() < near:
        return r
    narrow = Reception(replace(modem, centre=middle, search_range=near), r.x, r.seed).track()
    losses = (narrow.nats() - r.nats()) * r.length
    return narrow if losses.max() < CHANCE_LOCK * r.length / modem.pulse.period + CHANCE_NATS else r


def _reshape(r: Reception, sure: Tensor) -> None:
    """Move the symbol period and the roll-off towards what the residual asks."""
    pulse, length, noise = r.modem.pulse, r.length, r.channel.noise[sure]
    slip, error = weighted_step((r.time * r.slope())[sure], r.residual[sure], noise)
    old = pulse.exact_period(length)
    clocks = r.channel.clock[sure]
    faster = float(clocks.mean()) - max(-MOST_TIMING_STEP, min(slip, MOST_TIMING_STEP)) * old / length
    error += float(clocks.std(correction=0)) * length / old / math.sqrt(len(clocks))
    period = snap(min(max(old / (1 + faster), MIN_PERIOD), MAX_PERIOD), length, 4 * error + LEAST_SLIP)
    wider = r.modelled(modem=replace(r.modem, pulse=pulse.widened(NUDGE)))[:, r.interior] - r.signal
    widening = weighted_step(wider[sure] / NUDGE, r.residual[sure], noise)[0]
    new = replace(pulse.widened(widening), period=period)
    if new.count(length) != pulse.count(length):  # the symbols' places stay, but their count does not
        r.values = torch.nn.functional.pad(r.values, (0, new.count(length) - pulse.count(length)))
    r.modem = replace(r.modem, pulse=new)
    r.channel = r.channel.retimed(new.exact_period(length) / old - 1, length / old, r.modem.clock_error)
    r.estimate()
    r.decide()


def _choose_impairments(r: Reception, sure: Tensor) -> None:
    """Model each impairment that explains more than chance would."""
    modem, samples = r.modem, r.residual.shape[1]
    unit = (r.noise_in_band / samples)[sure]

    def left(*columns: Tensor, prior: float = BENT) -> Tensor:
        basis = torch.cat([c if c.ndim == 3 else c[:, None] for c in (r.signal, *columns)], 1)
        return r.solve(basis, torch.tensor(prior))[1][sure]

    taps = r.echoes(TAPS)
    if (shared := _shared_taps(r, taps, sure)) is not None:
        old = 0 if modem.pulse.taps is None else modem.pulse.taps
        modem = replace(modem, pulse=replace(modem.pulse, taps=old + shared))
        r.residual = r.residual - shared @ taps
    plain, short = left(), left(r.echoes(SHORT_ECHOES))
    terms = modem.multipath_terms
    if not terms and is_significant(plain, short, unit, 2 * SHORT_ECHOES):
        terms = SHORT_ECHOES
    if not modem.is_exact(r.length) and is_significant(short, left(taps, prior=USUAL), unit, 2 * TAPS):
        terms = TAPS
    modem = replace(modem, multipath_terms=terms)

    if not modem.is_exact(r.length):
        clock = modem.clock_error or is_significant(plain, left(r.time * r.slope()), unit, 2)
        phase_noise = r.phase_track().rows(sure).common_step() * modem.locks
        modem = replace(modem, clock_error=clock, phase_noise=phase_noise, compression=_compression(r, sure))
        if not modem.compression or not r.modem.compression:
            r.channel = replace(r.channel, compression=torch.full((len(r.x),), modem.compression))
    r.modem = modem
    _place_imbalance(r, plain.mean() / samples)


def _shared_taps(r: Reception, taps: Tensor, sure: Tensor) -> Tensor | None:
    """The change of pulse that all windows ask for, if it pays for its taps by the Bayesian criterion."""
    weights = (r.noise_in_band[sure] + NEGLIGIBLE).rsqrt()[:, None]
    columns, residual = (
        (taps[sure] * weights[..., None]).transpose(0, 1).flatten(1),
        (r.residual[sure] * weights).flatten(),
    )
    found = regress(columns[None], residual[None], torch.tensor(1 / USUAL))[0]
    gains = power(residual) - power(residual - found @ columns)
    typical = gains.view(len(weights), -1).sum(1).median() * len(weights)  # one window's multipath is its own
    pays = typical > TAPS * math.log(residual.numel()) and power(found).sum() > NEGLIGIBLE
    return found if pays and len(weights) > 2 else None


def _compression(r: Reception, sure: Tensor) -> float:
    """The amplifier's usual compression, or 0 if peaks are no weaker than chance would make them."""
    found = r.solve(torch.stack([r.compressed(), r.signal], 1), torch.tensor(BENT))[0][:, 0].real
    found = (r.channel.compression + found)[sure]
    mean, error = float(found.mean()), float(found.std(correction=0)) / math.sqrt(len(found))
    effect = mean**2 * float(power(r.compressed()).mean())
    return min(mean, BENT) if len(found) > 2 and mean > DEVIATIONS * error and effect > NEGLIGIBLE else 0.0


def _place_imbalance(r: Reception, error: Tensor) -> None:
    """Put the I/Q imbalance in the transmitter if it is steadier there. `error` is its variance."""
    if r.modem.tx_imbalance or r.modem.constellation.order != 4 or r.modem.offset:
        return
    r.residual = r.residual + r.channel.rx_image[:, None] * r.image(False)
    rx, tx = (
        r.solve(torch.stack([r.image(transmitter), r.signal], 1), torch.tensor(USUAL))[0][:, 0]
        for transmitter in (False, True)
    )
    # Symbols are known only up to a quarter turn, which flips the sign of the transmitter's image.
    steady = tx.square().mean().abs() - DEVIATIONS * power(tx).std(correction=0) / math.sqrt(len(tx))
    if steady > max(1.5 * float(power(rx.mean())), DEVIATIONS * float(error), NEGLIGIBLE / 10):
        r.channel = replace(r.channel, rx_image=0 * rx, tx_image=tx)
        r.modem = replace(r.modem, tx_imbalance=True, rx_image=0 * r.modem.rx_image)
    r.decide()


def _refit_constellation(r: Reception, sure: Tensor, least_variance: float) -> None:
    modem, inside = r.modem, r.modem.pulse.inside(r.length, 3)
    if int(sure.sum()) * (inside.stop - inside.start) < AMPLE_SYMBOLS:
        inside = modem.trusted(r.length)
    z, variance, old = r.z[sure, inside], r.variance[sure], modem.constellation
    if old.regular:
        constellation = old.with_excess(z, variance, least_variance)
    else:
        constellation = fit_constellation(z, variance, old.order, least_variance)
    r.modem = replace(modem, constellation=constellation)
    r.decide()


def upright[M: Modem](modem: M, channel: Channel) -> M:
    """Give the codes power 1, and turn them so that phase 0 means the data's own orientation.

    Where the data has none, it means the textbook one: a square stands on its side, and any other
    constellation has points on the I axis.
    """
    constellation, order = modem.constellation, modem.constellation.order
    cycles = channel.phase * (order / (2 * math.pi))
    if is_uniform(cycles, 1):
        line = (constellation.weights * constellation.codes.to(torch.complex128) ** order).sum()
        angle = -(-line if order == 4 else line).angle()
    else:
        angle = phasor(cycles).mean().angle()
    size = (constellation.weights * power(constellation.codes)).sum().sqrt().clamp(min=1e-3)
    turn = 1 if modem.offset else phasor(angle / (2 * math.pi * order))  # its I and Q are not interchangeable
    return replace(modem, constellation=replace(constellation, codes=constellation.codes * turn / size))

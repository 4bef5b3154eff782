"""Find an OFDM signal's numerology, subcarriers, pilots and constellations from a few windows."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.codecs.ofdm.modem import Modem, Pilots
from reformer.codecs.ofdm.receiver import Reception
from reformer.codecs.ofdm.slicer import CONSTELLATIONS, slicer
from reformer.dsp.envelope import envelope_spread
from reformer.dsp.ofdm_grid import Grid, carrier_offsets, demodulate, used_carriers
from reformer.dsp.ofdm_timing import Repeats, Run, fft_sizes
from reformer.dsp.phasors import normalised, phase_of, phasor, power, wrap

LEAST_ENVELOPE_SPREAD = 0.37  # a sum of many subcarriers has 0.46, and 0.4 after a hard-driven amplifier
SEARCHED_SAMPLES, SEARCHED_SYMBOLS, SEARCHED_WINDOWS = 1024, 5, 10  # of a window, the more of the first two
LEAST_CARRIERS = 8
LENGTH_NATS, LENGTH_SHARE = (
    15.0,
    0.15,
)  # what a further prefix length must add, outright and of a window's evidence
CONSTELLATION_NATS = 8.0  # what a further constellation must save
ALIGNING_ROUNDS = 4
PILOT_DEVIATIONS, PILOT_LEAD = (
    5,
    0.2,
)  # by which a pilot's steadiness exceeds chance, and the other subcarriers'
MOST_PILOTS = 0.4  # of the used subcarriers
COMMON_FLIP = 0.8  # of the pilots' power, that one pattern must hold for them to flip together


def find_modem(x: Tensor, insist: bool) -> Modem | str:
    """The modem of windows (N, L), or why there is none."""
    if envelope_spread(x).max() < LEAST_ENVELOPE_SPREAD and not insist:
        return "the envelope is too steady for a sum of subcarriers"
    reason = "no lag repeats as a cyclic prefix does"
    for size in fft_sizes(x[:SEARCHED_WINDOWS]):
        found = fit_modem(x, size, insist)
        if not isinstance(found, str):
            return found
        reason = found
    return reason


def fit_modem(x: Tensor, size: int, insist: bool) -> Modem | str:
    """As `find_modem`, for one FFT size."""
    x = normalised(x)
    lengths = _prefix_lengths(x[:, : max(SEARCHED_SAMPLES, SEARCHED_SYMBOLS * size)], size)
    runs = Repeats(x, size).runs(lengths)
    run = Run(*(values.gather(0, runs.evidence.argmax(0)[None])[0] for values in runs))
    clear = run.evidence > run.evidence.max() / 8
    if not clear.any():
        return f"the repeats after {size} samples are not those of a cyclic prefix"
    carriers, centre, grid = _subcarriers(x[clear], size, run.rows(clear))
    if len(carriers) < LEAST_CARRIERS:
        return f"an FFT of {size} finds only {len(carriers)} subcarriers"
    pilots = _pilot_places(grid.bins[..., carriers % size], grid.on)
    modem = Modem(size, lengths, carriers, list(CONSTELLATIONS), pilots, centre)
    r = Reception(modem, x)
    if 3 * r.locked.sum() < len(x) and not insist:
        return f"the subcarriers of an FFT of {size} show no constellation: too much noise, or a size that is not whole"
    sure = r.locked if r.locked.any() else clear
    names = [
        modem.constellations[i]
        for i in sorted(_cover(r.savings[:, sure].clamp(min=-1e4), CONSTELLATION_NATS))
    ]
    lengths = [length for length in lengths if (r.run.prefix[sure] == length).any()]
    return replace(modem, cyclic_prefix_lengths=lengths, constellations=names, pilots=_pilot_values(r, sure))


def _cover(scores: Tensor, price: float, slack: Tensor | float = 0.0) -> list[int]:
    """The rows of `scores` (C, N) that windows need: each further one adds `price` beyond their `slack`."""
    chosen = [int(scores.sum(1).argmax())]
    while (gains := (scores - scores[chosen].amax(0) - slack).clamp(min=0).sum(1)).max() > price:
        chosen.append(int(gains.argmax()))
    return chosen


def _prefix_lengths(x: Tensor, size: int) -> list[int]:
    every = list(range(max(2, size // 32), size // 2 + 1))
    evidence = Repeats(x, size).runs(every).evidence
    return [every[i] for i in _cover(evidence, LENGTH_NATS, LENGTH_SHARE * evidence.amax(0))]


def _subcarriers(x: Tensor, size: int, run: Run) -> tuple[Tensor, float, Grid]:
    """The used subcarriers, the usual carrier in cycles a sample, and the windows' grid.

    Windows are lined up with their mean spectrum in whole spacings, which sharpens that for the next round.
    """
    usual = float(phase_of((run.evidence * phasor(run.offset)).sum()))
    offset = usual + wrap(run.offset - usual)
    for last in [False] * ALIGNING_ROUNDS + [True]:
        grid = demodulate(x, size, run, offset)
        found, symbols = grid.mean_power(), grid.on.sum(1).float()
        levels = symbols @ (found / found.mean(1, keepdim=True).clamp(min=1e-30)) / symbols.sum().clamp(min=1)
        # The band is opened at its emptiest place, and its middle is taken for the carrier.
        middle = round(size * float(phase_of((levels * phasor(torch.arange(size) / size)).sum())))
        places = torch.arange(size) - size // 2 + (middle if levels.min() < 0.5 * levels.median() else 0)
        used = places[
            used_carriers(levels[places % size], int(symbols.sum()), float(1 - run.coherence.median()))
        ]
        if last or not len(used):
            break
        template = torch.zeros(size).index_fill(0, used % size, 1)
        offset = carrier_offsets(x, run, template, usual)
    shift = math.ceil(float(used[0] + used[-1]) / 2) if len(used) else 0
    return (
        used - shift,
        float(wrap((offset.median() + shift) / size)),
        demodulate(x, size, run, offset + shift),
    )


def _pilot_places(y: Tensor, on: Tensor) -> Pilots:
    """The subcarriers of y (N, M, K) that are steady from symbol to symbol, or whose squares are.

    With d[m] the unit phasor of y[m + 1] conj(y[m]), steadiness is the mean of d[m] conj(d[m']) over all pairs
    in a window: 1 for a clean pilot, whatever the channel, and 0 for data.
    """
    steps = (y[:, 1:] * y[:, :-1].conj()).sgn() * (on[:, 1:] & on[:, :-1])[..., None]
    counts = power(steps).sum(1)
    pairs = (counts * (counts - 1)).sum(0).clamp(min=1)
    masks = []
    for raised in (steps, steps.square()):
        steadiness = (power(raised.sum(1)) - counts).sum(0) / pairs
        lead = steadiness - steadiness.median()
        masks.append(
            (lead > PILOT_LEAD) & (lead > PILOT_DEVIATIONS * (2 / pairs).sqrt()) & (lead > lead.max() / 2)
        )
    places = (masks[0] | masks[1]).nonzero()[:, 0]
    if not 0 < len(places) <= MOST_PILOTS * y.shape[2]:
        return Pilots()
    return Pilots(
        places,
        torch.zeros(len(places), dtype=torch.complex64),
        "never" if masks[0][places].all() else "apart",
    )


def _pilot_values(r: Reception, sure: Tensor) -> Pilots:
    """The pilots' pattern, as the principal component of what they carry, which a common phase does not change."""
    pilots = r.modem.pilots
    z = r.symbols()[r.lock.kept & sure[:, None]][:, pilots.places]
    if not z.numel():
        return Pilots()
    levels, patterns = torch.linalg.eigh(z.T @ z.conj() / len(z))
    values, flips = patterns[:, -1] * levels[-1].clamp(min=0).sqrt(), pilots.flips
    if flips == "apart" and levels[-1] > COMMON_FLIP * levels.sum():
        flips = "together"
    elif flips == "apart":  # only the squares have a pattern
        levels, patterns = torch.linalg.eigh(z.square().T @ z.square().conj() / len(z))
        values = (patterns[:, -1] * levels[-1].clamp(min=0).sqrt()).sqrt()
    order = slicer(r.modem.constellations[int(r.constellation[sure].mode().values)]).order
    common = phase_of(phasor(order * phase_of(z * values.conj())).sum()) / order
    return Pilots(pilots.places, values * phasor(common), flips)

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
from reformer.dsp.ofdm_timing import Repeats, Run, fft_sizes, lag_error
from reformer.dsp.phasors import normalised, phase_of, phasor, power, unit, wrap
from reformer.dsp.pulses import MOST_CLOCK_ERROR
from reformer.dsp.spectrum import bandwidth
from reformer.dsp.statistics import steady_mean

LONGEST_WINDOW, FITTED_SAMPLES = 1 << 14, 1 << 12  # of a window, to find the FFT size in and to fit on
COARSE_STEPS = 32  # in an FFT size, of the first search for the prefix's length
LEAST_EVIDENCE = 16  # nats in a window's independent samples; the best of all timings gives noise about 10
LEAST_ENVELOPE_SPREAD = 0.37  # a sum of many subcarriers has 0.46, and 0.4 after a hard-driven amplifier
SEARCHED_SAMPLES, SEARCHED_SYMBOLS, SEARCHED_WINDOWS = 1024, 5, 10  # of a window, the more of the first two
LEAST_CARRIERS = 8  # fewer are tones or pulses
LENGTH_NATS, LENGTH_SHARE = (
    15.0,
    0.15,
)  # what a further prefix length must add, outright and of a window's evidence
CONSTELLATION_NATS = 8.0  # what a further constellation must save
MOST_LAG_ERROR = 0.1  # samples: with more, subcarriers leak into each other at over -30 dB
ALIGNING_ROUNDS = 4
PRESENT = 0.05  # of the mean power of used subcarriers, which nearly any symbol exceeds
SHIFT_REACH = 0.5  # of the prefix: the most by which a transmitter is taken to rotate its symbols
LEAST_SHIFT = 1.5  # samples: a smaller one may be the error in placing the prefix
PILOT_DEVIATIONS, PILOT_LEAD = (
    5,
    0.2,
)  # by which a pilot's steadiness exceeds chance, and the other subcarriers'
MOST_PILOTS = 0.4  # of the used subcarriers
COMMON_FLIP = 0.8  # of the pilots' power, that one pattern must hold for them to flip together


def find_modem(x: Tensor, insist: bool) -> Modem | str:
    """The modem of windows (N, L), or why there is none. The likeliest FFT size is tried first."""
    if envelope_spread(x).max() < LEAST_ENVELOPE_SPREAD and not insist:
        return "the envelope is too steady for a sum of subcarriers"
    few, evidence = x[:SEARCHED_WINDOWS, :LONGEST_WINDOW], {}
    width = float(bandwidth(few).median())
    for size in fft_sizes(few):
        if width * size > LEAST_CARRIERS:
            found = _repeats(few, size).runs(_coarse_lengths(size)).evidence.amax(0)
            evidence[size] = width * float(found.quantile(0.7))
    reasons = []
    for size in sorted(evidence, key=lambda size: -evidence[size]):
        if evidence[size] > max(LEAST_EVIDENCE * (not insist), max(evidence.values()) / 2):
            modem = fit_modem(x, size, insist)
            if not isinstance(modem, str):
                return modem
            reasons.append(modem)
    return reasons[0] if reasons else "no lag repeats as a cyclic prefix does"


def fit_modem(x: Tensor, size: int, insist: bool) -> Modem | str:
    """As `find_modem`, for one FFT size."""
    x = normalised(x[:, : max(FITTED_SAMPLES, SEARCHED_SYMBOLS * size)])
    lengths = _prefix_lengths(x, size)
    run = Repeats(x, size).runs(lengths).best()
    clear = run.evidence > run.evidence.max() / 8
    if not clear.any():
        return f"the repeats after {size} samples are not those of a cyclic prefix"
    error = float(steady_mean(lag_error(x, size, run)[clear]))
    if abs(error) > max(MOST_LAG_ERROR, size * MOST_CLOCK_ERROR / 2) and not insist:
        return f"the FFT size, about {size + error:.1f}, is not whole: resample to the signal's own rate"
    carriers, centre, grid = _subcarriers(x[clear], size, run.rows(clear))
    levels = grid.mean_power().mean(0)[carriers % size]
    if (
        levels.sum().square() <= LEAST_CARRIERS * levels.square().sum()
    ):  # as many would, if all were as strong
        return f"an FFT of {size} finds fewer than {LEAST_CARRIERS} subcarriers"
    pilots = _pilot_places(grid.bins[..., carriers % size], grid.on)
    modem = Modem(size, lengths, carriers, list(CONSTELLATIONS), pilots, centre)
    r = Reception(modem, x, SHIFT_REACH)
    if r.locked.any():
        r = Reception(modem := replace(modem, cyclic_shift=_cyclic_shift(r)), x)
    if 3 * r.locked.sum() < len(x) and not insist:
        return f"the subcarriers of an FFT of {size} show no constellation under their noise"
    sure = r.locked if r.locked.any() else clear
    names = [
        modem.constellations[i]
        for i in sorted(_cover(r.savings[:, sure].clamp(min=-1e4), CONSTELLATION_NATS))
    ]
    lengths = [length for length in lengths if (r.run.prefix[sure] == length).any()]
    return replace(modem, cyclic_prefix_lengths=lengths, constellations=names, pilots=_pilot_values(r, sure))


def _cyclic_shift(r: Reception) -> float:
    """How far the subcarriers' common origin lies from the prefix's end, as with cyclic delay diversity."""
    delays = r.lock.delay[r.locked]
    shift = float(delays.median())
    return shift if abs(shift) > LEAST_SHIFT + 2 * float((delays - shift).abs().median()) else 0.0


def _cover(scores: Tensor, price: float, slack: Tensor | float = 0.0) -> list[int]:
    """The rows of `scores` (C, N) that windows need: each further one adds `price` beyond their `slack`."""
    chosen = [int(scores.sum(1).argmax())]
    while (gains := (scores - scores[chosen].amax(0) - slack).clamp(min=0).sum(1)).max() > price:
        chosen.append(int(gains.argmax()))
    return chosen


def _repeats(x: Tensor, size: int) -> Repeats:
    """Of so few symbols that a prefix length which is nearly right still lines them up."""
    return Repeats(x[:, : max(SEARCHED_SAMPLES, SEARCHED_SYMBOLS * size)], size)


def _coarse_lengths(size: int) -> list[int]:
    return sorted({max(2, round(size * step / COARSE_STEPS)) for step in range(1, COARSE_STEPS // 2 + 1)})


def _prefix_lengths(x: Tensor, size: int) -> list[int]:
    """The lengths that the windows need. Each window's best is sought in steps that halve."""
    repeats, step, new = _repeats(x, size), size / COARSE_STEPS, set(_coarse_lengths(size))
    found: dict[int, Tensor] = {}
    while step > 1 / 4:
        found |= {length: repeats.run(length).evidence for length in sorted(new - found.keys())}
        every, evidence, step = list(found), torch.stack(list(found.values())), step / 2
        near = {every[i] + side * math.ceil(step) for i in evidence.argmax(0).tolist() for side in (-1, 1)}
        new = {length for length in near if 2 <= length <= size // 2}
    # Of lengths that fit alike, as where a window cuts its prefix, a simple fraction of the FFT is likelier.
    evidence = (
        evidence
        + torch.tensor([math.log(min(math.gcd(length, size), size / 4)) / len(x) for length in every])[
            :, None
        ]
    )
    return [every[i] for i in _cover(evidence, LENGTH_NATS, LENGTH_SHARE * evidence.amax(0))]


def _subcarriers(x: Tensor, size: int, run: Run) -> tuple[Tensor, float, Grid]:
    """The used subcarriers, the usual carrier in cycles a sample, and the windows' grid.

    Windows are lined up in whole spacings: first with the clearest of them, and then with their mean.
    """
    usual, noise = float(run.offset[run.evidence.argmax()]), float(1 - run.coherence.median())
    offset, trusted = usual + wrap(run.offset - usual), torch.arange(len(x)) == run.evidence.argmax()
    for last in [False] * ALIGNING_ROUNDS + [True]:
        grid = demodulate(x, size, run, offset)
        found, symbols = grid.mean_power(), grid.on.sum(1).float() * trusted
        levels = symbols @ (found / found.mean(1, keepdim=True).clamp(min=1e-30)) / symbols.sum().clamp(min=1)
        used = used_carriers(levels, int(symbols.sum()), noise)
        if last or not len(used):
            break
        # Each subcarrier counts by the share of windows that have it, so a few that are misplaced come round.
        present = (
            symbols
            @ (found > PRESENT * found[:, used % size].mean(1, keepdim=True)).float()
            / symbols.sum().clamp(min=1)
        )
        template = torch.zeros(size).index_fill(0, used % size, 1)
        template = template * present.pow(4) if trusted.all() else template
        offset, trusted = carrier_offsets(x, run, template + 1e-6, usual), torch.ones_like(trusted)
    shift = math.ceil(float(used[0] + used[-1]) / 2) if len(used) else 0
    return (
        used - shift,
        float(wrap((offset.median() + shift) / size)),
        demodulate(x, size, run, offset + shift),
    )


def _pilot_places(y: Tensor, on: Tensor) -> Pilots:
    """The subcarriers of y (N, M, K) that are steady from symbol to symbol, or whose squares are.

    With d[m] the unit phasor of y[m + 1] conj(y[m]), steadiness is the mean of d[m] conj(d[m']) over all
    pairs in a window: 1 for a clean pilot, whatever the channel, and 0 for data.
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
    """The pilots' median levels, and their phases' pattern, in which a symbol's own phase cancels."""
    pilots, flips = r.modem.pilots, r.modem.pilots.flips
    z = r.symbols()[r.lock.kept & sure[:, None]][:, pilots.places]
    if not z.numel():
        return Pilots()
    pattern, share = _principal(z.sgn())
    if flips == "apart" and share > COMMON_FLIP:
        flips = "together"
    elif flips == "apart":  # only the squares have a pattern
        pattern = _principal(z.sgn().square())[0].sqrt()
    order = slicer(r.modem.constellations[int(r.constellation[sure].mode().values)]).order
    common = phase_of(phasor(order * phase_of(z * pattern.conj())).sum()) / order
    return Pilots(pilots.places, z.abs().median(0).values * pattern * phasor(common), flips)


def _principal(z: Tensor) -> tuple[Tensor, float]:
    """The phasors of the principal component of rows `z`, and its share of their power."""
    levels, patterns = torch.linalg.eigh(z.T @ z.conj())
    return unit(patterns[:, -1]), float(levels[-1] / levels.sum().clamp(min=1e-30))

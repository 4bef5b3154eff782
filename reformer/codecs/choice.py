"""Let the codecs compete for a class's windows: the briefest description of held-out samples wins."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reformer.codecs.base import Candidate, Setup
from reformer.codecs.kinds import features, kinds, stand_out
from reformer.codecs.registry import BLIND, CODECS, FALLBACK, KEYED, STEADY
from reformer.codecs.selection import LEAST_SHARE, select
from reformer.dsp.envelope import envelope_spread
from reformer.dsp.phasors import normalised, rms
from reformer.dsp.prediction import stationary_nats

# Windows are judged under white noise this far down. Without it, the score of a clean or sharply filtered
# signal would be decided by its empty bands.
DITHER = 10 ** (-36 / 20)
FIT_SAMPLES, JUDGED_SAMPLES = 1 << 14, 1 << 16  # of one kind of window
LEAST_FITTED, LEAST_JUDGED = 8, 32  # windows, however long
HELD_SHARE = 0.2  # of the windows, beyond LEAST_FITTED, that no candidate is fitted on
TRIAL_ROUNDS = 4  # of the fallback's fit: 16 codes tell pulses from gaps, and one tone from another
SLACK = 0.02  # nats a sample by which two sound descriptions of a window can differ
EXPLAINED_SHARE = 0.4  # a codec that explains this much of a kind takes it all: the rest failed to lock
CLEAR_LEAD = 0.15  # nats a sample: by this much, a codec takes even a minority of the windows
LEAST_PART = 3  # windows: fewer show no noise colour of their own, so they join their codec's other windows
MINOR_PART = 0.05  # of the class: so does a smaller share, which is more likely the tail of its spread
CONSTANT_ENVELOPE = 0.08  # the spread of a carrier's magnitude at 19 dB. Shaped symbols have 0.15 or more
SETTLED_LEAD = 1.0  # nats a sample over coloured noise: an open eye at that SNR has 1.5
OFFERING_CLASSES, MOST_OFFERS = 32, 3


@dataclass(frozen=True)
class Choice:
    """Windows of one kind, and the codec that won them."""

    codec: Candidate
    rows: Tensor
    share: float  # of the class


def dithered(x: Tensor, generator: torch.Generator) -> Tensor:
    return x + DITHER * rms(x)[:, None] * torch.randn(x.shape, dtype=x.dtype, generator=generator)


def offers(classes: list[Tensor]) -> list[float]:
    """The symbol periods that most of a set's classes show, from a few windows of each."""
    found = [
        period
        for x in classes
        for package in CODECS.values()
        if hasattr(package, "periods")
        for period in package.periods(normalised(x[: max(LEAST_FITTED, FIT_SAMPLES // x.shape[1])]))
    ]
    periods = torch.tensor(found)
    common: list[float] = []
    while len(periods) and len(common) < MOST_OFFERS:
        symbols = classes[0].shape[1] / periods
        near = (symbols[:, None] - symbols).abs() < 0.5  # in a window
        members = near[near.sum(1).argmax()]
        common.append(float(periods[members].quantile(0.5)))
        periods = periods[~members]
    return common


def choose(x: Tensor, wanted: str, setup: Setup) -> list[Choice] | str:
    """The codecs of one class's windows, which come in random order, or why the `wanted` one does not fit."""
    setup = replace(setup, insist=wanted != "auto")
    rivals = [
        kind
        for kind in BLIND
        if kind != FALLBACK and (kind == wanted or (wanted == "auto" and kind != KEYED))
    ]
    winners: list[Candidate] = []
    won: list[tuple[Candidate | None, Tensor, float]] = []
    refusals: dict[str, str] = {}
    for rows in kinds(x):
        judged = rows[: max(LEAST_JUDGED, JUDGED_SAMPLES // x.shape[1])]
        contest = _Contest(dithered(normalised(x[judged]), setup.generator), setup)
        # A stray window or two may join a codec, but are too few to show one of their own.
        shares = contest.run(rivals if len(rows) >= LEAST_PART or not winners else [], winners)
        refusals = contest.refusals | refusals
        for codec, mask in shares:
            own = rows if len(shares) == 1 else judged[mask]
            share = len(rows) / len(x) * float(mask.float().mean())
            same = next((i for i, other in enumerate(won) if codec and other[0] is codec), None)
            if same is not None and len(own) < max(LEAST_PART, MINOR_PART * len(x)):
                won[same] = (codec, torch.cat([won[same][1], own]), won[same][2] + share)
                continue
            won.append((codec, own, share))
            if codec is not None and all(codec is not other for other in winners):
                winners.append(codec)
    if rivals and setup.insist and not winners:
        return refusals[wanted]

    refined = {}
    for codec in winners:
        refined[id(codec)] = codec.refined(
            x[torch.cat([w[1] for w in won if w[0] is codec]).sort().values], setup
        )
    choices = [
        Choice(refined[id(codec)] if codec else _without_symbols(x[rows], setup), rows, share)
        for codec, rows, share in won
    ]
    return sorted(choices, key=lambda choice: -choice.share)


def _without_symbols(x: Tensor, setup: Setup) -> Candidate:
    """Pulses do not compete: the fallback describes them as briefly, and then misses their widths."""
    keyed = "another codec is wanted" if setup.insist else CODECS[KEYED].fit(x, setup)
    return (CODECS[FALLBACK].fit(x, setup) if isinstance(keyed, str) else keyed)[0]


class _Contest:
    """The candidates for windows of one kind, with the nats that each needs for each window."""

    def __init__(self, x: Tensor, setup: Setup) -> None:
        self.x, self.setup = x, setup
        self.candidates: list[Candidate] = []
        self.nats: list[Tensor] = []
        self.refusals: dict[str, str] = {}

    def run(self, rivals: list[str], known: list[Candidate]) -> list[tuple[Candidate | None, Tensor]]:
        """Each winner with the mask of its windows. None stands for the fallback."""
        count, length = self.x.shape
        everything = torch.ones(count, dtype=torch.bool)
        for codec in known:
            self._enter(codec, everything.nonzero()[:0, 0])
        self._invite(rivals, everything)
        if not self.candidates:
            return [(None, everything)]
        baseline = self._baseline()
        chosen, places, lead = self._select(baseline, len(known))
        # What the winners leave may be another signal, which they hid from the first search.
        if (lead > 0).any() and (lead <= 0).sum() >= max(2, 2 * LEAST_SHARE * count):
            self._invite(rivals, lead <= 0)
            chosen, places, lead = self._select(baseline, len(known))

        taken = everything
        insisted = self.setup.insist and not known
        if (lead > 0).float().mean() < EXPLAINED_SHARE and not insisted:
            taken = lead > CLEAR_LEAD * length
            taken = taken & (taken.sum() >= max(3, LEAST_SHARE * count))
        elif (lead > 0).any():  # a burst's end, for one, is no window that merely failed to lock
            seen = features(self.x)
            taken = (lead > 0) | ~stand_out(seen, seen[lead > 0])
        shares: list[tuple[Candidate | None, Tensor]] = [(None, ~taken)]
        shares += [(self.candidates[index], taken & (places == i)) for i, index in enumerate(chosen)]
        return [(codec, mask) for codec, mask in shares if mask.any()]

    def _invite(self, rivals: list[str], windows: Tensor) -> None:
        rows = windows.nonzero()[:, 0]
        most = min(round((1 - HELD_SHARE) * len(rows)), FIT_SAMPLES // self.x.shape[1])
        rows = rows[: max(LEAST_FITTED, most)]
        steady = STEADY in rivals and envelope_spread(self.x).median() < CONSTANT_ENVELOPE
        for kind in sorted(rivals, key=lambda kind: not (steady and kind == STEADY)):
            if steady and self._is_settled():
                return
            found = CODECS[kind].fit(self.x[rows], self.setup)
            if isinstance(found, str):
                self.refusals.setdefault(kind, found)
                continue
            for codec in found:
                self._enter(codec, rows)

    def _is_settled(self) -> bool:
        """Whether codecs of a constant envelope describe the windows so well that no other is needed."""
        own = [nats for codec, nats in zip(self.candidates, self.nats, strict=True) if codec.kind == STEADY]
        if not own:
            return False
        lead = stationary_nats(self.x) - torch.stack(own).amin(0) / self.x.shape[1]
        return bool((lead > SETTLED_LEAD).float().mean() > 1 - LEAST_SHARE)

    def _enter(self, codec: Candidate, fitted: Tensor) -> None:
        """The windows that it was `fitted` on pay back their flattery: a nat a parameter (Akaike)."""
        nats = codec.nats(self.x) * self.x.shape[1]
        nats[fitted] += codec.parameters / max(len(fitted), 1)
        self.candidates.append(codec)
        self.nats.append(nats)

    def _select(self, baseline: Tensor, known: int) -> tuple[list[int], Tensor, Tensor]:
        """The winners, each window's place among them, and its lead over the baseline in nats."""
        price = math.log(self.x.numel()) / 2  # of a parameter, by the Bayesian information criterion
        charges = torch.tensor([price * codec.parameters for codec in self.candidates])
        charges[:known] = 0
        nats = torch.stack(self.nats)
        chosen, places = select(nats, charges, baseline, SLACK * self.x.shape[1] + price)
        return chosen, places, baseline - nats[chosen].gather(0, places[None])[0]

    def _baseline(self) -> Tensor:
        """(N,): the nats with no symbols. The fallback is fitted on each half, to score the other."""
        trial, halves = replace(self.setup, rounds=TRIAL_ROUNDS, effort=0), self.x.chunk(2, 1)
        fits = [CODECS[FALLBACK].fit(half, trial)[0] for half in halves]
        held_out = (fits[0].nats(halves[1]) + fits[1].nats(halves[0])) / 2
        return torch.minimum(held_out, stationary_nats(self.x)) * self.x.shape[1]

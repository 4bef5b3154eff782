"""What was done to a class's samples after the antenna: clipping, rounding and per-window scaling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import moment, power, rms, scaled, unit
from reformer.store import Layout
from reformer_kernels.backends import choose

# The measures that data sets are commonly normalised by, window by window.
LEVELS: dict[str, Callable[[Tensor], Tensor]] = {
    "peak": lambda x: power(x).amax(1).sqrt(),
    "rms": rms,
    "mean": lambda x: moment(x, 1),
    "component": lambda x: torch.view_as_real(x).abs().amax((1, 2)),
}
MIN_BURST = 7  # samples at the rails that count as a saturated carrier rather than a noise peak
SHARE_SAMPLES = 33
FREE_SHARE = 0.08  # of a burst's samples: fewer that are not clipped may be those that noise has pulled in
DECLIP_ROUNDS = 60


@dataclass(frozen=True)
class Receiver:
    low: float = 0.0  # the least and greatest I or Q seen
    high: float = 0.0
    clips: bool = False  # whether those are rails
    step: float = 0.0  # of the converter's grid; 0 for none
    levelled: str | None = None  # the measure in LEVELS that is `level` in every window
    level: float = 1.0
    real: bool = False  # Q is always 0

    def __post_init__(self) -> None:
        if self.levelled not in (None, *LEVELS) or not (self.step >= 0 and self.low <= self.high):
            raise ValueError("a receiver's settings are out of range")

    @staticmethod
    def fit(x: Tensor) -> "Receiver":
        values, counts = torch.view_as_real(x).unique(return_counts=True)
        low, high = float(values[0]), float(values[-1])
        places = (values.double() - low) / max(high - low, 1e-30)

        near = (places - 0.5).abs() > 0.495
        near[:2] = near[-2:] = True  # on a converter's grid, the next level may be further in than that
        on_rails, beside = counts[0] + counts[-1], counts[1:-1][near[1:-1]].sum()
        varied = len((places * 1e4).round().unique()) > 64  # a clean signal on a lattice has no rails
        component = LEVELS["component"](x)
        least = 3 * len(x) if component.min() == component.max() else 4
        clips = bool(varied and on_rails > max(least, 2 * int(beside)))

        steps = round(1 / max(float(places.diff().min()), 1e-9)) if len(values) > 8 else 0
        on_grid = 0 < steps < 2**14 and (places * steps - (places * steps).round()).abs().max() < 0.02
        sizes = {name: measure(x) for name, measure in LEVELS.items()}
        constant = [name for name, size in sizes.items() if size.max() < 1.0001 * size.min()]
        levelled = constant[0] if constant and len(x) > 2 and not (clips or on_grid) else None
        level = float(sizes[levelled].mean()) if levelled else 1.0
        step = (high - low) / steps if on_grid else 0.0
        return Receiver(low, high, clips, step, levelled, level, not x.imag.any())

    def apply(self, x: Tensor, window: int | None) -> Tensor:
        """`window` is the length that was levelled, or None to leave the level as it is."""
        if self.real:  # a carrier offset or phase has put some of its power in Q
            x = x.real * (rms(x) / rms(x.real + 0j))[:, None] + 0j
        if self.levelled and window:
            # A longer fake has higher peaks, so it gets the level that its windows would get on average.
            pieces = x.unfold(1, min(window, x.shape[1]), window)
            sizes = LEVELS[self.levelled](pieces.flatten(0, 1)).view(len(x), -1)
            x = scaled(x, self.level / sizes.mean(1).clamp(min=1e-30))
        if not (self.step or self.clips):
            return x
        rails = [[self.low], [self.high]] if self.clips else [[-math.inf], [math.inf]]
        return choose("convert", x.device)(x, *x.real.new_tensor(rails), self.low, self.step)

    def clipped(self, x: Tensor, gain: Tensor) -> Tensor:
        """What the rails leave of `x` at this `gain` (N,), divided by it again."""
        rails = torch.tensor([[self.low], [self.high]]) / gain.cpu()
        return choose("convert", x.device)(x, *rails.to(x.device), 0.0, 0.0)

    def undo(self, x: Tensor) -> Tensor:
        """Replace clipped values by ones beyond the rails, so that a saturated carrier is round again."""
        if not self.clips:
            return x
        parts, rail = torch.view_as_real(x), (self.high - self.low) / 2
        over, under = parts >= self.high, parts <= self.low
        clipped = over | under
        # A burst is a run of samples near the rails. A turning carrier of amplitude A has a share
        # (2 / pi) acos(rail / A) of its values clipped.
        quiet = (power(x) < (0.9 * rail) ** 2).float()[:, None]
        core = 1 - F.max_pool1d(quiet, MIN_BURST, 1, MIN_BURST // 2)
        burst = F.max_pool1d(core, MIN_BURST, 1, MIN_BURST // 2)[:, 0] > 0
        counts = torch.stack([(clipped & burst[..., None]).sum(2), 2 * burst], 1).float()
        for _ in range(2):  # a triangular window, so that the estimate does not ripple with the phase
            counts = F.avg_pool1d(counts, SHARE_SAMPLES, 1, SHARE_SAMPLES // 2)
        share = counts[:, 0] / counts[:, 1].clamp(min=1e-6)
        amplitude = rail / torch.cos(math.pi / 2 * share.clamp(max=0.965))
        # Where the carrier still passes inside the corners, those samples show its amplitude itself.
        free = burst & ~clipped.any(2)
        sums = torch.stack([free * power(x).sqrt(), free], 1)
        for _ in range(2):
            sums = F.avg_pool1d(sums, SHARE_SAMPLES, 1, SHARE_SAMPLES // 2)
        seen = (2 * sums[:, 1] / counts[:, 1].clamp(min=1e-6) / FREE_SHARE - 1).clamp(0, 1)
        amplitude = amplitude.lerp(sums[:, 0] / sums[:, 1].clamp(min=1e-6), seen)
        pairs = burst[:, 1:] & burst[:, :-1]
        advance = unit((x[:, 1:] * x[:, :-1].conj() * pairs).sum(1))

        y = torch.view_as_complex(torch.where(clipped, 1.15 * parts, parts))
        row, time = (burst & clipped.any(2)).nonzero(as_tuple=True)
        before, after = (time - 1).clamp(min=0), (time + 1).clamp(max=x.shape[1] - 1)
        pull_before = advance[row] * (burst[row, before] & (before < time))
        pull_after = advance[row].conj() * (burst[row, after] & (after > time))
        least, most = (
            parts.masked_fill(under, -math.inf)[row, time],
            parts.masked_fill(over, math.inf)[row, time],
        )
        before, time, after, size = (
            *(row * x.shape[1] + t for t in (before, time, after)),
            amplitude[row, time],
        )
        flat = y.view(-1)
        for _ in range(DECLIP_ROUNDS):
            guess = size * (flat[time] + pull_before * flat[before] + pull_after * flat[after]).sgn()
            flat[time] = torch.view_as_complex(torch.view_as_real(guess).clamp(least, most))
        return y


RECEIVER = Layout(
    Receiver,
    {
        "low": float,
        "high": float,
        "clips": bool,
        "step": float,
        "levelled": str | None,
        "level": float,
        "real": bool,
    },
)

"""The distribution that each class's channels are drawn from."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from reformer.channel.state import CHANNEL, Channel
from reformer.store import Layout
from reformer_kernels.random import uniform
from reformer_kernels.reference import pick
from reformer_kernels.weights import Draw

LEVEL_STEP = 0.05  # the width of a run of gains, as a logarithm
TELLING_TOKENS = 30  # neighbouring tokens say much the same, so a fake's count as this many


@dataclass(frozen=True)
class Levels:
    """Channel samples in runs of like gain, and the codes that each run's windows have.

    A waveform's tokens hold its noise. Noise stays the same as a signal gets stronger, so tokens that say
    "noisy" must get the gain of a weak window.
    """

    sizes: Tensor  # (G,)
    log_chances: Tensor  # (G, K)

    @staticmethod
    def fit(gains: Tensor, tokens: Tensor, weights: Tensor) -> "Levels":
        """From rising `gains` (N,), their windows' tokens (N, T), and how often each code occurs."""
        runs, sizes = (gains.log() / LEVEL_STEP).round().unique(return_inverse=True, return_counts=True)[1:]
        counts = torch.zeros(len(sizes), len(weights)).index_add_(0, runs, _histograms(tokens, len(weights)))
        return Levels(sizes, ((counts + 0.1 * weights) / (sizes[:, None] + 0.1)).log())

    def draw(self, tokens: Tensor, u: Tensor) -> Tensor:
        """A channel sample for each row of tokens (N, T), by the uniform values `u` (N, 2)."""
        fits = _histograms(tokens, self.log_chances.shape[1]) @ self.log_chances.T
        runs = pick(TELLING_TOKENS * fits + self.sizes.log(), u[:, 0], Draw())
        return self.sizes.cumsum(0)[runs] - 1 - (u[:, 1] * self.sizes[runs]).long()


def _histograms(tokens: Tensor, codes: int) -> Tensor:
    shares = torch.tensor(1 / tokens.shape[1]).expand(tokens.shape)
    return torch.zeros(len(tokens), codes).scatter_add_(1, tokens, shares)


@dataclass(frozen=True)
class Pool:
    """A fake takes one of the channel `samples`, with some of its values moved at random."""

    samples: Channel
    jitter: dict[str, float] = field(default_factory=dict)  # name -> the most that it moves either way
    settings: dict[str, Tensor] = field(default_factory=dict)  # what a codec draws with each sample
    levels: Levels | None = None

    def __post_init__(self) -> None:
        count = len(self.samples)
        real = {name for name, values in vars(self.samples).items() if not values.is_complex()}
        fits = self.jitter.keys() <= real | self.settings.keys()
        fits &= all(
            (values.shape, values.dtype) == ((count,), torch.float32) for values in self.settings.values()
        )
        if fits and self.levels:
            sizes, chances = self.levels.sizes, self.levels.log_chances
            fits = sizes.dtype == torch.long and chances.ndim == 2 and sizes.shape == chances.shape[:1]
            fits = fits and bool((sizes > 0).all()) and sum(sizes.tolist()) == count
        if not fits:
            raise ValueError("the stored channels have the wrong shape")

    def draw(self, keys: Tensor, tokens: Tensor | None) -> tuple[Channel, dict[str, Tensor]]:
        """A channel for each key, at a level that suits its `tokens`, unless they are another codec's."""
        u = uniform(keys[:, None], torch.arange(2 + len(self.jitter)))
        if self.levels and tokens is not None:
            rows = self.levels.draw(tokens.cpu(), u)
        else:
            rows = (u[:, 0] * len(self.samples)).long()
        names, table, most = self._reals
        reals = table.index_select(1, rows)
        reals[: len(most)].addcmul_(most, 2 * u.T[2:] - 1)
        drawn = dict(zip(names, reals.unbind(), strict=True))
        drawn |= {
            name: values.index_select(0, rows)
            for name, values in vars(self.samples).items()
            if values.is_complex()
        }
        settings = {name: drawn.pop(name) for name in self.settings}
        return Channel(**drawn), settings

    @cached_property
    def _reals(self) -> tuple[list[str], Tensor, Tensor]:
        """The real values as one table, with their names, and the jitter (J, 1) of its first rows."""
        values = vars(self.samples) | self.settings
        names = list(
            dict.fromkeys([*self.jitter, *(name for name in values if not values[name].is_complex())])
        )
        return (
            names,
            torch.stack([values[name] for name in names]),
            torch.tensor([*self.jitter.values()])[:, None],
        )


def typical_gap(values: Tensor) -> float:
    """The jitter that turns a few samples of a continuous quantity into a continuous draw."""
    return float(values.unique().diff().median().nan_to_num())


POOL = Layout(
    Pool,
    {
        "samples": CHANNEL,
        "jitter": dict[str, float],
        "settings": dict[str, Tensor],
        "levels": Layout(Levels, {"sizes": Tensor, "log_chances": Tensor}).or_none(),
    },
)

"""`Messages`: the tokens of a schedule's bursts. What they share is kept, and the rest is drawn anew."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from reformer.dsp.phasors import looked_up
from reformer.store import Layout
from reformer_kernels.random import uniform

OPEN = -1  # a token that the prior draws


def as_choice(row: int) -> int:
    """The entry of a pattern that stands for this row of `Messages.choices`. It is its own inverse."""
    return OPEN - 1 - row


@dataclass(frozen=True)
class Messages:
    """Each entry of `pattern` is a token, OPEN, or a row of `choices` that is drawn from.

    A message draws one number for each *field*. So tokens of one field come from the same column of
    `choices`, and a repeat of the message has the same tokens.
    """

    pattern: Tensor  # the bursts' entries, end to end
    choices: Tensor = field(default_factory=lambda: torch.zeros(1, 1, dtype=torch.long))  # (R, most) tokens
    counts: Tensor = field(default_factory=lambda: torch.ones(1, dtype=torch.long))  # (R,) columns in use
    fields: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.long))  # (R,)

    def __post_init__(self) -> None:
        fits = all(values.dtype == torch.long and values.numel() for values in vars(self).values())
        fits = fits and self.pattern.ndim == 1 and self.choices.ndim == 2
        fits = fits and self.counts.shape == self.fields.shape == self.choices.shape[:1]
        fits = fits and 1 <= int(self.counts.min()) <= int(self.counts.max()) <= self.choices.shape[1]
        if not (fits and self.choices.min() >= 0 and as_choice(int(self.pattern.min())) < len(self.counts)):
            raise ValueError("the stored messages have the wrong shape")

    @property
    def largest_token(self) -> int:
        return int(max(self.pattern.max(), self.choices.max()))

    def draw(self, places: Tensor, keys: Tensor) -> Tensor:
        """The tokens at `places` of the pattern, each in the message of that key."""
        entries = looked_up(self.pattern, places)
        drawn = (entries < OPEN).nonzero(as_tuple=True)
        rows = OPEN - 1 - entries[drawn]
        columns = (uniform(keys.expand_as(entries)[drawn], self.fields[rows]) * self.counts[rows]).long()
        return entries.index_put_(drawn, self.choices[rows, columns])


MESSAGES = Layout(Messages, dict.fromkeys(("pattern", "choices", "counts", "fields"), Tensor))

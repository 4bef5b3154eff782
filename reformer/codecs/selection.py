"""Choose the few candidates that together describe windows most briefly."""

import torch
from torch import Tensor

LEAST_SHARE = (
    0.1  # of the windows: fewer that suit another candidate are more likely ones that failed to lock
)
MOST_CHOSEN = 3


def select(nats: Tensor, charges: Tensor, baseline: Tensor, slack: float) -> tuple[list[int], Tensor]:
    """The chosen rows of `nats` (C, N), best first, and each window's place among them.

    A window costs at most its `baseline` (N,) plus `slack`, so a few that nothing explains cannot decide.
    A further candidate must pay its charge (C,) from what it saves beyond `slack` on each window.
    """
    count = nats.shape[1]
    chosen = [int((torch.minimum(nats, baseline + slack).sum(1) + charges).argmin())]
    while len(chosen) < MOST_CHOSEN:
        savings = (torch.minimum(nats[chosen].amin(0), baseline) - nats - slack).clamp(min=0)
        worth = (savings.sum(1) - charges).where((savings > 0).sum(1) >= max(2, LEAST_SHARE * count), 0)
        if worth.max() <= 0:
            break
        chosen.append(int(worth.argmax()))
    # A window that none explains stays with the first, and so does one that all explain alike.
    costs = nats[chosen].clone()
    costs[0] = torch.minimum(costs[0], baseline) - slack / 2
    places = costs.argmin(0)
    kept = places.bincount(minlength=len(chosen)).nonzero()[:, 0]
    return [chosen[place] for place in kept], torch.searchsorted(kept, places)

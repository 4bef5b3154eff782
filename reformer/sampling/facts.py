"""`Facts`: what is recorded of each fake, gathered from batches that finish in any order."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Facts:
    names: set[str]
    batches: list[tuple[Tensor, dict[str, Tensor]]] = field(default_factory=list)

    def add(self, rows: Tensor, known: dict[str, Tensor]) -> None:
        if self.names:
            self.batches.append((rows, known))

    def joined(self) -> dict[str, Tensor]:
        """On the CPU, in the order of the rows. Spans (N, B, 2) are padded to the greatest B."""
        if not self.names:
            return {}
        places, joined = torch.cat([rows for rows, _ in self.batches]), {}
        for name in self.names:
            values = [known[name] for _, known in self.batches]
            if values[0].ndim == 3:
                most = max(spans.shape[1] for spans in values)
                values = [F.pad(spans, (0, 0, 0, most - spans.shape[1])) for spans in values]
            found = torch.cat(values).cpu()
            joined[name] = torch.empty_like(found).index_copy_(0, places, found)
        return joined

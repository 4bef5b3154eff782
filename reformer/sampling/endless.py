"""The base of the endless data sets: a random stream for every worker, rank and iteration."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from reformer import ranks
from reformer.arguments import seed_or_random

MAX_WORKERS = 1024
Item = TypeVar("Item")


class Endless(IterableDataset[Item]):
    def __init__(self, seed: int | None) -> None:
        self.seed, self.rank = seed_or_random(seed), ranks.rank()
        # Workers get copies of this object, so they count their iterations in memory that all share.
        self.iterations = torch.zeros(1 + MAX_WORKERS, dtype=torch.long, device="cpu").share_memory_()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "rank": ranks.rank() or self.rank}  # a spawned worker is in no process group

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.iterations.share_memory_()

    def __iter__(self) -> Iterator[Item]:
        slot = 1 + worker.id if (worker := get_worker_info()) else 0
        path = (ranks.rank() or self.rank, slot, int(self.iterations[slot]))
        self.iterations[slot] += 1
        return self._items(np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=path)))

    def _items(self, rng: np.random.Generator) -> Iterator[Item]:
        raise NotImplementedError

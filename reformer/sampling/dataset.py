"""`FakeDataset`: endless fresh fakes for a PyTorch training loop."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import check_names
from reformer.data.signals import Signals
from reformer.model import Model
from reformer.sampling.batch import numbers_within_class
from reformer.sampling.endless import Endless
from reformer.sampling.options import NAMES
from reformer.sampling.sampler import Sampler
from reformer_kernels.precision import float32

MOST_CHUNKS = 4  # of the sampler's, that are held at a time
log = logging.getLogger(__name__)


class FakeDataset(Endless[tuple[Any, int]]):
    """Yields (window, label) without end: a float32 (2, L) tensor, and an index into `model.classes`.

    Every worker, rank and new iteration has its own stream, and a seed repeats them all.

    real: windows to mix in, drawn at random; `real_share` of all items are these. They also stand in for the
        fakes of a poor class, which would teach their faults, unless `real_share` is 0 or there is a prompt.
    classes: those to make fakes of; by default all.
    transform: a function of the window, or a TorchSig transform, which gets it as a TorchSig signal.
    Other options are those of `sample_batch`. Fakes are made on the CPU unless `device` says otherwise.
    """

    @float32()
    def __init__(
        self,
        model: Model,
        real: Signals | None = None,
        real_share: float = 0.5,
        *,
        classes: Any = None,
        seed: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if not 0 <= real_share <= 1:
            raise ValueError(f"real_share must be from 0 to 1, not {real_share}")
        self.options = {"device": "cpu", **options}
        check_names(options, (*NAMES, "real", "real_share", "classes", "transform"))
        sampler = Sampler(model, seed=0, **self.options)
        self.labels = model.chosen(classes)
        sampler.check(self.labels)
        if sampler.prefix is not None and len(sampler.prefix) > 1:
            raise ValueError("an endless data set takes one prefix, not one for each fake")
        self.real_labels = None if real is None else model.labels_of(real)
        if real is not None and (not len(real) or real.window != sampler.length):
            raise ValueError(f"{real} cannot be mixed with fakes of {sampler.length} samples")
        self.model, self.real, self.transform = model, real, transform
        self.sample_rate = sampler.options.sample_rate
        self.real_share = real_share
        self.stand_ins: dict[int, np.ndarray] = {}  # a poor class -> its rows of `real`
        if self.real_labels is not None and real_share and not sampler.options.prompted:
            rows = {
                label: np.flatnonzero(self.real_labels == label)
                for label in model.labels(model.poor).tolist()
            }
            self.stand_ins = {label: own for label, own in rows.items() if len(own)}
        if replaced := [model.classes[label] for label in self.stand_ins if label in self.labels]:
            log.info("Real windows stand in for the fakes of %s", ", ".join(map(repr, replaced)))
        super().__init__(seed)

    def _items(self, rng: np.random.Generator) -> Iterator[tuple[Any, int]]:
        transform, size = self._seeded_transform(int(rng.integers(2**31))), 64
        room = np.empty((0, 2, 0), np.float32)
        while True:
            with float32():
                sampler = Sampler(self.model, seed=int(rng.integers(2**63)), **self.options)
            # Few at first, so that the first batch comes soon; then enough of each class to fill the kernels.
            size = min(4 * size, sampler.chunk * min(1 + len(self.labels) // 4, MOST_CHUNKS))
            room = room if len(room) == size else np.empty((size, 2, sampler.length), np.float32)
            labels = self._fill(room, sampler, rng)
            for row in rng.permutation(size).tolist():
                window = torch.from_numpy(room[row].copy())
                yield window if transform is None else transform(window, labels[row]), labels[row]

    @float32()
    def _fill(self, room: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> list[int]:
        """Write real windows and then fakes to `room` (N, 2, L), and return their labels."""
        classes, rows = self.labels.numpy(), np.empty(0, int)  # of `real`
        reals = 0 if self.real is None else int(rng.binomial(len(room), self.real_share))
        labels = np.sort(rng.permutation(classes)[np.arange(len(room) - reals) % len(classes)])
        known = []
        if self.real is not None and self.real_labels is not None:
            stand_ins = (rng.choice(own, np.sum(labels == label)) for label, own in self.stand_ins.items())
            rows = np.concatenate([rng.integers(len(self.real), size=reals), *stand_ins])
            labels, known = labels[~np.isin(labels, list(self.stand_ins))], self.real_labels[rows].tolist()
            room[: len(rows)] = self.real[rows].planar()
        if len(labels):
            # A short chunk must not always take a sweep from its start.
            first, fakes = int(rng.integers(len(sampler.options.prompt.sweep) or 1)), torch.from_numpy(labels)
            sampler.fill(torch.from_numpy(room[len(rows) :]), fakes, first + numbers_within_class(fakes))
        return known + labels.tolist()

    def _seeded_transform(self, seed: int) -> Callable[[Tensor, int], Any] | None:
        transform: Any = self.transform
        if not any(kind.__module__.startswith("torchsig.") for kind in type(transform).__mro__):
            return None if transform is None else lambda window, _: transform(window)
        from torchsig.signals.signal_types import Signal

        transform.seed(seed)  # its copies in the workers would otherwise draw alike
        rate = self.sample_rate or 1.0

        def apply(window: Tensor, label: int) -> Tensor:
            known = {"class_name": self.model.classes[label], "class_index": label, "sample_rate": rate}
            whole_band = {"center_freq": 0.0, "bandwidth": rate, "start_in_samples": 0}
            data = torch.tensor(
                transform(Signal(torch.complex(*window).numpy(), **known, **whole_band)).data.copy()
            )
            return (torch.stack([data.real, data.imag]) if data.is_complex() else data).float()

        return apply

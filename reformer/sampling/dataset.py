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
        transform, classes = self._seeded_transform(int(rng.integers(2**31))), len(self.labels)
        size = 64  # small at first, so that the first batch comes soon
        while True:
            sampler = Sampler(self.model, seed=int(rng.integers(2**63)), **self.options)
            size = min(4 * size, sampler.chunk * (1 + classes // 16))
            labels = self.labels[rng.permutation((np.arange(size) + rng.integers(classes)) % classes)]
            windows = torch.empty(size, 2, sampler.length, dtype=torch.float32)
            rows = np.full(size, -1)  # of `real`, where an item is no fake
            if self.real is not None and self.real_labels is not None:
                reals = int(rng.binomial(size, self.real_share))
                rows[:reals] = rng.integers(len(self.real), size=reals)
                for label, own in self.stand_ins.items():
                    replaced = (labels.numpy() == label) & (rows < 0)
                    rows[replaced] = rng.choice(own, replaced.sum())
                order = np.argsort(rows < 0, kind="stable")
                rows, labels = rows[order][: (rows >= 0).sum()], labels[order]
                windows[: len(rows)] = torch.from_numpy(self.real[rows].planar())
                labels[: len(rows)] = self.real_labels[rows]
            if (reals := int((rows >= 0).sum())) < size:
                sweep = (
                    sampler.options.prompt.sweep
                )  # which a short chunk must not always take from its start
                first = int(rng.integers(len(sweep))) if sweep else 0
                sampler.fill(windows[reals:], labels[reals:], first + numbers_within_class(labels[reals:]))
            items = list(zip(windows, labels.tolist(), strict=True))
            for window, label in (items[i] for i in rng.permutation(size)):
                yield transform(window.clone(), label), label  # a view would keep the whole chunk alive

    def _seeded_transform(self, seed: int) -> Callable[[Tensor, int], Any]:
        transform: Any = self.transform
        if not any(kind.__module__.startswith("torchsig.") for kind in type(transform).__mro__):
            return lambda window, _: window if transform is None else transform(window)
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

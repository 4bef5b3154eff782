"""The sampling calls: a tensor, a `Signals`, or a stream of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import whole
from reformer.data.signals import Signals, allocate
from reformer.model import Model
from reformer.sampling.sampler import Sampler
from reformer_kernels.precision import float32

_ADVICE = "ask for fewer at a time, or stream them with `reformer sample` or FakeDataset"


@float32()
def sample_batch(model: Model, labels: Any, n: int | None = None, **options: Any) -> Tensor:
    """Fakes as a float32 tensor (N, 2, L), I then Q: `n` for each of `labels`, by default one.

    labels: a class name or index, or a sequence or tensor of them.
    seed: repeats the call. With none, torch's global generator decides.
    temperature, top_k, top_p: how tokens are drawn; temperature 0 takes the likeliest.
    backend: "auto", "native" or "reference".
    device: where to sample and leave the result. By default the result is on the CPU, and a GPU makes it
        if the job is large enough.

    With a model of the default preset:
    channel: "own"; "pooled", for all classes' receivers and channels; or "none", for the signal as sent.
    sample_rate: in Hz, for the same signal at another rate.
    Prompts, each a value or a (low, high) range, and otherwise as `channel` has them:
        snr_db: the transmission's power while it is on, over the noise. A `range`, or a list of three or
            more, is a sweep. What a class cannot reach is capped, with a warning.
        frequency_offset, phase: the carrier, in cycles a sample and radians. frequency_shift moves it.
        multipath: samples in which the power of echoes falls by 1/e.
        doppler: the greatest shift of Rayleigh fading, in cycles a sample.
        clock_ppm: how much faster the transmitter's clock runs.
        phase_noise: radians of random walk a sample.
    prefix: a real signal, or one for each fake, that the fakes start with and continue.
    length: samples in each fake, prefix included.
    """
    sampler, classes = Sampler(model, **options), model.labels(labels)
    if n is None and sampler.prefix is not None and len(classes) == 1:
        n = len(sampler.prefix)
    n = 1 if n is None else whole("n", n, 1)
    if not len(classes):
        raise ValueError("there are no labels to sample")
    sampler.check(classes, n * len(classes))
    if sampler.asked is None or sampler.asked.type == "cpu":
        room = allocate(n * len(classes), sampler.length, _ADVICE).view(np.float32)
        out = torch.from_numpy(room).view(-1, 2, sampler.length)
    else:
        out = torch.empty(n * len(classes), 2, sampler.length, device=sampler.asked)
    labels = torch.from_numpy(classes.numpy().repeat(n))
    sampler.fill(out, labels, numbers_within_class(labels))
    return out


def numbers_within_class(labels: Tensor) -> Tensor:
    """How many equal labels come before each."""
    order = labels.numpy().argsort(stable=True)
    ordered, numbers = labels.numpy()[order], np.empty_like(order)
    numbers[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return torch.from_numpy(numbers)


@float32()
def sample_signals(model: Model, n: int, classes: Any = None, **options: Any) -> Signals:
    """`n` labelled fakes of each class, or of each of `classes`, each with its SNR and its offset.

    Options are those of `sample_batch`.
    """
    sampler = Sampler(model, **options)
    labels = model.chosen(classes)
    sampler.check(labels, whole("n", n, 1) * len(labels))
    return _signals(sampler, labels, int(n), 0, n * len(labels))


def stream_signals(sampler: Sampler, labels: Tensor, n: int, rows: range) -> Iterator[Signals]:
    """In chunks, `rows` of the set that has `n` fakes of each of `labels` in turn."""
    sampler.check(labels, n * len(labels))
    for first in rows[:: sampler.chunk]:
        yield _signals(sampler, labels, n, first, min(first + sampler.chunk, rows.stop))


@float32()
def _signals(sampler: Sampler, labels: Tensor, n: int, first: int, last: int) -> Signals:
    iq = allocate(last - first, sampler.length, _ADVICE)
    rows, model = torch.arange(first, last), sampler.model
    which, names = (labels[rows // n], rows % n), [model.classes[label] for label in labels]
    recorded = ["snr_db", "frequency_offset"]
    if (
        sampler.length > model.window
        and sampler.prefix is None
        and any(part.burst_length for part in model.tokenizer.parts)
    ):
        recorded.append("bursts")
    facts = sampler.fill(torch.view_as_real(torch.from_numpy(iq)).mT, *which, record=recorded)
    return Signals(iq, rows // n, names, synthetic=True, sample_rate=sampler.options.sample_rate, **facts)

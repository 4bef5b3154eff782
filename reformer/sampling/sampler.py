"""`Sampler`: checked options, and the path from (class, fake number) to finished I/Q."""

import math
import numbers
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer import ranks
from reformer.arguments import as_key, seed_or_random, whole
from reformer.channel.prompt import Prompt
from reformer.data.options import as_bounds
from reformer.data.signals import as_array, as_windows
from reformer.model import Model
from reformer.model_file import MIN_WINDOW
from reformer.threads import side_by_side
from reformer_kernels.backends import choose
from reformer_kernels.precision import float32
from reformer_kernels.random import derive, uniform
from reformer_kernels.weights import STEP, Draw

MAX_LENGTH = 1 << 22
CHUNK_SAMPLES = {"cpu": 1 << 21, "cuda": 1 << 24}  # generated at a time, which bounds memory
DECODE_SAMPLES = {"cpu": 1 << 18, "cuda": 1 << 24}  # decoded at a time
ATTEMPTS = 200  # at a waveform that is clean enough for `snr_db`
_TOKENS, _CHANNEL, _DECODER, _AGAIN, _PART = range(5)  # streams of a fake's key


class Sampler:
    """Fake i of a class depends on the seed, the class and i alone: not on threads, chunks or ranks."""

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        device: str | torch.device | None = None,
        backend: str = "auto",
        snr_db: Any = None,
        frequency_offset: Any = None,
        phase: Any = None,
        prefix: Any = None,
        length: int | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(
                f"expected a model from reformer.train or reformer.load, not {type(model).__name__}"
            )
        self.model, self.device = model, ranks.pick_device(device)
        self.generate = choose("generate", self.device, backend)
        self.draw = _draw(temperature, top_k, top_p, max(model.tokenizer.codes))
        limits = {"snr_db": (snr_db, 200), "frequency_offset": (frequency_offset, 0.5), "phase": (phase, 1e4)}
        self.prompt = Prompt(
            **{k: as_bounds(k, v, -most, most) for k, (v, most) in limits.items() if v is not None}
        )
        self.prefix = None if prefix is None else _prefix(prefix)
        given = 0 if self.prefix is None else self.prefix.shape[1]
        default = model.window if given < model.window else given + model.window
        self.length = default if length is None else whole("length", length, given + 1)
        if self.length > MAX_LENGTH:
            raise ValueError(f"length must be at most {MAX_LENGTH}, not {self.length}")
        if (given or self.length != model.window or self.prompt) and not model.tokenizer.keeps_channel_apart:
            raise ValueError(
                "prefix, length, snr_db, frequency_offset and phase need a model of the default preset"
            )
        if given and self.prompt:
            raise ValueError(
                "a continuation keeps the prefix's channel: give no snr_db, frequency_offset or phase"
            )
        self.key = as_key(seed_or_random(seed))
        size = max(self.length, model.window)
        self.chunk = max(1, CHUNK_SAMPLES.get(self.device.type, CHUNK_SAMPLES["cpu"]) // size)

    @float32()
    def fill(self, out: Tensor, labels: Tensor, numbers: Tensor) -> None:
        """Write fake `numbers[i]` of class `labels[i]` to `out[i]`, which is (2, length)."""
        if self.prefix is not None and len(self.prefix) not in (1, len(labels)):
            raise ValueError(f"there are {len(self.prefix)} prefixes for {len(labels)} fakes")
        keys = self._keys(labels, numbers)
        parts = self._parts_of(labels, keys)
        make = self._make if self.prefix is None else self._continue

        def job(rows: Tensor) -> None:
            make(out, rows, parts[rows], keys[rows])

        # Decoding the default model holds the GIL, so where there are enough fakes, one thread's decoding
        # overlaps another's tokens. Otherwise all threads share each stage.
        size = max(1, DECODE_SAMPLES["cpu"] // max(self.length, self.model.window))
        apart = (
            self.device.type == "cpu"
            and self.prefix is None
            and self.model.tokenizer.keeps_channel_apart
            and len(labels) >= 3 * size * torch.get_num_threads()
        )
        jobs = parts.argsort(stable=True).split(size if apart else self.chunk)
        from_both_ends = [jobs[~(i // 2) if i % 2 else i // 2] for i in range(len(jobs))]  # mixes classes
        side_by_side([partial(job, rows) for rows in from_both_ends], apart)

    def snr_db(self, labels: Tensor, numbers: Tensor) -> Tensor | None:
        """The SNR that the prompt gives each of these fakes."""
        return self.prompt.draw(derive(self._keys(labels, numbers), _CHANNEL)).get("snr_db")

    def _keys(self, labels: Tensor, numbers: Tensor) -> Tensor:
        return derive(derive(self.key, labels), numbers)

    def check(self, labels: Tensor) -> None:
        """Refuse a prompt that one of the classes cannot follow, before any time is spent on the others."""
        for label in labels.unique().tolist():
            self._able(label)
        self.model.name_poor_classes(labels)

    def _able(self, label: int) -> list[int]:
        """The parts of a class that can be as clean as the prompt asks. Idle air, for one, never is."""
        tokenizer, asked = self.model.tokenizer, self.prompt.snr_db[1] if self.prompt.snr_db else -math.inf
        limits = {index: tokenizer.parts[index].cleanest_db for index in tokenizer.of_class(label)}
        if asked > max(limits.values()):
            raise ValueError(
                f"class {self.model.classes[label]!r}: snr_db {asked:g} is cleaner than the model can make: "
                f"at most {max(limits.values())}"
            )
        return [index for index, limit in limits.items() if limit >= asked]

    def _parts_of(self, labels: Tensor, keys: Tensor) -> Tensor:
        """The part that makes each fake: drawn by its share, or the one that its prefix belongs to."""
        tokenizer, parts = self.model.tokenizer, torch.empty_like(labels)
        for label in labels.unique().tolist():
            able, own = self._able(label), labels == label
            if len(able) == 1:
                parts[own] = able[0]
            elif self.prefix is not None:
                used, which = (own.nonzero()[:, 0] % len(self.prefix)).unique(return_inverse=True)
                parts[own] = tokenizer.assign(self.prefix[used, -self.model.window :], label)[which]
            else:
                edges = torch.tensor([tokenizer.parts[index].share for index in able]).cumsum(0)
                places = torch.bucketize(uniform(keys[own], _PART) * edges[-1], edges[:-1])
                parts[own] = torch.tensor(able)[places]
        return parts

    def _make(self, out: Tensor, rows: Tensor, parts: Tensor, keys: Tensor) -> None:
        """A waveform's tokens hold its noise, so fakes that are too noisy for the prompt are drawn again."""
        channel_keys, again = derive(keys, _CHANNEL), torch.zeros(len(rows), dtype=torch.bool)
        made = max(self.length, MIN_WINDOW)

        @torch.inference_mode()
        def decode(index: int, ids: Tensor, own: slice) -> None:
            part = self.model.tokenizer.parts[index]
            encoded = part.draw(ids, channel_keys[own], self.prompt)
            iq, too_noisy = part.decode(encoded, derive(keys[own], _DECODER), made, self.model.window)
            again[own] = False if too_noisy is None else too_noisy.cpu()
            _put(out, rows[own], iq)

        for _ in range(ATTEMPTS):
            jobs = [partial(decode, *batch) for batch in self._batches(parts, keys, made)]
            side_by_side(jobs, self.device.type == "cpu")
            if not again.any():
                return
            rows, parts, keys, channel_keys, again = (
                values[again] for values in (rows, parts, derive(keys, _AGAIN), channel_keys, again)
            )
        name = self.model.classes[self.model.tokenizer.parts[parts[0]].label]
        raise ValueError(f"class {name!r}: with these options, snr_db is cleaner than the model can make")

    def _batches(self, parts: Tensor, keys: Tensor, made: int) -> Iterator[tuple[int, Tensor, slice]]:
        """Generate the tokens of sorted `parts`, and yield them in batches to decode, with their places."""
        indices, sizes = (values.tolist() for values in parts.unique(return_counts=True))
        counts = [self.model.tokenizer.parts[index].codec.token_count(made) for index in indices]
        each = torch.tensor(counts).repeat_interleave(torch.tensor(sizes))
        # Parts with equally many tokens share one call, so that a few fakes of each still fill the engine.
        tokens = {n: self._tokens(parts[each == n], keys[each == n], n) for n in set(counts)}
        most = DECODE_SAMPLES.get(self.device.type, DECODE_SAMPLES["cpu"])
        if self.device.type == "cpu":
            most = min(most, max(most // 16, made * math.ceil(len(parts) / torch.get_num_threads())))
        first = 0
        for index, count, size in zip(indices, counts, sizes, strict=True):
            ids, tokens[count] = tokens[count][:size], tokens[count][size:]
            for batch in ids.split(max(1, most // made)):
                yield index, batch, slice(first, first := first + len(batch))

    def _continue(self, out: Tensor, rows: Tensor, parts: Tensor, keys: Tensor) -> None:
        """Only a prefix's last window is analysed, since a real channel drifts."""
        prefixes, window = self.prefix, self.model.window
        assert prefixes is not None
        skipped = prefixes.shape[1] - min(prefixes.shape[1], window) // STEP * STEP
        for index in parts.unique().tolist():
            part, own = self.model.tokenizer.parts[index], parts == index
            used, which = (rows[own] % len(prefixes)).unique(return_inverse=True)
            given, prefix = part.encode_prefix(prefixes[used, skipped:], 0).rows(which), prefixes[used[which]]
            ids = self._tokens(
                parts[own], keys[own], part.codec.token_count(self.length - skipped), given.tokens
            )
            decoder_keys = derive(keys[own], _DECODER)
            iq, _ = part.decode(
                given._replace(tokens=ids), decoder_keys, self.length - skipped, window, prefix[:, skipped:]
            )
            _put(out, rows[own], torch.cat([prefix.to(iq.device), iq[:, prefix.shape[1] - skipped :]], 1))

    def _tokens(self, labels: Tensor, keys: Tensor, count: int, given: Tensor | None = None) -> Tensor:
        # NumPy fills on one thread; torch's would spin afterwards, on the cores that the engine needs.
        tokens = torch.from_numpy(np.full((len(labels), count), -1)).to(self.device)
        if given is not None:
            tokens[:, : given.shape[1]] = given
        labels, keys = labels.to(self.device), derive(keys, _TOKENS).to(self.device)
        self.generate(self.model.weights(self.device), labels, keys, tokens, self.draw)
        return tokens


def _put(out: Tensor, rows: Tensor, iq: Tensor) -> None:
    """Complex windows into rising `rows` of `out` (N, 2, length)."""
    first, last = int(rows[0]), int(rows[-1])
    planar = torch.view_as_real(iq[:, : out.shape[2]]).mT.to(out.device)
    out[slice(first, last + 1) if last - first + 1 == len(rows) else rows] = planar


def _draw(temperature: float, top_k: int | None, top_p: float | None, codes: int) -> Draw:
    top_p = 1.0 if top_p is None else top_p
    for name, value in (("temperature", temperature), ("top_p", top_p)):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and not negative, not {temperature}")
    if not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
    kept = 0 if top_k is None else min(whole("top_k", top_k, 1), codes)
    # Beyond these bounds float32 cannot hold the value, and the result would be the same.
    return Draw(0.0 if temperature < 1e-12 else min(float(temperature), 1e12), kept, max(float(top_p), 1e-12))


def _prefix(prefix: Any) -> Tensor:
    """Complex (N, P) from one signal or a batch, in any layout that `Signals` takes."""
    array = as_array(getattr(prefix, "iq", prefix))
    iq = as_windows(array[None] if array.ndim == (1 if array.dtype.kind == "c" else 2) else array)
    signal = torch.tensor(iq)
    if signal.shape[1] < MIN_WINDOW // 2:
        raise ValueError(f"a prefix needs at least {MIN_WINDOW // 2} samples, not {signal.shape[1]}")
    if not signal.isfinite().all() or not signal.any(1).all():
        raise ValueError("a prefix is all zeros, or holds NaN or infinite values")
    return signal

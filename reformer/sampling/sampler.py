"""`Sampler`: the path from (class, fake number) to finished I/Q."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from reformer import ranks
from reformer.arguments import as_key, seed_or_random
from reformer.codecs.part import Part
from reformer.model import Model
from reformer.sampling.facts import Facts
from reformer.sampling.link import Link, clear_parts
from reformer.sampling.notices import say_what_is_capped, say_what_is_cut
from reformer.sampling.options import Options
from reformer.sampling.placement import FEWEST_FAKES, place
from reformer.threads import side_by_side
from reformer_kernels.backends import choose
from reformer_kernels.precision import float32
from reformer_kernels.random import derive, uniform
from reformer_kernels.weights import STEP

CHUNK_SAMPLES = {"cpu": 1 << 21, "cuda": 1 << 25}  # generated at a time, which bounds memory
DECODE_SAMPLES = {"cpu": 1 << 20, "cuda": 1 << 25}  # decoded at a time
TRIAL_FAKES = 8  # of a class, that show whether a lower rate cuts its band
_TOKENS, _CHANNEL, _DECODER, _PART = 0, 1, 2, 4  # streams of a fake's key
_STREAMS = torch.tensor([[_TOKENS], [_CHANNEL], [_DECODER]], device="cpu")


class _Fakes(NamedTuple):
    """Fakes to make, sorted by their parts."""

    places: Tensor  # in the output
    parts: Tensor
    numbers: Tensor
    token_keys: Tensor
    channel_keys: Tensor
    decoder_keys: Tensor

    def cut(self, first: int, stop: int) -> "_Fakes":
        whole = first == 0 and stop >= self.places.shape[0]
        return self if whole else _Fakes(*(values[first:stop] for values in self))


class Sampler:
    """Fake i of a class depends on the seed, the class and i alone: not on threads, chunks or ranks."""

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = None,
        device: ranks.Device = None,
        backend: str = "auto",
        **options: Any,
    ) -> None:
        self.options = Options.of(model, **options)
        self.model, self.backend = model, backend
        self.asked = None if device is None else ranks.pick_device(device)
        self.prefix, self.length = self.options.prefix, self.options.length
        self.link = Link(model, self.options)
        self.key = as_key(seed_or_random(seed))
        self.size = max(self.link.source_length, self.length, model.window)  # the samples that a fake costs
        self._place([], 0)

    def _place(self, labels: list[int], count: int) -> None:
        self.device = place(self.asked, self.backend, self.model, labels, count, self.size)
        self.generate = choose("generate", self.device, self.backend)
        self.chunk = max(1, CHUNK_SAMPLES[self.device.type] // self.size)

    @float32()
    def fill(
        self, out: Tensor, labels: Tensor, numbers: Tensor, record: Collection[str] = ()
    ) -> dict[str, Tensor]:
        """Write fake `numbers[i]` of class `labels[i]` to `out[i]`, which is (2, length).

        It returns what it is asked to `record` of each, among the facts of `Link.deliver`.
        """
        if self.prefix is not None and len(self.prefix) not in (1, len(labels)):
            raise ValueError(f"there are {len(self.prefix)} prefixes for {len(labels)} fakes")
        keys = derive(derive(self.key, labels), numbers)
        parts, places = self._parts_of(labels, keys).sort(stable=True)
        streams = derive(keys[places], _STREAMS).unbind()
        fakes = _Fakes(places, parts, numbers[places], *streams)
        facts = Facts({*record, *(("snr_db", "snr_asked") if "snr_db" in self.options.prompt else ())})

        # Where there are enough fakes, each thread makes its own, from tokens to samples, and one's Python
        # overlaps another's kernels. Otherwise all threads share each stage.
        size = max(1, DECODE_SAMPLES["cpu"] // self.size)
        apart = (
            self.device.type == "cpu"
            and self.prefix is None
            and len(labels) >= 3 * size * torch.get_num_threads()
            and self.model.tokenizer.keeps_channel_apart
        )
        size = size if apart else self.chunk
        jobs = [fakes.cut(first, first + size) for first in range(0, len(labels), size)]
        from_both_ends = [jobs[~(i // 2) if i % 2 else i // 2] for i in range(len(jobs))]  # mixes classes
        make = self._make if self.prefix is None else self._continue
        side_by_side([partial(make, out, facts, job) for job in from_both_ends], apart)
        known = facts.joined()
        if "snr_db" in self.options.prompt:
            say_what_is_capped(
                self.model, self.options.prompt, labels, known.pop("snr_asked"), known["snr_db"]
            )
        return known

    def check(self, labels: Tensor, count: int = 0) -> None:
        """Say what is wrong with the fakes of these classes, before any time is spent on them.

        With no device given, a job of `count` fakes may be worth a GPU.
        """
        if self.asked is None and count >= FEWEST_FAKES:
            self._place(labels.unique().tolist(), count)
        self.model.name_poor_classes(labels)
        if self.options.step > 1:
            trial, chosen = Sampler(self.model, seed=0, device=self.device), labels.unique()
            say_what_is_cut(self.model, self.options, chosen, trial.trial_fakes)

    def trial_fakes(self, label: int) -> tuple[Tensor, Tensor]:
        """A few fakes (N, length) of a class, and their carriers (N,)."""
        iq, numbers = torch.empty(TRIAL_FAKES, self.length, dtype=torch.complex64), torch.arange(TRIAL_FAKES)
        facts = self.fill(
            torch.view_as_real(iq).mT, torch.full_like(numbers, label), numbers, record=["frequency_offset"]
        )
        return iq, facts["frequency_offset"]

    def _parts_of(self, labels: Tensor, keys: Tensor) -> Tensor:
        """The part that makes each fake: drawn by its share, or the one that its prefix belongs to."""
        tokenizer, firsts = self.model.tokenizer, [0] * len(self.model.classes)
        choices: dict[int, list[int]] = {}
        for label in torch.bincount(labels).nonzero()[:, 0].tolist():
            firsts[label] = (able := self._able(label))[0]
            choices |= {label: able} if able[1:] else {}
        parts = torch.tensor(firsts)[labels]
        for label, able in choices.items():
            own = labels == label
            if self.prefix is not None:
                used, which = (own.nonzero()[:, 0] % len(self.prefix)).unique(return_inverse=True)
                parts[own] = tokenizer.assign(self.prefix[used, -self.model.window :], label)[which]
            else:
                edges = torch.tensor([tokenizer.parts[index].share for index in able]).cumsum(0)
                places = torch.bucketize(uniform(keys[own], _PART) * edges[-1], edges[:-1])
                parts[own] = torch.tensor(able)[places]
        return parts

    def _able(self, label: int) -> list[int]:
        """The parts to draw from. Idle air has no SNR, and is nothing once it is out of its own channel."""
        snr_db = self.options.prompt.ranges.get("snr_db")
        if snr_db is None and self.options.channel == "own":
            return self.model.tokenizer.of_class(label)
        return clear_parts(self.model.tokenizer, label, snr_db[1] if snr_db else -math.inf)

    def _make(self, out: Tensor, facts: Facts, fakes: _Fakes) -> None:
        made, most = max(self.link.source_length, self.length), DECODE_SAMPLES[self.device.type]
        if self.device.type == "cpu":
            most = min(most, max(most // 16, made * math.ceil(len(fakes.parts) / torch.get_num_threads())))
        size = max(1, most // made)
        jobs = [
            partial(
                self._decode, out, facts, part, tokens[first : first + size], own.cut(first, first + size)
            )
            for part, own, tokens in self._tokens(fakes)
            for first in range(0, len(tokens), size)
        ]
        side_by_side(jobs, self.device.type == "cpu")

    def _decode(self, out: Tensor, facts: Facts, part: Part, tokens: Tensor, own: _Fakes) -> None:
        with torch.inference_mode():
            iq, known = self.link.deliver(
                part, tokens, own.channel_keys, own.decoder_keys, own.numbers, facts.names
            )
            _put(out, own.places, iq)
        facts.add(own.places, known)

    def _by_part(self, fakes: _Fakes) -> Iterator[tuple[Part, _Fakes]]:
        indices, sizes = (values.tolist() for values in fakes.parts.unique_consecutive(return_counts=True))
        for index, size, end in zip(indices, sizes, accumulate(sizes), strict=True):
            yield self.model.tokenizer.parts[index], fakes.cut(end - size, end)

    def _tokens(self, fakes: _Fakes) -> Iterator[tuple[Part, _Fakes, Tensor]]:
        """Parts with equally many tokens share one call, so that a few fakes of each fill the engine."""
        length, alike = self.link.source_length, defaultdict(list)
        for part, own in self._by_part(fakes):
            given = part.given(own.channel_keys, length)
            if given is None or part.needs_prior:
                alike[part.token_count(length)].append((part, own, given))
            else:
                yield part, own, given.to(self.device)
        for count, members in alike.items():
            sizes = [len(own.parts) for _, own, _ in members]
            tokens = self._blank(sum(sizes), count)
            rooms = tokens.split_with_sizes(sizes)
            for (_, _, given), room in zip(members, rooms, strict=True):
                if given is not None:
                    room.copy_(given)
            parts, keys = zip(*((own.parts, own.token_keys) for _, own, _ in members), strict=True)
            self._generate(tokens, torch.cat(parts), torch.cat(keys))
            yield from ((part, own, room) for (part, own, _), room in zip(members, rooms, strict=True))

    def _continue(self, out: Tensor, facts: Facts, fakes: _Fakes) -> None:
        """Only a prefix's last window is analysed, since a real channel drifts."""
        prefixes, window = self.prefix, self.model.window
        assert prefixes is not None
        skipped = prefixes.shape[1] - min(prefixes.shape[1], window) // STEP * STEP
        for part, own in self._by_part(fakes):
            used, which = (own.places % len(prefixes)).unique(return_inverse=True)
            given, prefix = part.encode_prefix(prefixes[used, skipped:], 0).rows(which), prefixes[used[which]]
            ids = self._blank(len(which), part.codec.token_count(self.length - skipped))
            ids[:, : given.tokens.shape[1]] = given.tokens
            self._generate(ids, own.parts, own.token_keys)
            iq = part.decode(
                given._replace(tokens=ids),
                own.decoder_keys,
                self.length - skipped,
                window,
                prefix[:, skipped:],
            )
            _put(out, own.places, torch.cat([prefix.to(iq.device), iq[:, prefix.shape[1] - skipped :]], 1))
            if facts.names:
                facts.add(own.places, self.link.measure(part, given.channel, prefix[:, skipped:]))

    def _blank(self, rows: int, count: int) -> Tensor:
        if self.device.type != "cpu":
            return torch.full((rows, count), -1, device=self.device)
        # NumPy fills on one thread; torch's would spin afterwards, on the cores that the engine needs.
        return torch.from_numpy(np.full((rows, count), -1))

    def _generate(self, tokens: Tensor, parts: Tensor, keys: Tensor) -> None:
        """Draw the `tokens` that are -1."""
        parts, keys = torch.stack([parts, keys]).to(self.device)
        self.generate(self.model.weights(self.device), parts, keys, tokens, self.options.draw)


def _put(out: Tensor, rows: Tensor, iq: Tensor) -> None:
    """Complex windows into rising `rows` of `out` (N, 2, length)."""
    first, last = int(rows[0]), int(rows[-1])
    planar = torch.view_as_real(iq[:, : out.shape[2]]).mT.to(out.device)
    out[slice(first, last + 1) if last - first + 1 == len(rows) else rows] = planar

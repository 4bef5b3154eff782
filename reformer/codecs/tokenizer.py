"""`Tokenizer`: the parts of all a model's classes. The prior is prompted by a part, not by a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from reformer.channel.background import BACKGROUND
from reformer.channel.pool import POOL
from reformer.channel.receiver import RECEIVER
from reformer.codecs.base import Codec
from reformer.codecs.bursts.structure import BURSTS
from reformer.codecs.choice import dithered
from reformer.codecs.kinds import features
from reformer.codecs.part import Part
from reformer.codecs.registry import CODEC
from reformer.store import Layout

DOUBT = 8  # nats: parts that a window's looks leave this close are told apart by their codecs


@dataclass(frozen=True)
class Tokenizer:
    parts: list[Part]  # class by class, the commonest first

    @cached_property
    def _places(self) -> dict[int, list[int]]:
        places: dict[int, list[int]] = {}
        for index, part in enumerate(self.parts):
            places.setdefault(part.label, []).append(index)
        return places

    def of_class(self, label: int) -> list[int]:
        """The indices of its parts."""
        return self._places[label]

    def main_part(self, label: int) -> Part:
        return self.parts[self.of_class(label)[0]]

    @property
    def codes(self) -> tuple[int, ...]:
        """The size of each part's codebook."""
        return tuple(len(part.codec.weights) for part in self.parts)

    @property
    def keeps_channel_apart(self) -> bool:
        return all(part.codec.traits.channel for part in self.parts)

    def assign(self, iq: Tensor, label: int) -> Tensor:
        """The part (N,) that each window of a class belongs to."""
        indices = torch.tensor(self.of_class(label))
        parts = [self.parts[index] for index in indices]
        if len(parts) == 1:
            return indices.expand(len(iq))
        x = parts[0].receiver.undo(iq)
        seen = features(x)
        costs = torch.stack([_strangeness(seen, part) for part in parts])
        close = costs < costs.amin(0) + DOUBT
        unsure = close.sum(0) > 1
        if unsure.any() and any(part.codec.traits.symbols for part in parts):
            noisy = dithered(x[unsure], torch.Generator().manual_seed(0))
            nats = torch.stack([part.codec.nats(noisy) for part in parts])  # type: ignore[attr-defined]
            costs[:, unsure] += nats.where(close[:, unsure], torch.inf) * x.shape[1]
        return indices[costs.argmin(0)]


def _strangeness(seen: Tensor, part: Part) -> Tensor:
    """Minus the log-likelihood of features (N, F) under Laplace's law, whose tails forgive an odd window."""
    if part.looks is None:
        return torch.zeros(len(seen))
    mean, deviation = part.looks
    return ((seen - mean).abs() * 2**0.5 / deviation + deviation.log()).sum(1) - torch.tensor(
        part.share
    ).log()


def _restored(codecs: list[Codec], parts: list[dict[str, Any]]) -> Tokenizer:
    return Tokenizer([Part(**{**part, "codec": codecs[part["codec"]]}) for part in parts])


def _values(tokenizer: Tokenizer) -> dict[str, Any]:
    """A codec that several parts share is stored once."""
    codecs = {id(part.codec): part.codec for part in tokenizer.parts}
    places = {key: place for place, key in enumerate(codecs)}
    parts = [{**vars(part), "codec": places[id(part.codec)]} for part in tokenizer.parts]
    return {"codecs": list(codecs.values()), "parts": parts}


_PART = {
    "label": int,
    "codec": int,
    "pool": POOL,
    "share": float,
    "receiver": RECEIVER,
    "background": BACKGROUND,
    "passband": Tensor | None,
    "least_noise": float,
    "scale": float,
    "looks": Tensor | None,
    "bursts": BURSTS.or_none(),
}
TOKENIZER = Layout(_restored, {"codecs": [CODEC], "parts": [Layout(dict, _PART, dict)]}, _values)

"""`encode` and `decode`: a model's tokens for windows, and back."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from reformer.arguments import as_key, seed_or_random
from reformer.channel.state import Channel
from reformer.codecs.base import Encoded
from reformer.data.signals import Signals
from reformer.model import Model
from reformer.sampling.sampler import DECODE_SAMPLES
from reformer_kernels.precision import float32
from reformer_kernels.random import derive


@dataclass(frozen=True)
class Tokens:
    # (N, T) int64, padded with -1 for windows that need fewer. A class's parts number their codes in turn.
    ids: Tensor
    labels: Tensor  # (N,) indices into the model's classes
    channel: Channel  # what was taken out of each window before it was tokenized
    settings: dict[str, Tensor] = field(default_factory=dict)  # what else its codec measured; 0 for others'


def _first_codes(model: Model, label: int) -> dict[int, int]:
    """Each part of a class -> the id of its first code."""
    indices, sizes = model.tokenizer.of_class(label), model.tokenizer.codes
    return {index: sum(sizes[indices[0] : index]) for index in indices}


@float32()
def encode(model: Model, signals: Signals, seed: int | None = 0) -> Tokens:
    """The tokens of windows whose classes the model knows. `seed` is for a stochastic quantizer."""
    labels, seed, tokenizer = model.labels_of(signals), seed_or_random(seed) % 2**62, model.tokenizer
    ids = torch.full((len(labels), max(part.codec.token_count(model.window) for part in tokenizer.parts)), -1)
    settings: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(labels)))
    channels, order = [Channel.ideal(0)], [labels[:0]]
    for label in labels.unique().tolist():
        members = (labels == label).nonzero()[:, 0]
        iq = torch.from_numpy(signals.iq[members.numpy()])
        places = tokenizer.assign(iq, label)
        for index in places.unique().tolist():
            rows, encoded = members[places == index], tokenizer.parts[index].encode(iq[places == index], seed)
            ids[rows, : encoded.tokens.shape[1]] = encoded.tokens + _first_codes(model, label)[index]
            for name, values in encoded.settings.items():
                settings[name][rows] = values
            channels.append(encoded.channel)
            order.append(rows)
    return Tokens(ids, labels, Channel.cat(channels)[torch.cat(order).argsort()], dict(settings))


@float32()
def decode(model: Model, tokens: Tokens, seed: int | None = 0) -> Tensor:
    """Windows (N, 2, L) from tokens. `seed` is for the noise that the default model puts back."""
    labels, ids = model.labels(tokens.labels), tokens.ids.cpu()
    if ids.ndim != 2 or not len(ids) == len(labels) == len(tokens.channel):
        raise ValueError("tokens need one row of ids, one label and one channel for each window")
    keys = derive(as_key(seed_or_random(seed)), torch.arange(len(labels)))
    windows = torch.empty(len(labels), 2, model.window)
    for label in labels.unique().tolist():
        members, firsts = (labels == label).nonzero()[:, 0], _first_codes(model, label)
        places = torch.bucketize(ids[members, 0], torch.tensor(list(firsts.values())[1:]).long(), right=True)
        for place, (index, first) in enumerate(firsts.items()):
            part, own = model.tokenizer.parts[index], members[places == place]
            count, top = part.codec.token_count(model.window), first + len(part.codec.weights) - 1
            for rows in own.split(DECODE_SAMPLES["cpu"] // model.window) if len(own) else ():
                given = ids[rows, :count]
                if given.shape[1] < count or given.min() < first or given.max() > top:
                    name = model.classes[label]
                    raise ValueError(f"a window of class {name!r} takes {count} tokens from {first} to {top}")
                settings = {k: tokens.settings.get(k, torch.zeros(len(ids)))[rows] for k in part.settings}
                encoded = Encoded(given - first, tokens.channel[rows], settings)
                windows[rows] = torch.view_as_real(
                    part.decode(encoded, keys[rows], model.window, model.window)
                ).mT
    return windows

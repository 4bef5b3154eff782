"""The token sequences that the prior learns from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.base import Clocked
from reformer.codecs.part import Part
from reformer.codecs.tokenizer import Tokenizer
from reformer.data.signals import Signals
from reformer.dsp.phasors import power
from reformer.prior.transformer import PROMPT, PriorConfig
from reformer.training.presets import Preset
from reformer.training.run import Run

STREAM = 3  # of the run's random numbers
PAD = -100  # the target that cross-entropy ignores
VALIDATION_TOKENS = 1 << 15
SYMBOL_SAMPLES = 1 << 19  # of a class; demodulating more would cost more than the prior gains
SHIFTED_TOKENS = 1 << 17  # a class with fewer is tokenized again, from other starting samples
TRAINS, TRAIN_TOKENS = 48, 256  # sequences that stand for a part in bursts, and their length
PIECE, BLOCK = 256, 32  # samples in a piece of a burst, and in the blocks that must all be on


@dataclass
class Corpus:
    """Sequences of unequal length, led by the class prompt where they start with their window."""

    rows: Tensor  # (N, 1 + T) int16, padded with PAD
    labels: Tensor
    lengths: Tensor

    @staticmethod
    def of(parts: list[tuple[int, Tensor]]) -> "Corpus":
        """From pairs of a label and rows (N, T)."""
        longest = max(ids.shape[1] for _, ids in parts)
        rows = torch.cat([F.pad(ids.short(), (0, longest - ids.shape[1]), value=PAD) for _, ids in parts])
        labels = torch.cat([torch.full((len(ids),), label) for label, ids in parts])
        return Corpus(rows, labels, (rows != PAD).sum(1) - 1)

    def crops(self, rows: Tensor, crop: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Labels, and up to `crop` + 1 consecutive tokens from anywhere in each row, often its very start."""
        crop = min(crop, self.rows.shape[1] - 1)
        spare = (self.lengths[rows] - crop).clamp(min=0)
        starts = (torch.rand(len(rows), generator=generator) * (spare + crop) - crop / 2).long()
        columns = starts.clamp(torch.zeros_like(spare), spare)[:, None] + torch.arange(crop + 1)
        return self.labels[rows], self.rows[rows[:, None], columns].long()

    def log_frequencies(self, config: PriorConfig) -> Tensor:
        """(codebooks, V): how often each code occurs, smoothed."""
        books, vocabulary = len(config.codes), max(config.codes)
        places = (self.labels[:, None] % books * vocabulary + self.rows)[self.rows >= 0]
        counts = torch.bincount(places, minlength=books * vocabulary).view(books, vocabulary) + 0.5
        counts = counts.masked_fill(torch.arange(vocabulary) >= torch.tensor(config.codes)[:, None], 1e-9)
        return (counts / counts.sum(1, keepdim=True)).log()


def tokenize(
    tokenizer: Tokenizer, rest: Signals, held: Signals, preset: Preset, forget_bits: bool, run: Run
) -> tuple[Corpus, Corpus, set[int]]:
    """The training and validation corpora, labelled by part, and the parts with windows held out.

    No more windows are tokenized than training can use.
    """
    classes = len(rest.classes)
    budget = math.inf if preset.paper else 0.5 * preset.batch_tokens * (run.steps or preset.max_steps)
    if run.minutes:
        budget = min(budget, run.minutes * 1e6)
    sides = [
        [
            sequences
            for label in sorted(set(signals.labels.tolist()))
            for sequences in _sequences(tokenizer, signals, label, tokens / classes, run, side)
        ]
        for side, (signals, tokens) in enumerate([(rest, budget), (held, 2 * VALIDATION_TOKENS)])
    ]
    if forget_bits:
        sides = [
            [(i, _forgotten(tokenizer.parts[i], ids, run.generator(STREAM, side, i))) for i, ids in pairs]
            for side, pairs in enumerate(sides)
        ]
    trained = {index for index, _ in sides[0]}
    rare = [pair for pair in sides[1] if pair[0] not in trained]  # all that a part has must go to training
    unseen = trained & {index for index, _ in sides[1]}
    return Corpus.of(sides[0] + rare), Corpus.of(sides[1] or sides[0]), unseen


def _sequences(
    tokenizer: Tokenizer, signals: Signals, label: int, tokens: float, run: Run, side: int
) -> Iterator[tuple[int, Tensor]]:
    """Pairs of a part and rows of its tokens, about `tokens` in all, from the windows of one class."""
    rows = torch.from_numpy(signals.labels == label).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=run.generator(STREAM, side, label))]
    codecs = [tokenizer.parts[index].codec for index in tokenizer.of_class(label)]
    allowed = tokens / codecs[0].token_count(signals.window)  # in windows
    if all(codec.traits.symbols for codec in codecs):
        allowed = min(allowed, max(SYMBOL_SAMPLES / signals.window / max(1, len(signals.classes) / 8), 16))
    iq = torch.from_numpy(signals.iq[rows[: math.ceil(min(len(rows), allowed))].numpy()])
    places = tokenizer.assign(iq, label)
    for index in places.unique().tolist():
        part, x = tokenizer.parts[index], iq[places == index]
        if part.burst_length or part.codec.traits.keyed:
            ids = _of_bursts(part, x, run.generator(STREAM, side, label, index))
            yield index, F.pad(ids.where(ids >= 0, PAD), (1, 0), value=PROMPT)
            continue
        hop, count = part.codec.traits.hop, part.codec.token_count(signals.window)
        starts = math.ceil(min(hop, min(allowed, SHIFTED_TOKENS / count) / len(rows)))
        for start in range(starts):
            first = start * hop // starts
            cut = x[:, first : first + (x.shape[1] - first) // hop * hop] if first else x
            ids = part.encode(cut, run.seed_for(STREAM, side, label, start)).tokens
            yield index, ids if first else F.pad(ids, (1, 0), value=PROMPT)


def _of_bursts(part: Part, x: Tensor, generator: torch.Generator) -> Tensor:
    """Tokens (N, T), padded with -1, for a part whose windows `x` hold idle air."""
    codec = part.codec
    if codec.traits.keyed:
        if part.bursts:  # a window holds only a few pulses, so the prior learns from whole transmissions
            keys, length = (
                torch.randint(2**62, (TRAINS,), generator=generator),
                int(TRAIN_TOKENS * cast(Clocked, codec).symbol_period),
            )
            encoded = part.draw(part.given(keys, length), keys, length=length)  # type: ignore[arg-type]
            x = encoded.channel.apply(part.transmit(encoded, keys, length), None)
        tokens = codec.encode_prefix(x if part.bursts else part.receiver.undo(x), 0, 0).tokens
        # The last token's width was cut, and is no example.
        return tokens.where(F.pad(tokens >= 0, (0, 1))[:, 1:] | (torch.arange(tokens.shape[1]) == 0), -1)
    if codec.traits.symbols:  # what they share is given to the prior, and the rest is data
        return torch.multinomial(
            codec.weights.expand(TRAINS, -1), TRAIN_TOKENS // 4, True, generator=generator
        )
    pieces = x.unfold(1, min(PIECE, x.shape[1]), PIECE // 2).flatten(0, 1)
    lowest = power(pieces).unfold(1, BLOCK, BLOCK).mean(2).amin(1)
    pieces = pieces[lowest >= lowest.quantile(0.98) / 16]
    return part.encode(
        pieces
        * (
            part.pool.samples.gain.median()
            / pieces.abs().square().mean(1, keepdim=True).sqrt().clamp(min=1e-18)
        ),
        0,
    ).tokens


def _forgotten(part: Part, ids: Tensor, generator: torch.Generator) -> Tensor:
    """Rows like `ids` with new bits. Symbols are independent; other tokens follow only the last one."""
    codes, known = len(part.codec.weights), ids >= 0
    chances = part.codec.weights.repeat(codes, 1)
    if part.holds_noise or part.codec.traits.keyed:
        pairs = (ids[:, :-1] * codes + ids[:, 1:])[known[:, :-1] & known[:, 1:]]
        chances = pairs.bincount(minlength=codes**2).view(codes, codes) + 1e-3 * chances
    edges, u = (
        (chances / chances.sum(1, keepdim=True)).cumsum(1)[:, :-1],
        torch.rand(ids.shape, generator=generator),
    )
    drawn = [torch.multinomial(part.codec.weights, len(ids), True, generator=generator)]
    for column in u.T[1:]:
        drawn.append((edges[drawn[-1]] < column[:, None]).sum(1))
    return torch.stack(drawn, 1).where(known, ids)

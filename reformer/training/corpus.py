"""The token sequences that the prior learns from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.tokenizer import Tokenizer
from reformer.data.signals import Signals
from reformer.prior.transformer import PROMPT, PriorConfig
from reformer.training.burst_tokens import burst_tokens, without_bits
from reformer.training.presets import Preset
from reformer.training.run import Run

STREAM = 3  # of the run's random numbers
PAD = -100  # the target that cross-entropy ignores
VALIDATION_TOKENS = 1 << 15
SYMBOL_SAMPLES = 1 << 19  # of a class; demodulating more would cost more than the prior gains
SHIFTED_TOKENS = 1 << 17  # a class with fewer is tokenized again, from other starting samples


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
        generator = run.generator(STREAM)
        sides = [[(i, without_bits(tokenizer.parts[i], ids, generator)) for i, ids in each] for each in sides]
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
            ids = burst_tokens(part, x, run.generator(STREAM, side, label, index))
            yield index, F.pad(ids.where(ids >= 0, PAD), (1, 0), value=PROMPT)
            continue
        hop, count = part.codec.traits.hop, part.codec.token_count(signals.window)
        starts = math.ceil(min(hop, min(allowed, SHIFTED_TOKENS / count) / len(rows)))
        for start in range(starts):
            first = start * hop // starts
            cut = x[:, first : first + (x.shape[1] - first) // hop * hop] if first else x
            ids = part.encode(cut, run.seed_for(STREAM, side, label, start)).tokens
            yield index, ids if first else F.pad(ids, (1, 0), value=PROMPT)

"""The prior stage: next-token prediction on the tokenized windows."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reformer import ranks
from reformer.codecs.tokenizer import Tokenizer
from reformer.model import Curve
from reformer.prior.monai_net import MonaiPrior
from reformer.prior.transformer import PROMPT, Prior
from reformer.training.corpus import PAD, VALIDATION_TOKENS, Corpus
from reformer.training.loop import Stage, optimise, own_part
from reformer.training.presets import Preset
from reformer.training.run import Run

STREAM = 2  # of the run's random numbers
LEAST_GAIN = 0.005  # nats a token
GATE_CROPS = 64


def surprise(net: nn.Module, labels: Tensor, crops: Tensor, device: torch.device) -> Tensor:
    """Nats (B, T) of each next token, 0 for padding."""
    crops = crops.to(device)
    logits = net(labels.to(device), crops[:, :-1].clamp(min=PROMPT))
    return F.cross_entropy(logits.flatten(0, 1), crops[:, 1:].flatten(), reduction="none").view(
        len(crops), -1
    )


def train_prior(prior: Prior, data: Corpus, held: Corpus, preset: Preset, fresh: bool, run: Run) -> Curve:
    """Train `prior` in place. A `fresh` one has no weights worth starting from."""
    net: nn.Module = prior
    if preset.monai:
        net = monai = MonaiPrior(prior.config)
        if not fresh:
            monai.take_from(prior)
    net.to(run.device)
    if preset.tied:
        prior.head = prior.embed
    crop = min(preset.crop or prior.config.span, data.rows.shape[1] - 1)
    batch = math.ceil(preset.batch_tokens / crop)
    weights = torch.bincount(data.labels)[data.labels].double().rsqrt()

    generator = run.generator(STREAM)
    held_weights = torch.bincount(held.labels)[held.labels].double().rsqrt()
    held_count = min(VALIDATION_TOKENS, 2 * int(held.lengths.sum())) // crop + 1
    held_rows = torch.multinomial(held_weights, held_count, replacement=True, generator=generator)
    held_labels, held_crops = held.crops(held_rows, crop, generator)

    def loss(step: int) -> Tensor:
        rows = own_part(weights, batch, run.generator(STREAM, step))
        labels, crops = data.crops(rows, crop, run.generator(STREAM, step, ranks.rank()))
        return surprise(net, labels, crops, run.device).sum() / int((crops[:, 1:] != PAD).sum())

    def validate() -> float:
        parts = zip(held_labels.split(batch), held_crops.split(batch), strict=True)
        total = sum(float(surprise(net, *part, run.device).sum()) for part in parts)
        return total / int((held_crops[:, 1:] != PAD).sum())

    betas = 0.9, 0.98 if preset.paper else 0.95  # at the default's rate, a longer memory gives spikes
    optimizer = torch.optim.AdamW(net.parameters(), preset.learning_rate, betas, fused=True)
    steps = min(preset.max_steps, math.ceil(preset.epochs * int(data.lengths.sum()) / (batch * crop)))
    curve = optimise(Stage("prior", net, optimizer, steps, 1.0, loss, validate), run)
    if preset.monai:
        monai.give_to(prior)
    if preset.tied:
        prior.head = nn.Parameter(prior.embed.detach().clone())
    return curve


@torch.no_grad()
def forget_chance_patterns(
    prior: Prior, tokenizer: Tokenizer, held: Corpus, unseen: set[int], crop: int, run: Run
) -> None:
    """Where context does not help to predict held-out symbols, as with random data, draw them independently.

    Whatever such a part's logits had learned would be chance, and would mark its fakes. Only the `unseen`
    parts have windows in `held` that training did not use.
    """
    for label, part in enumerate(tokenizer.parts):
        rows = (held.labels == label).nonzero()[:, 0]
        if part.holds_noise or part.codec.traits.keyed:
            continue
        plain = part.codec.weights.log()
        if label in unseen:
            labels, crops = held.crops(rows.repeat(4)[:GATE_CROPS], crop, run.generator(STREAM))
            targets = crops[:, 1:]
            gains = (-plain[targets.clamp(min=0)] - surprise(prior, labels, crops, labels.device))[
                targets != PAD
            ]
            if gains.mean() > LEAST_GAIN + 3 * gains.std() / math.sqrt(
                min(len(gains), int(held.lengths[rows].sum()))
            ):
                continue
        prior.head[label], prior.head_bias[label, : len(plain)] = 0, plain

"""The last stage: trial fakes correct a model's levels, set its limits, and earn each class its verdict."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import as_key
from reformer.codecs.part import Part
from reformer.codecs.tokenizer import Tokenizer
from reformer.data.signals import Signals
from reformer.dsp.phasors import power
from reformer.dsp.spectrum import noise_ratio
from reformer.evaluation.fixed import fixed_content
from reformer.evaluation.verdict import judge
from reformer.model import Model
from reformer.prior.transformer import Prior
from reformer.quality import Quality
from reformer.sampling.sampler import Sampler
from reformer_kernels.backends import choose
from reformer_kernels.random import derive
from reformer_kernels.weights import Draw

TRIAL_FAKES, JUDGED_FAKES, JUDGED_WINDOWS = 600, 100, 200
STEERING_ROUNDS = 4
STEERING_RATE = 0.3  # a code's bias moves both the chance to enter it and to stay, so a full step overshoots
LEAST_DIVERGENCE = (
    0.02  # nats between the shares of codes in fakes and in real windows, that is worth steering
)
# Classes that lend each other their gains keep them this far from their own few windows', since a difference
# that chance made would give the class away.
LEVEL_SLACK_DB, LEVEL_ROUNDS = 0.6, 3


def _tokens(prior: Prior, index: int, count: int, keys: Tensor) -> Tensor:
    tokens = torch.full((len(keys), count), -1)
    choose("generate", keys.device)(prior.weights(), torch.full_like(keys, index), keys, tokens, Draw())
    return tokens


@torch.no_grad()
def settle_waveforms(model: Model, labels: list[int], log_shares: Tensor, seed: int) -> None:
    """For parts whose tokens hold the noise: keep the codes' real shares, and find the cleanest `snr_db`.

    A prior that stays a little too long in its gaps loses bursts, and with them the class's power.
    """
    keys, parts = derive(as_key(seed), torch.arange(TRIAL_FAKES // 3)), list(model.tokenizer.parts)
    for index, part in enumerate(parts):
        if part.label not in labels or part.codec.traits.symbols or not part.codec.traits.channel:
            continue
        codes, count = len(part.codec.weights), part.codec.token_count(model.window)
        bias, wanted, tried = model.prior.head_bias[index, :codes], log_shares[index, :codes], []
        for _ in range(STEERING_ROUNDS):
            tokens = _tokens(model.prior, index, count, keys)
            gap = wanted - ((tokens.flatten().bincount(minlength=codes) + 0.5) / tokens.numel()).log()
            tried.append((float(wanted.exp() @ gap), bias.clone(), tokens))
            if tried[-1][0] < LEAST_DIVERGENCE:
                break
            bias += STEERING_RATE * gap.clamp(-2, 2)
        _, bias[:], tokens = min(tried, key=lambda entry: entry[0])
        noise = noise_ratio(part.transmit(part.draw(tokens, keys), keys, model.window))
        parts[index] = replace(part, least_noise=max(float(noise.median()), part.least_noise))
    model.tokenizer = Tokenizer(parts)


def _fakes(model: Model, label: int, count: int, seed: int) -> Tensor:
    iq = torch.empty(count, model.window, dtype=torch.complex64)
    Sampler(model, seed=seed, device="cpu").fill(
        torch.view_as_real(iq).mT, torch.full((count,), label), torch.arange(count)
    )
    return iq


def judge_class(model: Model, data: Signals, label: int, seed: int) -> Quality:
    """Set the class's fakes against its windows, once they have their power."""
    own = data[data.labels == label]
    pauses = any(model.tokenizer.parts[index].burst_length for index in model.tokenizer.of_class(label))
    if model.tokenizer.keeps_channel_apart and not pauses:  # bursts have their captures' own levels
        _match_power(
            model, label, float(np.mean(np.square(np.linalg.norm(own.iq, axis=1), dtype=float))), seed
        )
    kind, real = model.tokenizer.main_part(label).codec.kind, own.iq[:: math.ceil(len(own) / JUDGED_WINDOWS)]
    found = judge(real, _fakes(model, label, JUDGED_FAKES, seed).numpy(), kind)
    return Quality(
        kind, found.verdict, found.reason, len(own), fixed_content(own.iq, own.recording) is not None
    )


def _match_power(model: Model, label: int, energy: float, seed: int) -> None:
    """Bring the mean `energy` of a window within LEVEL_SLACK_DB. Clipping makes that take a few rounds."""
    for _ in range(LEVEL_ROUNDS):
        made = float(power(_fakes(model, label, TRIAL_FAKES, seed)).double().sum(1).mean())
        error_db = 10 * math.log10(min(max(made / energy, 1e-6), 1e6))
        if abs(error_db) < 1.5 * LEVEL_SLACK_DB:
            return
        factor = 10 ** ((math.copysign(LEVEL_SLACK_DB, error_db) - error_db) / 20)
        model.tokenizer = Tokenizer(
            [_louder(p, factor) if p.label == label else p for p in model.tokenizer.parts]
        )


def _louder(part: Part, factor: float) -> Part:
    samples = replace(part.pool.samples, gain=part.pool.samples.gain * factor)
    receiver = replace(part.receiver, level=part.receiver.level * factor)
    return replace(part, pool=replace(part.pool, samples=samples), receiver=receiver)

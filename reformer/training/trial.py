"""The last stage: trial fakes correct a model's levels, set its limits, and earn each class its verdict."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import as_key
from reformer.channel.prompt import Prompt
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

TRIAL_FAKES, JUDGED_FAKES, JUDGED_WINDOWS = 400, 100, 200
STEERING_ROUNDS = 4
STEERING_RATE = 0.3  # a code's bias moves both the chance to enter it and to stay, so a full step overshoots
LEAST_DIVERGENCE = (
    0.02  # nats between the shares of codes in fakes and in real windows, that is worth steering
)
CLEAN_SHARE = 0.15  # of a waveform's draws, that meet its cleanest snr_db
# Classes that lend each other their gains keep them this far from their own few windows', since a difference
# that chance made would give the class away.
LEVEL_SLACK_DB = 0.7


def _tokens(prior: Prior, index: int, count: int, keys: Tensor) -> Tensor:
    tokens = torch.full((len(keys), count), -1)
    choose("generate", keys.device)(prior.weights(), torch.full_like(keys, index), keys, tokens, Draw())
    return tokens


@torch.no_grad()
def settle_waveforms(model: Model, labels: list[int], log_shares: Tensor, seed: int) -> None:
    """For parts whose tokens hold the noise: keep the codes' real shares, and find the cleanest `snr_db`.

    A prior that stays a little too long in its gaps loses bursts, and with them the class's power.
    """
    keys, parts = derive(as_key(seed), torch.arange(TRIAL_FAKES // 2)), list(model.tokenizer.parts)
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
        noise = noise_ratio(part.transmit(part.draw(tokens, keys, Prompt()), keys, model.window))
        parts[index] = replace(
            part, least_noise=max(0.9 * float(noise.quantile(CLEAN_SHARE)), part.least_noise)
        )
    model.tokenizer = Tokenizer(parts)


def _fakes(model: Model, label: int, count: int, seed: int) -> Tensor:
    iq = torch.empty(count, model.window, dtype=torch.complex64)
    Sampler(model, seed=seed, device="cpu").fill(
        torch.view_as_real(iq).mT, torch.full((count,), label), torch.arange(count)
    )
    return iq


def judge_class(model: Model, data: Signals, label: int, seed: int) -> Quality:
    """Bring the class's fakes to its windows' power, and set them against those windows."""
    rows = np.flatnonzero(data.labels == label)
    rows = rows[:: -(-len(rows) // 2048)]
    real = torch.from_numpy(data.iq[rows])
    fakes = _fakes(model, label, TRIAL_FAKES if model.tokenizer.keeps_channel_apart else JUDGED_FAKES, seed)
    error_db = 10 * float(
        (power(fakes).double().mean() / power(real).double().mean()).clamp(1e-6, 1e6).log10()
    )
    if abs(error_db) > LEVEL_SLACK_DB and model.tokenizer.keeps_channel_apart:
        factor = 10 ** ((np.clip(error_db, -LEVEL_SLACK_DB, LEVEL_SLACK_DB) - error_db) / 20)
        model.tokenizer = Tokenizer(
            [_louder(p, factor) if p.label == label else p for p in model.tokenizer.parts]
        )
        fakes = _fakes(model, label, JUDGED_FAKES, seed)
    kind = model.tokenizer.main_part(label).codec.kind
    found = judge(real[:: -(-len(real) // JUDGED_WINDOWS)].numpy(), fakes[:JUDGED_FAKES].numpy(), kind)
    own = data[data.labels == label]
    fixed = fixed_content(own.iq, own.recording) is not None
    return Quality(kind, found.verdict, found.reason, len(own), fixed)


def _louder(part: Part, factor: float) -> Part:
    samples = replace(part.pool.samples, gain=part.pool.samples.gain * factor)
    return replace(part, pool=replace(part.pool, samples=samples))

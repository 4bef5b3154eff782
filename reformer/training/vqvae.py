"""The tokenizer stage of the paper's presets."""

import copy

import torch
from torch import Tensor

from reformer import ranks
from reformer.channel.pool import Pool
from reformer.channel.state import Channel
from reformer.codecs.part import Part
from reformer.codecs.tokenizer import Tokenizer
from reformer.codecs.vqvae.codec import LAYOUT, VqvaeCodec
from reformer.codecs.vqvae.network import VQVAE
from reformer.data.signals import Signals
from reformer.model import Curve, Model
from reformer.store import rebuild, stored
from reformer.training.loop import Stage, optimise, own_part
from reformer.training.run import Run

STREAM = 1  # of the run's random numbers
BATCH_SAMPLES = 8 * 1024
LEARNING_RATE = 5e-3
REVIVE_STEPS = 100
EPOCHS, MAX_STEPS = 400, 4000
VALIDATION_WINDOWS = 64


def class_peaks(data: Signals) -> Tensor:
    """The largest |I| or |Q| in each class."""
    values = data.iq.view("float32")
    tops = torch.from_numpy(values.max(1)).maximum(-torch.from_numpy(values.min(1)))
    return tops.new_zeros(len(data.classes)).scatter_reduce(0, torch.from_numpy(data.labels), tops, "amax")


def train_vqvae(
    rest: Signals, held: Signals, peaks: Tensor, quantizer: str, init: Model | None, run: Run
) -> tuple[Tokenizer, Curve]:
    """One codec for all classes, each of which it sees divided by its peak."""
    old = copy.deepcopy(stored(LAYOUT, init.tokenizer.parts[0].codec)) if init else None
    codec = rebuild(LAYOUT, old) if old else VqvaeCodec(VQVAE(quantizer))
    curve = _train(codec.network, rest, held, peaks, run)
    codec.network.cpu()
    parts = [
        Part(label, codec, Pool(Channel.ideal(1, gain=peak)), scale=float(peak))
        for label, peak in enumerate(peaks[:, None])
    ]
    return Tokenizer(parts), curve


def _train(vqvae: VQVAE, data: Signals, held: Signals, peaks: Tensor, run: Run) -> Curve:
    iq, labels = torch.from_numpy(data.iq), torch.from_numpy(data.labels)
    weights = torch.bincount(labels)[labels].double().rsqrt()
    batch = BATCH_SAMPLES // data.window
    rows = torch.randperm(len(held), generator=run.generator(STREAM))[:VALIDATION_WINDOWS]
    held_iq = torch.from_numpy(held.iq)[rows] / peaks[torch.from_numpy(held.labels)[rows], None]
    vqvae.to(run.device).to(memory_format=torch.channels_last)

    def loss(step: int) -> Tensor:
        generator = run.generator(STREAM, step)
        if step and step % REVIVE_STEPS == 0:
            vqvae.quantizer.revive(generator)
        rows = own_part(weights, batch, generator)
        noise = run.generator(STREAM, step, ranks.rank(), device=run.device)
        return vqvae.loss((iq[rows] / peaks[labels[rows], None]).to(run.device), noise)

    def validate() -> float:
        x = held_iq.to(run.device)
        return float(torch.view_as_real(vqvae.decode(vqvae.encode(x, 0), data.window) - x).square().mean())

    optimizer = torch.optim.Adam(vqvae.parameters(), LEARNING_RATE, fused=True)
    steps = min(MAX_STEPS, max(1, EPOCHS * len(data) // batch))
    return optimise(Stage("tokenizer", vqvae, optimizer, steps, 0.25, loss, validate), run)

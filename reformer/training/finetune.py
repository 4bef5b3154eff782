"""Starting from a trained model."""

import torch

from reformer.codecs.tokenizer import Tokenizer
from reformer.data.signals import Signals
from reformer.model import Model
from reformer.prior.transformer import Prior
from reformer.sampling.batch import sample_signals

REHEARSAL_SAMPLES = 1 << 19  # of each class that the new data lacks


def with_rehearsal(model: Model, data: Signals, device: torch.device) -> Signals:
    """`data` plus fakes of the model's other classes, so that they are not forgotten. Old labels stay."""
    if data.window != model.window:
        raise ValueError(f"the model's windows have {model.window} samples, not {data.window}")
    absent = [name for name in model.classes if name not in data.classes]
    fakes = (
        [sample_signals(model, REHEARSAL_SAMPLES // model.window, absent, seed=0, device=device)]
        if absent
        else []
    )
    order = Signals(data.iq[:1], [0], model.classes, sample_rate=model.sample_rate)
    joined = Signals.concatenate([order, data, *fakes])[1:]
    joined.sample_rate = model.sample_rate or data.sample_rate
    return joined


@torch.no_grad()
def inherit(prior: Prior, tokenizer: Tokenizer, init: Model, new: list[str]) -> None:
    """Copy the blocks, and the tables of a shared codebook or of the parts whose classes are not `new`."""
    old = init.prior
    prompts: dict[int, int] = {}  # new part -> old
    kept: dict[int, int] = {}
    for label, name in enumerate(init.classes):
        pairs = dict(zip(tokenizer.of_class(label), init.tokenizer.of_class(label), strict=False))
        prompts |= pairs
        kept |= {} if name in new else pairs
    tables = ("embed", "head", "head_bias")
    shared = {name: tensor for name, tensor in old.state_dict().items() if name not in ("prompt", *tables)}
    prior.load_state_dict(shared, strict=False)
    prior.prompt[list(prompts)] = old.prompt[list(prompts.values())]
    for book, old_book in kept.items() if prior.config.relative else [(0, 0)]:
        for name in tables:
            codes = old.config.codes[old_book]
            getattr(prior, name)[book, :codes] = getattr(old, name)[old_book, :codes]

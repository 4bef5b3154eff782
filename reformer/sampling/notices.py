"""Warnings about what a class cannot do as asked. Each is given once for a model, not at every call."""

import logging
from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reformer.channel.prompt import Prompt
from reformer.dsp.phasors import derotate
from reformer.dsp.resample import anti_alias
from reformer.dsp.spectrum import noise_floor, spectrum
from reformer.model import Model
from reformer.sampling.options import Options

MOST_CUT = 0.05  # of a signal's power, that a lower sample rate may take off unremarked
log = logging.getLogger(__name__)
_said: WeakKeyDictionary[Model, set[Hashable]] = WeakKeyDictionary()


def _is_new(model: Model, *topic: Hashable) -> bool:
    said = _said.setdefault(model, set())
    new = topic not in said
    said.add(topic)
    return new


def say_what_is_capped(
    model: Model, prompt: Prompt, labels: Tensor, asked: Tensor, delivered: Tensor
) -> None:
    """From each fake's class, the SNR that it was to have, and the one that it has."""
    if not (capped := delivered < asked).any():
        return
    for label in labels[capped].unique().tolist():
        if _is_new(model, "capped", label, prompt.ranges["snr_db"]):
            own = labels == label
            ends = dict.fromkeys(f"{float(end):.1f}" for end in delivered[own & capped].aminmax())
            log.warning(
                f"snr_db is capped at {' to '.join(ends)} dB in {int((own & capped).sum())} of "
                f"{int(own.sum())} fakes of {model.classes[label]!r}, which the model can make no cleaner"
            )


def say_what_is_cut(
    model: Model, options: Options, labels: Tensor, trial: Callable[[int], tuple[Tensor, Tensor]]
) -> None:
    """`trial` makes fakes of a class at the model's own rate, and gives their carriers."""
    centred = "frequency_offset" in options.prompt or options.channel == "none"
    for label in labels.tolist():
        if _is_new(model, "cut", label, options.step, centred):
            iq, carriers = trial(label)
            density = spectrum(derotate(iq, carriers) if centred else iq).mean(0) - noise_floor(iq).mean()
            passed = anti_alias(torch.fft.fftfreq(len(density)), options.step).square()
            if (cut := 1 - float(density @ passed / density.sum())) > MOST_CUT:
                log.warning(
                    f"sample_rate {options.sample_rate:.10g} Hz is too low for {model.classes[label]!r}: "
                    f"{min(cut, 1):.0%} of its power is filtered off"
                )

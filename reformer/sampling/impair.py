"""What classic augmentation can make of a prompt: real windows with its impairments added to their own."""

from typing import Any

import numpy as np
import torch

from reformer.arguments import as_key
from reformer.channel.activity import Activity, measure_activity
from reformer.channel.arrival import arrival, retuned
from reformer.channel.prompt import LIMITS, Prompt
from reformer.channel.propagation import source_length
from reformer.channel.receiver import Receiver
from reformer.channel.snr import at_snr
from reformer.channel.state import Channel
from reformer.data.signals import Signals, allocate
from reformer.dsp.phasors import normalised, rms
from reformer.dsp.resample import mirrored
from reformer.dsp.spectrum import band_centre
from reformer.sampling.sampler import DECODE_SAMPLES
from reformer_kernels.precision import float32
from reformer_kernels.random import derive


def prompt_in(options: dict[str, Any]) -> Prompt:
    """The prompt among the options of `sample_batch`."""
    return Prompt.of(**{name: value for name, value in options.items() if name in LIMITS})


@float32()
def impaired(real: Signals, n: int, seed: int, prompt: Prompt, step: float = 1.0) -> Signals:
    """`n` windows for each class, its own in turn, each through a new draw of the prompt.

    A window's carrier is taken to be the middle of its band. One that is noisier than `snr_db` stays so.
    `step` is the windows' sample rate over the new one.
    """
    members = [np.flatnonzero(real.labels == label) for label in np.unique(real.labels)]
    rows = np.concatenate([own[np.arange(n) % len(own)] for own in members])
    iq = allocate(len(rows), real.window, "ask for fewer")
    beyond = max(0, source_length(prompt, real.window, step) - real.window)
    for numbers in torch.arange(len(rows)).split(max(1, DECODE_SAMPLES["cpu"] // (real.window + beyond))):
        x, keys = torch.from_numpy(real.iq[rows[numbers.numpy()]]), derive(as_key(seed), numbers)
        asked, channel = prompt.draw(keys, numbers), Channel.ideal(len(x), gain=rms(x))
        if "frequency_offset" in asked:
            asked["frequency_offset"] = asked["frequency_offset"] - band_centre(x) * step
        x = mirrored(normalised(x), 0, beyond)
        activity = measure_activity(x) if "snr_db" in asked else Activity(None, None)
        x, activity, offset = arrival(x, activity, channel, prompt, asked, derive(keys, 0), real.window, step)
        if "snr_db" in asked:
            x = at_snr(x, activity, channel, Receiver(), asked["snr_db"], derive(keys, 1))[0]
        else:
            x = channel.front_end(x, None)
        iq[numbers] = retuned(x, offset, asked)[0]
    return Signals(iq, real.labels[rows], real.classes)

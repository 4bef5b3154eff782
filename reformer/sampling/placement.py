"""Where a sampling job runs: on the CPU engine, unless a GPU has working kernels and is the faster.

The rule reads the model and the size of the job, never a clock or the number of threads, so a seeded call
takes the same path each time.
"""

import torch

from reformer import ranks
from reformer.model import Model
from reformer.ranks import CPU
from reformer_kernels import native
from reformer_kernels.backends import probe, say_once

# What one core takes, in seconds: for a sample's decoding, and for a token in a layer and for each of its
# weights. They are fitted to the figures of docs/speed.md.
SAMPLE_SECONDS, LAYER_SECONDS, WEIGHT_SECONDS = 1.5e-8, 3e-7, 7e-12
WORTH_A_GPU = 8.0  # core-seconds: what eight cores do while CUDA starts up
FEWEST_FAKES = 128  # a GPU is slower than a core on one sequence, and wins by running many at once


def core_seconds(model: Model, labels: list[int], count: int, length: int) -> float:
    """About what the CPU engine needs for `count` fakes that are shared evenly among `labels`."""
    w, seconds = model.weights(CPU), 0.0
    token_seconds = w.layers * (LAYER_SECONDS + 12 * w.width**2 * WEIGHT_SECONDS)
    for index, part in enumerate(model.tokenizer.parts):
        if part.label in labels and w.head[index % len(w.head)].any():  # others skip the layers
            seconds += part.share * part.token_count(length) * token_seconds / len(labels)
    return count * (seconds + length * SAMPLE_SECONDS)


def place(
    asked: torch.device | None, backend: str, model: Model, labels: list[int], count: int, length: int
) -> torch.device:
    """The device that makes the fakes. It may differ from the one `asked` for, which then receives them."""
    if asked is None and count >= FEWEST_FAKES and core_seconds(model, labels, count, length) > WORTH_A_GPU:
        asked = ranks.pick_device(None)
    if asked is None or asked.type != "cuda":
        return CPU  # other devices have no kernels, and may lack float64
    if backend == "auto" and (reason := probe("generate", asked)[1]) and not native.unavailable():
        say_once(f"sampling on the CPU engine, since {reason}")
        return CPU
    return asked

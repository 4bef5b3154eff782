"""Scenes as spectrogram images with YOLO's labels. Time runs to the right, and frequency upwards."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from reformer.arguments import whole
from reformer.dsp.phasors import power
from reformer.scenes.boxes import Box

IMAGE_SIZE = 512
MOST_PIXELS = 8192  # a side
BLACK_DB, WHITE_DB = -5, 45  # over the floor
FLOOR = 0.25  # the quantile of an image that is taken for its floor, since signals may fill half of it
FRAME_SAMPLES = 1 << 16  # transformed at a time


def check_size(size: int) -> int:
    if whole("image_size", size, 8) > MOST_PIXELS:
        raise ValueError(f"image_size must be at most {MOST_PIXELS}, not {size}")
    return size


def spectrogram(pieces: Iterable[Tensor], length: int, size: int) -> Tensor:
    """(size, size) from 0 to 1, of a scene of `length` samples that comes in consecutive `pieces`.

    A column is the mean power of the Hann-tapered frames of `size` samples that are centred in it. They
    overlap by half or more, so that no pulse falls between them.
    """
    each = -(-2 * length // size**2)  # frames a column
    hop, at_once = length / (size * each), max(1, FRAME_SAMPLES // size)
    # Row r is centred on r + 1/2 bins above the band's edge, so that the image spans the band exactly.
    turning = torch.exp(1j * torch.pi * (1 - 1 / size) * torch.arange(size).double())
    taper = torch.hann_window(size) * turning.to(torch.complex64)
    image, done, first = torch.zeros(size, size), 0, 0
    held = torch.zeros(size // 2, dtype=torch.complex64)  # samples from `first` on, of the scene padded so
    for piece in chain(pieces, [torch.zeros(size, dtype=torch.complex64)]):
        held = torch.cat([held, piece])
        ready = min(math.ceil((first + len(held) - size + 1) / hop - 0.5), size * each)
        for low in range(done, ready, at_once):
            frames = torch.arange(low, min(low + at_once, ready))
            starts = (((frames.double() + 0.5) * hop).long() - first).clamp(0, len(held) - size)
            powers = power(torch.fft.fft(held.unfold(0, size, 1).index_select(0, starts).mul_(taper)))
            image.index_add_(0, frames // each, powers)
        done, first, held = max(done, ready), first + len(held[:-size]), held[-size:]
    decibels = 10 * image.T.flip(0).clamp(min=1e-36).log10()
    floor = float(np.quantile(decibels.numpy(), FLOOR, method="lower"))
    return ((decibels - floor - BLACK_DB) / (WHITE_DB - BLACK_DB)).clamp(0, 1)


def yolo_rows(boxes: Sequence[Box], classes: list[str], length: int, sample_rate: float) -> np.ndarray:
    """(K, 5): each box's class index, and its centre x and y, width and height as shares of the image."""
    rows = [
        (
            classes.index(box.label),
            (box.start + box.stop) / 2 / length,
            0.5 - (box.low + box.high) / 2 / sample_rate,
            (box.stop - box.start) / length,
            (box.high - box.low) / sample_rate,
        )
        for box in boxes
    ]
    return np.reshape(rows, (-1, 5))

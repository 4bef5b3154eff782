"""`SceneDataset`: endless fresh scenes for training a detector in PyTorch."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer.data.signals import allocate
from reformer.model import Model
from reformer.sampling.endless import Endless
from reformer.scenes.boxes import Box
from reformer.scenes.compose import BATCH_SEGMENTS, Segment, samples_of
from reformer.scenes.images import check_size, spectrogram, yolo_rows
from reformer.scenes.scenes import composer_of
from reformer_kernels.precision import float32


class SceneDataset(Endless[tuple[Tensor, Tensor]]):
    """Yields (scene, boxes) without end. Every worker, rank and new iteration has its own stream.

    A scene is float32 (2, length), I then Q; or with `image_size` its spectrogram (1, size, size), 0 to 1.
    Its boxes are float32 (most signals, 5), as in YOLO's labels: an index into `classes`, then centre x and
    y, width and height as shares of the spectrogram. Rows of -1 fill them up, so that they can be batched.
    Other options are those of `sample_scenes`. Scenes are made on the CPU unless `device` says otherwise.
    """

    def __init__(
        self,
        model: Model,
        *,
        image_size: int | None = None,
        classes: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        self.composer = composer_of(model, classes, {"device": "cpu", **options}, ["image_size"])
        self.classes = self.composer.source.classes
        self.image_size = None if image_size is None else check_size(image_size)
        if image_size is None:
            allocate(1, self.composer.length, "ask for shorter scenes, or for images")
        super().__init__(seed)

    def _items(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        count = 1  # few at first, so that the first batch comes soon
        while True:
            count = min(4 * count, BATCH_SEGMENTS)
            segments = self.composer.segments(int(rng.integers(2**63)), range(count))
            yield from (self._item(pieces) for _, pieces in groupby(segments, lambda segment: segment.scene))

    @float32()
    def _item(self, segments: Iterator[Segment]) -> tuple[Tensor, Tensor]:
        composer = self.composer
        boxes: list[Box] = []
        pieces = samples_of(segments, boxes)
        if self.image_size:
            scene = spectrogram(pieces, composer.length, self.image_size)[None]
        else:
            planar, first = np.empty((2, composer.length), np.float32), 0
            for iq in map(Tensor.numpy, pieces):
                own = slice(first, first := first + len(iq))
                planar[0, own], planar[1, own] = iq.real, iq.imag
            scene = torch.from_numpy(planar)
        rows = np.full((composer.signals[1], 5), -1, np.float32)
        rows[: len(boxes)] = yolo_rows(boxes, self.classes, composer.length, composer.sample_rate)
        return scene, torch.from_numpy(rows)

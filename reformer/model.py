"""`Model`: a tokenizer, a prior, and what is known of each class."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer import model_file
from reformer.codecs.tokenizer import Tokenizer
from reformer.data.signals import Signals, as_array
from reformer.files import StrPath
from reformer.prior.transformer import Prior
from reformer.quality import Quality
from reformer.threads import guard_forks
from reformer_kernels.precision import float32
from reformer_kernels.weights import Weights

Curve = list[tuple[int, float, float]]  # (step, training loss, validation loss)
BUNDLED = Path(__file__).with_name("bundled.safetensors")
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Model:
    """Make one with `train` or `load`."""

    preset: str
    classes: list[str]
    window: int
    sample_rate: float | None
    tokenizer: Tokenizer = field(repr=False)
    prior: Prior = field(repr=False)
    history: dict[str, Curve] = field(repr=False)
    quality: dict[str, Quality] = field(default_factory=dict, repr=False)
    _named: set[str] = field(default_factory=set, init=False, repr=False)
    _weights: dict[torch.device, Weights] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        guard_forks()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_weights": {}}  # a worker process must not be sent a GPU's copies

    @property
    def codes(self) -> list[int]:
        """The size of each class's codebook, over all its parts."""
        sizes = self.tokenizer.codes
        return [sum(sizes[i] for i in self.tokenizer.of_class(label)) for label in range(len(self.classes))]

    @property
    def poor(self) -> list[str]:
        """The classes whose fakes are poor."""
        return [name for name, quality in self.quality.items() if quality.verdict == "poor"]

    def name_poor_classes(self, labels: Tensor) -> None:
        """Warn, once for each, of those among `labels`."""
        for name in self.poor:
            if name not in self._named and (labels == self.classes.index(name)).any():
                self._named.add(name)
                log.warning("Fakes of %r are poor: %s", name, self.quality[name].reason)

    def weights(self, device: torch.device) -> Weights:
        if device not in self._weights:
            self._weights[device] = self.prior.weights().to(device)
        return self._weights[device]

    def labels(self, classes: Any) -> Tensor:
        """Indices (N,) from a class name or index, or from a sequence or tensor of them."""
        given = classes if isinstance(classes, list | tuple | range) else np.atleast_1d(as_array(classes))
        if isinstance(given, np.ndarray) and given.ndim != 1:
            raise ValueError(f"labels must have one dimension, not shape {given.shape}")
        lookup: dict[Any, int] = {name: label for label, name in enumerate(self.classes)}
        lookup |= {label: label for label in range(len(self.classes))}
        labels = []
        for item in given.tolist() if isinstance(given, np.ndarray) else given:
            item = item.tolist() if hasattr(item, "tolist") else item
            if type(item) not in (str, int):
                raise TypeError(f"a class is a name or an index, not {item!r}")
            if item not in lookup:
                raise ValueError(f"unknown class {item!r}: the model has {self.classes}")
            labels.append(lookup[item])
        return torch.tensor(labels, dtype=torch.long)

    def chosen(self, classes: Any) -> Tensor:
        """The distinct labels of `classes` in their order; all the model's for None."""
        labels = self.labels(range(len(self.classes)) if classes is None else classes)
        if not len(labels):
            raise ValueError("there are no classes to sample")
        return torch.tensor(list(dict.fromkeys(labels.tolist())))

    def labels_of(self, signals: Signals) -> Tensor:
        """The model's index of each window's class, matched by name."""
        if not isinstance(signals, Signals):
            raise TypeError(f"expected Signals, not {type(signals).__name__}")
        if signals.window != self.window:
            raise ValueError(f"the model's windows have {self.window} samples, not {signals.window}")
        used, places = np.unique(signals.labels, return_inverse=True)
        return self.labels([signals.classes[label] for label in used])[places]

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        model_file.write(vars(self), path, overwrite)


@float32()
def load(path: StrPath | None = None) -> Model:
    """The model in a file; with no path, the bundled one, which was trained on the paper's six classes."""
    return Model(**model_file.read(BUNDLED if path is None else path))

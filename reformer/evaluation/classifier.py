"""Train any classifier of windows for a fixed number of steps, and score it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from reformer.arguments import whole
from reformer.data.signals import Signals
from reformer.evaluation.augment import augment
from reformer.evaluation.networks import Cnn
from reformer.evaluation.sets import balance, relabel
from reformer.ranks import CPU, Device, pick_device
from reformer_kernels.precision import float32

Network = Callable[[int, int], nn.Module]  # (classes, window) -> a module from (N, 2, L) to logits

STEPS = 1500
BATCH = 32


@dataclass
class Classifier:
    """A trained network, kept on the CPU. The signals that it scores are matched to its classes by name."""

    network: nn.Module
    classes: list[str]
    device: torch.device = CPU  # where it scores

    def logits(self, signals: Signals) -> np.ndarray:
        return self._run(self.network, signals)

    def features(self, signals: Signals) -> np.ndarray:
        if not isinstance(self.network, Cnn):
            raise TypeError(f"features come from a Cnn, not from {type(self.network).__name__}")
        return self._run(self.network.features, signals)

    def correct(self, signals: Signals) -> np.ndarray:
        """Mask of the windows that are classified right."""
        return self.logits(signals).argmax(1) == relabel(signals, self.classes).labels

    def accuracy(self, signals: Signals) -> float:
        """The mean over classes of the share classified right."""
        return float(np.average(self.correct(signals), weights=balance(signals.labels)))

    def confusion(self, signals: Signals) -> np.ndarray:
        """Counts of windows, with a row for each true class and a column for each predicted one."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        if len(signals):
            np.add.at(counts, (relabel(signals, self.classes).labels, self.logits(signals).argmax(1)), 1)
        return counts

    @float32()
    @torch.no_grad()
    def _run(self, function: Callable[[Tensor], Tensor], signals: Signals) -> np.ndarray:
        if not len(signals):
            raise ValueError("there are no windows to classify")
        size = max(1, (2**14 if self.device == CPU else 2**18) // signals.window)  # a CPU's cache bounds it
        chunks = (signals[first : first + size].planar() for first in range(0, len(signals), size))
        with _moved(self.network, self.device):
            return torch.cat([function(torch.from_numpy(x).to(self.device)).cpu() for x in chunks]).numpy()


@float32()
def fit(
    signals: Signals,
    network: Network = Cnn,
    *,
    steps: int = STEPS,
    seed: int = 0,
    augmentations: Collection[str] = (),
    weights: np.ndarray | None = None,
    device: Device = None,
) -> Classifier:
    """Train a new `network`. Windows are drawn by `weights`, or else equally often from each class."""
    if not len(signals):
        raise ValueError("there are no windows to train a classifier on")
    where = pick_device(device)
    iq, labels = torch.from_numpy(np.require(signals.iq, requirements="W")), torch.tensor(signals.labels)
    edges = torch.from_numpy(np.cumsum(balance(signals.labels) if weights is None else weights, dtype=float))

    def draw() -> tuple[Tensor, Tensor]:
        rows = torch.searchsorted(edges, torch.rand(BATCH, dtype=torch.float64) * edges[-1])
        windows = augment(iq[rows], augmentations).to(where)
        return _planar(windows, isinstance(module, Cnn)), labels[rows].to(where)

    with seeded(seed, where):
        module = network(len(signals.classes), signals.window)
        with _moved(module, where):
            optimise(module, draw, steps)
    return Classifier(module, list(signals.classes), where)


def optimise(network: nn.Module, draw: Callable[[], tuple[Tensor, Tensor]], steps: int) -> None:
    """Minimise cross-entropy with AdamW, and with Muon on a Cnn's hidden layers. Ends in eval mode."""
    steps = whole("a classifier's steps", steps, 1)
    hidden, rate = (network.hidden, 0.02) if isinstance(network, Cnn) else ([], 2e-3)
    momenta = [torch.zeros_like(weight) for weight in hidden]
    others = [p for p in network.parameters() if all(p is not weight for weight in hidden)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), fused=True)
    network.train()
    for step in range(steps):
        pace = min((step + 1) / 30, 1, 2 * (1 - step / steps))
        adam.param_groups[0]["lr"] = rate * pace
        x, labels = draw()
        with torch.enable_grad():
            loss = nn.functional.cross_entropy(network(x), labels)
        if not loss.isfinite():
            raise ValueError(f"the classifier diverged at step {step}: its loss is {loss.item()}")
        network.zero_grad()
        loss.backward()
        adam.step()
        for weight, momentum in zip(hidden, momenta, strict=True):
            _muon_step(weight, momentum, 0.1 * pace)
    network.eval()


@torch.no_grad()
def _muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """As torch.optim.Muon, but in float32: its bfloat16 products are slow on most CPUs."""
    assert weight.grad is not None
    x = weight.grad.lerp_(momentum.lerp_(weight.grad, 0.1), 0.9)
    x /= x.norm() + 1e-12
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    weight.mul_(1 - 0.02 * rate).sub_(x, alpha=rate)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's generators of the CPU and of a GPU inside the block, and put their states back after."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)):
            generator.manual_seed(whole("seed", seed, 0) % 2**64)
        yield


@contextmanager
def _moved(network: nn.Module, device: torch.device) -> Iterator[None]:
    network.to(device)
    try:
        yield
    finally:
        network.cpu()


def _planar(iq: Tensor, any_strides: bool) -> Tensor:
    planar = torch.view_as_real(iq).transpose(1, 2)
    return planar if any_strides else planar.contiguous()

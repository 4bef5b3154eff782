"""ReFormer learns from labelled I/Q windows and generates new ones.

Names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reformer.data.load import load_signals
    from reformer.data.signals import Signals
    from reformer.data.synth import make_dataset
    from reformer.evaluation.gain import gain
    from reformer.evaluation.report import evaluate
    from reformer.model import Model, load
    from reformer.sampling.batch import sample_batch, sample_signals
    from reformer.sampling.dataset import FakeDataset
    from reformer.scenes.dataset import SceneDataset
    from reformer.scenes.scenes import Scenes, load_scenes, sample_scenes
    from reformer.tokens import decode, encode
    from reformer.training.train import train

_HOMES = {
    "FakeDataset": "sampling.dataset",
    "Model": "model",
    "SceneDataset": "scenes.dataset",
    "Scenes": "scenes.scenes",
    "Signals": "data.signals",
    "decode": "tokens",
    "encode": "tokens",
    "evaluate": "evaluation.report",
    "gain": "evaluation.gain",
    "load": "model",
    "load_scenes": "scenes.scenes",
    "load_signals": "data.load",
    "make_dataset": "data.synth",
    "sample_batch": "sampling.batch",
    "sample_scenes": "scenes.scenes",
    "sample_signals": "sampling.batch",
    "train": "training.train",
}
__all__ = [
    "FakeDataset",
    "Model",
    "SceneDataset",
    "Scenes",
    "Signals",
    "decode",
    "encode",
    "evaluate",
    "gain",
    "load",
    "load_scenes",
    "load_signals",
    "make_dataset",
    "sample_batch",
    "sample_scenes",
    "sample_signals",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reformer' has no attribute {name!r}")
    return getattr(import_module(f"reformer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

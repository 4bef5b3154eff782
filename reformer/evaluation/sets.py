"""Match sets of signals by class name, and pick from them."""

import numpy as np

from reformer.data.fields import FAKE
from reformer.data.signals import Signals


def present(signals: Signals) -> list[str]:
    """The names of the classes that have windows."""
    return [signals.classes[label] for label in np.unique(signals.labels)]


def relabel(signals: Signals, classes: list[str]) -> Signals:
    """The same windows, with labels that index `classes`."""
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in signals.classes])[signals.labels]
    if (labels < 0).any():
        name = signals.classes[signals.labels[labels.argmin()]]
        raise ValueError(f"class {name!r} is not among the real signals' classes {classes}")
    renamed = signals[:]
    renamed.labels, renamed.classes = labels, list(classes)
    return renamed


def comparable(signals: Signals, real: Signals, role: str) -> Signals:
    """`signals` with the labels of `real`, after checking that they can be set beside each other."""
    for name, part in (("real signals", real), (role, signals)):
        if not isinstance(part, Signals):
            raise TypeError(f"the {name} must be Signals, not {type(part).__name__}")
        if not len(part):
            raise ValueError(f"the {name} hold no windows")
    if signals.window != real.window:
        raise ValueError(f"the {role} have windows of {signals.window} samples, the real ones {real.window}")
    if signals.sample_rate and real.sample_rate and not np.isclose(signals.sample_rate, real.sample_rate):
        raise ValueError(f"the {role} are at {signals.sample_rate:g} Hz, the real ones {real.sample_rate:g}")
    return relabel(signals, present(real))


def recorded(signals: Signals, role: str, notes: list[str]) -> Signals:
    """Without the windows that are marked as a model's fakes, unless all are. `notes` is told of either."""
    fake = np.zeros(len(signals), bool) if signals.synthetic is None else signals.synthetic == FAKE
    if fake.all():
        notes.append(f"The {role} are marked as a model's fakes.")
    elif fake.any():
        notes.append(f"Left out {fake.sum()} of the {role}, which are marked as a model's fakes.")
        return signals[~fake]
    return signals


def balance(labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 and give each class that is present the same share."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def by_class(signals: Signals) -> list[Signals]:
    return [signals[signals.labels == label] for label in range(len(signals.classes))]


def only(signals: Signals, classes: list[str]) -> Signals:
    return signals[np.array([name in classes for name in signals.classes])[signals.labels]]


def thin(signals: Signals, most: int, seed: int) -> Signals:
    """At most `most` windows of each class, drawn at random and kept in order."""
    order = np.random.default_rng(seed).permutation(len(signals))
    kept = [order[signals.labels[order] == label][:most] for label in range(len(signals.classes))]
    return signals[np.sort(np.concatenate(kept))]

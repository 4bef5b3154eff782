"""What the outside benchmark needs of a set that no generator changes, cached on disk.

Each seed halves a set. The *reference* half trains the recogniser, tunes the receivers and tests the
few-shot classifiers. The generator's windows are drawn from the *pool*, the other half. So the pool is
held-out real to every judge, and comes from the same recordings as the windows behind the fakes.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

import reformer
from benchmarks.records import Records
from reformer import Signals
from reformer.data.split import split
from reformer.evaluation.classifier import STEPS, Classifier, fit
from reformer.evaluation.gain import choose_augmentations, train_arm
from reformer.evaluation.networks import Cnn
from reformer.evaluation.overlap import with_origins
from reformer.evaluation.sets import thin
from reformer.files import atomic

MOST = 500  # windows a class in each half
# With fewer recordings in a class, whole ones would test the receiver and not the signal: such a set is
# split into stretches of a few windows.
FEWEST_RECORDINGS = 4
STRETCH = 4


def save_signals(signals: Signals, path: Path) -> None:
    """As plain arrays, so that a change of the loader changes no cached window."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path, overwrite=True) as partial:
        np.savez(partial, iq=signals.iq, labels=signals.labels, classes=signals.classes, **signals.fields())


def read_signals(path: Path) -> Signals:
    with np.load(path) as arrays:
        return Signals(**arrays)


@dataclass
class Baseline:
    """One seed's halves of one set, and the classifiers that are trained on real windows alone."""

    source: Path
    snr_floor: float | None
    seed: int
    cache: Path
    steps: int = STEPS

    @cached_property
    def name(self) -> str:
        """The set's name, with the SNR floor if the set records SNR."""
        if self.snr_floor is None:
            return self.source.stem
        known = Records(self.cache / "records-snr.json")
        has_snr = known.get(self.source.stem, lambda: reformer.load_signals(self.source).snr_db is not None)
        return f"{self.source.stem}-from-{self.snr_floor:g}dB" if has_snr else self.source.stem

    @cached_property
    def folder(self) -> Path:
        return self.cache / self.name / f"seed-{self.seed}"

    @cached_property
    def halves(self) -> tuple[Signals, Signals]:
        """(pool, reference)."""
        paths = self.folder / "pool.npz", self.folder / "reference.npz"
        if not all(path.exists() for path in paths):
            for half, path in zip(self._split(), paths, strict=True):
                save_signals(thin(half, MOST, self.seed), path)
        return read_signals(paths[0]), read_signals(paths[1])

    def has(self, windows: int) -> bool:
        """Whether the pool's largest class has so many windows. Smaller classes give all that they have."""
        return bool(np.bincount(self.halves[0].labels).max() >= windows)

    def training(self, windows: int) -> Signals:
        return thin(self.halves[0], windows, self.seed)

    @cached_property
    def recogniser(self) -> Classifier:
        """Trained on the reference half. Rotation and time shift keep it from learning windows by heart."""
        reference, path = self.halves[1], self.folder / f"recogniser-{self.steps}.safetensors"
        if not path.exists():
            trained = fit(
                reference, steps=self.steps, seed=self.seed, augmentations=("rotation", "time shift")
            )
            with atomic(path, overwrite=True) as partial:
                safetensors.torch.save_file(trained.network.state_dict(), partial)
        network = Cnn(len(reference.classes), reference.window)
        network.load_state_dict(safetensors.torch.load_file(path))
        return Classifier(network.eval(), reference.classes)

    def classic(self, windows: int) -> dict[str, Any]:
        """The augmentations and the accuracy of `gain`'s classic arm."""

        def measure() -> dict[str, Any]:
            chosen = choose_augmentations(self.training(windows), steps=self.steps, seed=self.seed)
            return {"augmentations": chosen, "accuracy": self.arm(windows, None, chosen)}

        return Records(self.folder / f"classic-{self.steps}.json").get(str(windows), measure)

    def fill(self, windows: int) -> None:
        """Cache what a run on so many windows needs, and print how the real-trained classifiers do."""
        recognised, classic = self.recogniser.accuracy(self.halves[0]), self.classic(windows)["accuracy"]
        print(
            f"{self.folder}: recogniser {recognised:.1%}, classic arm at {windows} {classic:.1%}", flush=True
        )

    def arm(self, windows: int, fakes: Signals | None, augmentations: tuple[str, ...]) -> float:
        """The accuracy on the reference half of one of `gain`'s arms."""
        trained = train_arm(self.training(windows), fakes, augmentations, steps=self.steps, seed=self.seed)
        return trained.accuracy(self.halves[1])

    def _split(self) -> tuple[Signals, Signals]:
        signals = reformer.load_signals(self.source)
        if self.snr_floor is not None and signals.snr_db is not None:
            signals = signals[signals.snr_db >= self.snr_floor]
        signals, stretch = with_origins(signals), None
        if signals.recording is not None:
            counts = [len(set(signals.recording[signals.labels == label])) for label in set(signals.labels)]
            stretch = STRETCH if min(counts) < FEWEST_RECORDINGS else None
        return split(signals, 0.5, self.seed, stretch)

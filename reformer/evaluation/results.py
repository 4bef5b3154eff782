"""The figures of `evaluate` and `gain`. One is NaN where there were too few windows, or it does not apply."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from reformer.data.signals import Signals
from reformer.evaluation.receivers.bank import Receivers
from reformer.evaluation.verdict import Judgement


def _measure(label: str, style: str = ".3f") -> Any:
    return field(default=math.nan, metadata={"label": label, "style": style})


@dataclass
class Scores:
    """The figures of one class, or of all."""

    accuracy: float = _measure("Accuracy of a real-trained classifier", ".1%")
    transfer_accuracy: float = _measure("Trained on these, tested on real", ".1%")
    top_f1: float = _measure("Top-F1 on features")
    fidelity: float = _measure("Fidelity on features")
    diversity: float = _measure("Diversity on features")
    discriminator: float = _measure("Told from real (50% is best)", ".1%")
    copy_rate: float = _measure("Copy rate", ".1%")
    fixed_share: float = _measure("Repeat the captures' fixed content", ".1%")
    # The paper's measure. It ranks noise above real signals, so no table of a report shows it.
    raw_top_f1: float = math.nan
    raw_fidelity: float = math.nan
    raw_diversity: float = math.nan
    eye_error: float = _measure("FSK eye error (0.5 is closed)", ".2f")
    evm_db: float = _measure("EVM, dB", ".1f")
    clock_line_db: float = _measure("Symbol-clock line, dB", ".1f")
    pulse_width_error: float = _measure("Pulse-width error", ".1%")
    spectrum_distance_db: float = _measure("Spectrum distance, dB", ".2f")
    level_db: float = _measure("Power over real, dB", "z.2f")
    papr_db: float = _measure("Peak over mean power, dB", ".2f")
    c20: float = _measure("Cumulant |C20|", ".2f")
    c40: float = _measure("Cumulant |C40|", ".2f")
    c42: float = _measure("Cumulant C42", "z.2f")
    repeat_strength: float = _measure("Long-repeat strength", ".2f")


MEASURES = {measure.name: measure.metadata for measure in fields(Scores) if measure.metadata}


@dataclass
class Judged(Scores):
    """One set's figures over all classes, with those of each class."""

    per_class: dict[str, Scores] = field(default_factory=dict, repr=False)
    windows: dict[str, int] = field(default_factory=dict, repr=False)
    confusion: list[list[int]] = field(default_factory=list, repr=False)  # [true class][predicted class]


@dataclass
class ModelScores:
    """What only a model can show: its tokenizer's round trip on held-out real windows, and its training."""

    accuracy: float
    error_db: float
    per_class: dict[str, dict[str, float]]  # accuracy and error_db
    confusion: list[list[int]]
    codebook_usage: dict[str, dict[str, list[int]]]  # class -> real or fakes -> the count of each code
    history: dict[str, list[tuple[int, float, float]]]


@dataclass(kw_only=True)
class Findings(Judged):
    """The fakes' figures, beside those of two controls."""

    verdicts: dict[str, Judgement] = field(repr=False)  # worst first
    held_out: Judged = field(repr=False)
    noise: Judged = field(repr=False)
    model: ModelScores | None = field(repr=False)
    copies_sought_in: str  # "train" or "real"
    repeat_lags: dict[str, int] = field(repr=False)
    notes: list[str] = field(repr=False)
    examples: dict[str, Signals] = field(repr=False, compare=False)
    constellations: dict[str, np.ndarray] = field(repr=False, compare=False)  # where they are known
    receivers: dict[str, Receivers] = field(repr=False, compare=False)
    applies: dict[str, set[str]] = field(repr=False)  # the classes of each measure that not all have

    @property
    def classes(self) -> list[str]:
        return list(self.per_class)

    @property
    def columns(self) -> dict[str, Judged]:
        return {"fakes": self, "held-out real": self.held_out, "matched noise": self.noise}

    def cell(self, column: Judged, measure: str, name: str | None = None) -> str:
        """One class's figure, or that of all, as tables show it."""
        classes = self.applies.get(measure, set(self.classes))
        if not (name in classes if name else classes):
            return "-"
        return number(
            getattr(column.per_class[name] if name else column, measure), MEASURES[measure]["style"]
        )

    @property
    def measures(self) -> dict[str, str]:
        """The labels of the measures that apply to some class."""
        return {name: about["label"] for name, about in MEASURES.items() if self.applies.get(name, True)}


def number(value: float, style: str) -> str:
    return "too few" if math.isnan(value) else format(value, style)


class Estimate(NamedTuple):
    """A mean over seeds, with its 95% interval. One seed gives no interval."""

    mean: float
    low: float
    high: float


@dataclass
class Arms:
    """Test accuracies. `margin` is the paired lead of the `best` arm with fakes over the best without."""

    arms: dict[str, Estimate]
    per_seed: dict[str, list[float]]
    per_snr: dict[float, dict[str, Estimate]]
    augmentations: list[tuple[str, ...]]  # chosen for each seed
    best: str
    baseline: str
    margin: Estimate
    shortcuts: dict[str, float]  # the accuracy of each cue that alone gives the class away
    notes: list[str]

    @property
    def helps(self) -> bool:
        return self.margin.low > 0

    @property
    def verdict(self) -> str:
        mean, low, high = (100 * value for value in self.margin)
        lead = f"'{self.best}' minus '{self.baseline}' is {mean:+.1f} points"
        if math.isnan(low):
            return f"One seed is too few to tell whether fakes help: {lead}."
        finding = "Fakes beat" if self.helps else "Fakes do not beat"
        return f"{finding} the best arm without them: {lead} (95% interval {low:+.1f} to {high:+.1f})."

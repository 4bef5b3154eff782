"""`evaluate`: put fakes, held-out real signals and matched noise before the same judges."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from reformer.arguments import whole
from reformer.data.signals import Signals
from reformer.data.split import split
from reformer.evaluation import discriminator, radio
from reformer.evaluation.classifier import STEPS, Classifier, fit
from reformer.evaluation.copies import SHORTEST, CopyFinder
from reformer.evaluation.evm import Modulations, evm_db, points_of
from reformer.evaluation.fixed import fixed_content
from reformer.evaluation.overlap import with_origins
from reformer.evaluation.receivers.bank import Receivers, tune
from reformer.evaluation.receivers.baseband import spread
from reformer.evaluation.render import save_report
from reformer.evaluation.results import MEASURES, Findings, Judged, ModelScores, Scores
from reformer.evaluation.sets import by_class, comparable, only, present, recorded, relabel, thin
from reformer.evaluation.text import report_text
from reformer.evaluation.toppr import TopPR, class_top_pr, raw_top_pr
from reformer.evaluation.verdict import Judgement, judge
from reformer.files import StrPath
from reformer.model import Model
from reformer.quality import VERDICTS
from reformer.ranks import Device, pick_device
from reformer.sampling.batch import sample_signals
from reformer.tokens import decode, encode
from reformer_kernels.precision import float32

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.3
_JUDGED = 12_000  # windows of one set, which bounds the judges that compare all pairs
_DEMODULATED = 64  # windows a class
_SHOWN = 200  # windows a class


class Report(Findings):
    """What `evaluate` returns."""

    def __str__(self) -> str:
        return report_text(self)

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Write a `.json` file, or a self-contained `.html` page."""
        save_report(self, path, overwrite)


@float32()
def evaluate(
    real: Signals,
    fakes: Signals | Model,
    *,
    train: Signals | None = None,
    seed: int = 0,
    steps: int | None = None,
    modulations: Modulations | None = None,
    device: Device = None,
) -> Report:
    """Judge `fakes`, or a model's, against `real`. Classes are matched by name.

    train: the generator's training windows, in which copies are sought; by default they are sought in `real`.
    steps: of each classifier; by default 300 to 1500, by the number of real windows.
    modulations: for EVM, {class: a name such as "16qam", or points} where a class's own name does not say.
    device: for the classifiers, and for sampling a model.
    """
    pick_device(device)
    seed = whole("seed", seed, 0)
    notes: list[str] = []
    real = recorded(comparable(real, real, "real signals"), "real signals", notes)
    real = with_origins(comparable(real, real, "real signals"))
    if real.window < SHORTEST:
        raise ValueError(f"evaluation needs windows of {SHORTEST} samples or more, not {real.window}")
    if strangers := set(modulations or ()) - set(real.classes):
        raise ValueError(f"a modulation is given for {min(strangers)!r}, which is not among {real.classes}")
    known = {name: points for name in real.classes if (points := points_of(name, modulations)) is not None}
    if train is not None and (not isinstance(train, Signals) or train.window != real.window):
        raise ValueError(f"train must be Signals with windows of {real.window} samples, not {train!r}")
    most = int(np.clip(_JUDGED // len(real.classes), 100, 1000))
    model = fakes if isinstance(fakes, Model) else None
    if isinstance(fakes, Model):
        fakes = _sample(fakes, real, int(np.clip(np.bincount(real.labels).max(), 100, most)), seed, device)
    fakes = comparable(fakes, real, "fakes")

    rest, held = split(real, HELD_OUT_SHARE, seed)
    log.info("Training a classifier on %d real windows", len(rest))
    steps = int(np.clip(len(rest) // 2, 300, STEPS)) if steps is None else steps
    jury = _Jury(rest, thin(held, most, seed), known, most, steps, seed, device)
    copies = CopyFinder(real if train is None else train)
    # A control must not be sought among windows that include it.
    control_copies = CopyFinder(rest) if train is None else copies
    noise = radio.matched_noise(jury.reference, seed)

    log.info("Judging the fakes")
    sample = thin(fakes, most, seed)
    judged = jury.judge(sample, jury.fit(fakes), copies)
    for name in set(real.classes) - set(present(fakes)):  # a dropped class is a fault, not a want of data
        judged.per_class[name] = replace(judged.per_class[name], diversity=0.0, top_f1=0.0)
    _summarise(judged)
    log.info("Judging the controls")
    report = Report(
        **vars(judged),
        verdicts=_verdicts(real, sample, model),
        held_out=jury.judge(jury.held, jury.classifier, control_copies),
        noise=jury.judge(noise, jury.fit(noise), control_copies),
        model=None,
        copies_sought_in="real" if train is None else "train",
        repeat_lags={name: lag for name, (lag, _) in zip(real.classes, jury.repeats, strict=True)},
        notes=notes,
        examples={"real": thin(jury.held if len(present(held)) == len(real.classes) else real, _SHOWN, seed)},
        constellations=known,
        receivers=dict(zip(real.classes, jury.receivers, strict=True)),
        applies=jury.applies(),
    )
    if model is not None:
        report.model, rebuilt = _judge_model(model, jury.classifier, report.examples["real"], sample)
        report.examples["reconstructed"] = rebuilt
    report.examples |= {"fakes": thin(sample, _SHOWN, seed), "matched noise": thin(noise, _SHOWN, seed)}
    report.notes += _notes(report, copies, thinned=len(sample) < len(fakes))
    return report


class _Jury:
    """The judges, prepared on the real windows that are not held out."""

    def __init__(
        self,
        rest: Signals,
        held: Signals,
        known: dict[str, np.ndarray],
        most: int,
        steps: int,
        seed: int,
        device: Device,
    ) -> None:
        self.reference, self.held, self.known = thin(rest, most, seed), held, known
        self.steps, self.seed, self.device = steps, seed, device
        self.classifier = self.fit(rest)
        self.by_class = by_class(self.reference)
        self.features = [self.classifier.features(part) for part in self.by_class]
        self.readable = {name for name in known if np.isfinite(self._evm(self.reference, name)).mean() > 0.5}
        self.repeats = [radio.find_repeat(part.iq) for part in self.by_class]
        self.receivers = [tune(spread(part.iq, _SHOWN)) for part in self.by_class]
        self.fixed = [fixed_content(part.iq, part.recording) for part in self.by_class]

    def applies(self) -> dict[str, set[str]]:
        """For each measure that not all signals have, the classes that do."""
        applies = {measure: set[str]() for measure in (*_by_measure(Receivers()), "fixed_share")}
        for name, receivers, fixed in zip(self.reference.classes, self.receivers, self.fixed, strict=True):
            for measure, finder in (_by_measure(receivers) | {"fixed_share": fixed}).items():
                if finder or (measure == "evm_db" and name in self.known):
                    applies[measure].add(name)
        return applies

    def fit(self, signals: Signals) -> Classifier:
        # Time shifts keep a classifier from knowing its training windows by heart, and change no label.
        return fit(
            signals, steps=self.steps, seed=self.seed, augmentations=["time shift"], device=self.device
        )

    def judge(self, signals: Signals, trained_on_them: Classifier, copies: CopyFinder) -> Judged:
        classes = self.reference.classes
        confusion = self.classifier.confusion(signals)
        accuracy, transfer = _recall(confusion), _recall(trained_on_them.confusion(self.held))
        steps = min(self.steps, discriminator.STEPS)
        told = discriminator.discriminate(
            self.reference, signals, steps=steps, seed=self.seed, device=self.device
        ).per_class
        judged = Judged(confusion=confusion.tolist())
        for label, (name, part) in enumerate(zip(classes, by_class(signals), strict=True)):
            scores = self._judge_class(label, part, copies) if len(part) else Scores()
            scores.accuracy, scores.transfer_accuracy = accuracy[label], transfer[label]
            scores.discriminator = told.get(name, math.nan)
            judged.per_class[name], judged.windows[name] = scores, len(part)
        pooled = raw_top_pr(self.reference, signals, self.seed)
        judged.raw_fidelity, judged.raw_diversity, judged.raw_top_f1 = *pooled, pooled.f1
        _summarise(judged)
        return judged

    def _evm(self, signals: Signals, name: str) -> np.ndarray:
        return evm_db(thin(only(signals, [name]), _DEMODULATED, self.seed).iq, self.known[name])

    def _judge_class(self, label: int, signals: Signals, copies: CopyFinder) -> Scores:
        real, iq = self.by_class[label], signals.iq
        learned = class_top_pr(self.features[label], self.classifier.features(signals), self.seed)
        raw = raw_top_pr(real, signals, self.seed)
        name = signals.classes[label]
        received = {
            measure: _median(receiver.measure(spread(iq, _DEMODULATED)))
            for measure, receiver in _by_measure(self.receivers[label]).items()
            if receiver
        }
        if name in self.readable:  # where real windows can be demodulated, one that cannot be is all error
            received["evm_db"] = _median(np.nan_to_num(self._evm(signals, name)))
        if fixed := self.fixed[label]:
            received["fixed_share"] = float(fixed.repeated_by(iq).mean())
        c20, c40, c42 = radio.cumulants(iq).mean(0).tolist()
        return Scores(
            top_f1=learned.f1,
            fidelity=learned.fidelity,
            diversity=learned.diversity,
            copy_rate=float(copies.find(signals).mean()),
            raw_top_f1=raw.f1,
            raw_fidelity=raw.fidelity,
            raw_diversity=raw.diversity,
            spectrum_distance_db=radio.spectrum_distance_db(iq, real.iq),
            level_db=float(
                radio.decibels(radio.power(iq).mean()) - radio.decibels(radio.power(real.iq).mean())
            ),
            papr_db=float(radio.papr_db(iq).mean()),
            c20=c20,
            c40=c40,
            c42=c42,
            repeat_strength=float(np.median(radio.repeat_strength(iq, *self.repeats[label]))),
            **received,
        )


def _by_measure(receivers: Receivers) -> dict[str, Any]:
    return {
        "eye_error": receivers.eye,
        "evm_db": receivers.constellation,
        "clock_line_db": receivers.clock,
        "pulse_width_error": receivers.widths,
    }


def _median(values: np.ndarray) -> float:
    """Over the windows that have a figure. Only pulse widths can have none, and then they are all error."""
    return float(np.nanmedian(values)) if np.isfinite(values).any() else 1.0


def _verdicts(real: Signals, fakes: Signals, model: Model | None) -> dict[str, Judgement]:
    """Worst first."""
    missing = Judgement("poor", "there are no fakes of this class: generate some, or leave it out", ())
    codecs = {name: quality.codec for name, quality in model.quality.items()} if model else {}
    pairs = zip(real.classes, by_class(real), by_class(fakes), strict=True)
    verdicts = {name: judge(a.iq, b.iq, codecs.get(name)) if len(b) else missing for name, a, b in pairs}
    return dict(sorted(verdicts.items(), key=lambda item: VERDICTS.index(item[1].verdict)))


def _summarise(judged: Judged) -> None:
    """Overall figures are means over the classes that have one. Those on raw I/Q come from pooled classes."""
    for name in MEASURES:
        setattr(judged, name, _mean(getattr(scores, name) for scores in judged.per_class.values()))
    judged.top_f1 = TopPR(judged.fidelity, judged.diversity).f1


def _sample(model: Model, real: Signals, n: int, seed: int, device: Device) -> Signals:
    if not set(model.classes) & set(real.classes):
        raise ValueError(f"the model's classes {model.classes} include none of the real ones, {real.classes}")
    return only(sample_signals(model, n, seed=seed, device=device), real.classes)


def _judge_model(
    model: Model, classifier: Classifier, real: Signals, fakes: Signals
) -> tuple[ModelScores, Signals]:
    """Its scores, and its reconstructions of `real`."""
    sets = {"real": real, "fakes": thin(fakes, _SHOWN, 0)}
    sets = {role: relabel(only(part, model.classes), model.classes) for role, part in sets.items()}
    tokens = {role: encode(model, part) for role, part in sets.items()}
    real = sets["real"]
    rebuilt = Signals(decode(model, tokens["real"]), real.labels, real.classes)
    confusion = classifier.confusion(rebuilt)
    accuracy = dict(zip(classifier.classes, _recall(confusion), strict=True))
    per_class, usage = {}, {}
    for name in present(real):
        label = model.classes.index(name)
        x, y = real.iq[real.labels == label], rebuilt.iq[real.labels == label]
        error = radio.decibels(radio.power(y - x).sum()) - radio.decibels(radio.power(x).sum())
        per_class[name] = {"accuracy": accuracy[name], "error_db": float(error)}
        ids = {role: np.asarray(tokens[role].ids)[part.labels == label] for role, part in sets.items()}
        usage[name] = {
            r: np.bincount(i[i >= 0], minlength=model.codes[label]).tolist() for r, i in ids.items()
        }
    means = (_mean(scores[key] for scores in per_class.values()) for key in ("accuracy", "error_db"))
    return ModelScores(next(means), next(means), per_class, confusion.tolist(), usage, model.history), rebuilt


def _notes(report: Report, copies: CopyFinder, thinned: bool) -> list[str]:
    sought = {"real": "the real signals, as no training set was given", "train": "the training set"}
    notes = [f"Copies were sought among {len(copies.train)} windows of {sought[report.copies_sought_in]}."]
    lists = {
        "No fakes, which counts as no diversity": [name for name, n in report.windows.items() if not n],
        "Too few windows for some figures, which the overall ones then leave out": [
            name
            for name, scores in report.per_class.items()
            if report.windows[name] and math.isnan(scores.top_f1 + scores.discriminator)
        ],
        "Real windows repeat each other, so that copies can hide among them": copies.repetitive,
        "All captures hold some fixed content, which the copy rate does not count": [
            name for name in report.classes if name in report.applies["fixed_share"]
        ],
    }
    notes += [f"{text}: {', '.join(names)}." for text, names in lists.items() if names]
    if report.copies_sought_in == "train" and report.held_out.copy_rate > 0.5:
        notes.append("Most real windows are in the training set too, so the generator has seen the control.")
    if report.copies_sought_in == "real":
        notes.append("If the generator learned from these real signals, it has seen the held-out ones too.")
    if thinned:
        notes.append(f"A random {sum(report.windows.values())} of the fakes were judged.")
    return notes


def _recall(confusion: np.ndarray) -> list[float]:
    """Each class's share classified right. With one class a classifier cannot be wrong, so there is none."""
    totals = confusion.sum(1) * (len(confusion) > 1)
    return [float(hits / n) if n else math.nan for hits, n in zip(confusion.diagonal(), totals, strict=True)]


def _mean(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan

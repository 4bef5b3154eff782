"""`gain`: do fakes help a classifier more than classic augmentation does?"""

import inspect
import logging
import math
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import special

from reformer.arguments import check_names, whole
from reformer.data.convert import as_rate
from reformer.data.signals import Signals
from reformer.data.split import split
from reformer.evaluation.augment import AUGMENTATIONS, augment
from reformer.evaluation.classifier import STEPS, Classifier, Network, fit, seeded
from reformer.evaluation.copies import SHORTEST, copy_rate
from reformer.evaluation.networks import Cnn
from reformer.evaluation.overlap import unseen, with_origins
from reformer.evaluation.render import save_gain
from reformer.evaluation.results import Arms, Estimate
from reformer.evaluation.sets import balance, comparable, only, recorded, thin
from reformer.evaluation.shortcuts import shortcuts
from reformer.evaluation.text import gain_text
from reformer.files import StrPath
from reformer.model import Model
from reformer.ranks import Device, pick_device
from reformer.sampling.batch import sample_signals
from reformer.sampling.impair import impaired, prompt_in
from reformer.sampling.options import NAMES, check_channel, rate_step
from reformer.training.train import train as train_model
from reformer_kernels.precision import float32

log = logging.getLogger(__name__)

Generator = Callable[[Signals, int], Signals]  # (training windows, seed) -> fakes

ARMS = ("real only", "classic", "fakes", "both")
TEST_SHARE = 0.3
VALIDATION_SHARE = 0.25
REAL_SHARE = 0.25
FAKES_WORTH = 50  # real windows a class: any number of fakes adds about as much as these would
LEAKY = 0.05  # share of near copies among test windows; the search takes about 1% for one by mistake
FAKES = 1000  # a class


class Gain(Arms):
    """What `gain` returns."""

    def __str__(self) -> str:
        return gain_text(self)

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Write JSON."""
        save_gain(self, path, overwrite)


@float32()
def gain(
    data: Signals,
    *,
    test: Signals | None = None,
    classifier: Network = Cnn,
    classifier_steps: int = STEPS,
    seeds: int = 3,
    seed: int = 0,
    n: int = FAKES,
    preset: str = "default",
    steps: int | None = None,
    minutes: float | None = None,
    generator: Generator | None = None,
    device: Device = None,
    **options: Any,
) -> Gain:
    """Train `classifier` on real windows only, with classic augmentation, with fakes, and with both.

    Each of `seeds` runs, counted from `seed`, holds test windows out of `data` unless `test` is given, and
    trains a new generator on the rest. That is `reformer.train` with `preset`, `steps` and `minutes`, which
    makes `n` fakes a class, unless `generator` is given.
    classifier: called with (classes, window), it returns a new module from float32 (N, 2, L) to logits.
    device: for the generator and the classifiers.
    Other options are those of `sample_batch`, for the fakes. The classic arm gets the prompts too, on top of
    its real windows' own channels. With `sample_rate`, `test` is at that rate.
    """
    pick_device(device)
    check_names(options, {*NAMES, *list(inspect.signature(gain).parameters)[1:-1]} - {"prefix", "length"})
    options = {name: value for name, value in options.items() if value is not None}
    prompt, rate = prompt_in(options), as_rate(options.get("sample_rate"))
    prompted = check_channel(options.get("channel", "own")) != "own" or bool(prompt or rate)
    if prompted and (generator or preset != "default"):
        raise ValueError("channel, sample_rate and prompts need a generator of the default preset")
    notes: list[str] = []
    data = recorded(comparable(data, data, "real signals"), "real signals", notes)
    data = with_origins(comparable(data, data, "real signals"))
    if len(data.classes) < 2:
        raise ValueError(f"a classifier needs two classes or more, not only {data.classes[0]!r}")
    if isinstance(classifier, torch.nn.Module) or not callable(classifier):
        raise TypeError("classifier must be a class or function that builds a module from (classes, window)")
    seed, seeds, n = whole("seed", seed, 0), whole("seeds", seeds, 1), whole("n", n, 1)
    step = rate_step(data.sample_rate, rate) if rate else 1.0
    if prompt or rate:
        notes.append(
            "The classic arm's real windows go through the same prompts, on top of their own channels."
        )
    if test is not None:
        test = _rate_apart(test, rate)
        test = recorded(comparable(test, data, "test signals"), "test signals", notes)
        if (shared := 1 - len(unseen(test, data)) / len(test)) > 0.5:
            raise ValueError(f"{shared:.0%} of the test windows are also in the training data")

    def train_and_sample(train: Signals, seed: int) -> Signals:
        model = train_model(train, preset=preset, seed=seed, steps=steps, minutes=minutes, device=device)
        if (poor := model.poor) and not prompted:
            notes.append(f"Seed {seed}: real windows stand in for the poor fakes of {', '.join(poor)}.")
        if prompted:  # real windows could not stand in, since they do not follow a prompt
            return _rate_apart(sample_signals(model, n, seed=seed, device=device, **options), rate)
        return training_fakes(model, train, n, seed, device, **options)

    tests, chosen, cues = [], [], []
    correct: dict[str, list[np.ndarray]] = {arm: [] for arm in ARMS}
    for run in range(seed, seed + seeds):
        train, held = split(data, TEST_SHARE, run) if test is None else (data, test)
        if not len(held):
            raise ValueError(
                "there are too few windows to hold any out for a test: add some, or give a test set"
            )
        log.info("Seed %d: choosing classic augmentations", run)
        classic = choose_augmentations(
            train, classifier=classifier, steps=classifier_steps, seed=run, device=device
        )
        log.info("Seed %d: making fakes from %d windows", run, len(train))
        fakes = (generator or train_and_sample)(train, run)
        held = _fair_test(held, train, fakes, notes)
        moved = impaired(train, n, run, prompt, step) if prompt or rate else None
        scored = {}  # arms are the same where no augmentation helps
        for arm, extra, names in zip(ARMS, (None, moved, fakes, fakes), ((), classic) * 2, strict=True):
            if (extra, names) not in scored:
                scored[extra, names] = train_arm(
                    train,
                    extra,
                    names,
                    classifier=classifier,
                    steps=classifier_steps,
                    seed=run,
                    device=device,
                ).correct(held)
            correct[arm].append(scored[extra, names].astype(float))
            log.info("Seed %d: %s, %.1f%%", run, arm, 100 * correct[arm][-1] @ balance(held.labels))
        tests.append(held)
        chosen.append(classic)
        cues.append(shortcuts(train, held))
    usual = [cue for cue in dict.fromkeys(chain(*cues)) if sum(cue in found for found in cues) >= seeds / 2]
    giveaways = {cue: float(np.mean([found[cue] for found in cues if cue in found])) for cue in usual}
    if giveaways:
        told = ", ".join(f"{cue} ({accuracy:.0%})" for cue, accuracy in giveaways.items())
        notes.append(
            f"The class is given away without its modulation, by {told}. Accuracy may not carry over to "
            "other captures: record each class with several receivers, gains and tunings."
        )
    return _compare(correct, tests, chosen, giveaways, list(dict.fromkeys(notes)))


def _rate_apart(signals: Signals, rate: float | None) -> Signals:
    """Without the `rate` that was asked for, by which they differ from the training windows on purpose."""
    if not (rate and isinstance(signals, Signals)):
        return signals
    if signals.sample_rate and not math.isclose(signals.sample_rate, rate, rel_tol=1e-5):
        raise ValueError(f"the test signals are at {signals.sample_rate:g} Hz, but sample_rate is {rate:g}")
    signals = signals[:]
    signals.sample_rate = None
    return signals


def _fair_test(test: Signals, train: Signals, fakes: Signals, notes: list[str]) -> Signals:
    """The test windows that no arm is trained on."""
    kept = unseen(unseen(test, train), comparable(fakes, train, "fakes"))
    if len(kept) < len(test) / 2:
        raise ValueError("most test windows are among the fakes: train the generator on what it is given")
    if len(kept) < len(test):
        notes.append(f"Left out {len(test) - len(kept)} test windows that overlap training windows or fakes.")
    if train.window >= SHORTEST and copy_rate(thin(kept, 100, 0), train) > LEAKY:
        notes.append(
            "Some test windows nearly repeat training windows, which flatters every arm: "
            "give each window's recording, or test on other captures."
        )
    return kept


def training_fakes(
    model: Model, train: Signals, n: int, seed: int, device: Device = None, **options: Any
) -> Signals:
    """What the arms with fakes add to `train`, the windows that `model` learned from.

    That is `n` fakes a class. A poor class's would teach their faults, so its real windows stand in for them.
    """
    sound = [name for name in model.classes if name not in model.poor]
    parts = [sample_signals(model, n, sound, seed=seed, device=device, **options)] if sound else []
    for name in model.poor:
        real = only(train, [name])
        parts.append(real[np.arange(n) % len(real)])
    return Signals.concatenate(parts)


def train_arm(
    train: Signals,
    fakes: Signals | None = None,
    augmentations: Collection[str] = (),
    *,
    classifier: Network = Cnn,
    steps: int = STEPS,
    seed: int = 0,
    real_share: float = REAL_SHARE,
    device: Device = None,
) -> Classifier:
    """One arm. Beside fakes, real windows fill `real_share` of a batch, or more if they are many."""
    if not 0 <= real_share <= 1:
        raise ValueError(f"real_share must be between 0 and 1, not {real_share}")
    weights = None
    if fakes is not None:
        fakes = comparable(fakes, train, "fakes")
        worth = min(len(fakes), FAKES_WORTH * len(train.classes))
        share = max(real_share, len(train) / (len(train) + worth))
        weights = np.r_[share * balance(train.labels), (1 - share) * balance(fakes.labels)]
        train = Signals.concatenate([Signals(part.iq, part.labels, part.classes) for part in (train, fakes)])
    return fit(
        train, classifier, steps=steps, seed=seed, augmentations=augmentations, weights=weights, device=device
    )


@float32()
def choose_augmentations(
    train: Signals, *, classifier: Network = Cnn, steps: int = STEPS, seed: int = 0, device: Device = None
) -> tuple[str, ...]:
    """The classic augmentations that help on validation windows out of `train`, in trials of half `steps`.

    A few validation windows cannot rank 64 combinations, and a wrong pick would flatter the fakes. So the
    first choice is all those that do not mislead a classifier trained without any; another set replaces it
    only by doing clearly better.
    """
    rest, held = split(train, VALIDATION_SHARE, seed)
    trial_steps = (whole("a classifier's steps", steps, 1) + 1) // 2
    if len(held) < 2:
        return tuple(AUGMENTATIONS)
    draws = max(1, 256 // len(held))

    def confidence(trained: Classifier, change: Collection[str] = ()) -> np.ndarray:
        """The probability that each validation window's class is given."""
        changed = held[np.tile(np.arange(len(held)), draws)]
        with seeded(seed):
            changed.iq = augment(torch.from_numpy(changed.iq), change).numpy()
        probability = special.softmax(trained.logits(changed), axis=1)
        return probability[np.arange(len(changed)), changed.labels].reshape(draws, -1).mean(0)

    def clearly_above(a: np.ndarray, b: np.ndarray) -> bool:
        return bool(np.mean(a - b) > 0.01 + 2 * np.std(a - b, ddof=1) / len(a) ** 0.5)

    plain = fit(rest, classifier, steps=trial_steps, seed=seed, device=device)
    scores: dict[tuple[str, ...], np.ndarray] = {(): confidence(plain)}
    harmless = tuple(
        name for name in AUGMENTATIONS if not clearly_above(scores[()], confidence(plain, [name]))
    )
    exact = tuple(name for name in harmless if name not in ("frequency shift", "noise"))
    for names in (harmless, exact, tuple(AUGMENTATIONS)):
        if names not in scores:
            scores[names] = confidence(
                fit(rest, classifier, steps=trial_steps, seed=seed, device=device, augmentations=names)
            )
    better = [names for names in scores if clearly_above(scores[names], scores[harmless])]
    return max(better, key=lambda names: scores[names].mean(), default=harmless)


def _compare(
    correct: dict[str, list[np.ndarray]],
    tests: list[Signals],
    chosen: list[tuple[str, ...]],
    giveaways: dict[str, float],
    notes: list[str],
) -> Gain:
    labels = [test.labels for test in tests]
    arms = {arm: _estimate(runs, labels) for arm, runs in correct.items()}
    baseline, best = (max(pair, key=lambda arm: arms[arm].mean) for pair in (ARMS[:2], ARMS[2:]))
    margin = _estimate([a - b for a, b in zip(correct[best], correct[baseline], strict=True)], labels, -1)
    per_seed = {
        arm: [float(r @ balance(y)) for r, y in zip(correct[arm], labels, strict=True)] for arm in ARMS
    }

    snrs = [np.full(len(test), np.nan) if test.snr_db is None else test.snr_db for test in tests]
    if len(np.unique(np.concatenate(snrs))) > 32:
        snrs = [5 * np.round(snr / 5) + 0.0 for snr in snrs]
    per_snr = {}
    for level in filter(np.isfinite, np.unique(np.concatenate(snrs))):
        masks = {run: snr == level for run, snr in enumerate(snrs) if level in snr}
        there = [labels[run][mask] for run, mask in masks.items()]
        per_snr[float(level)] = {
            arm: _estimate([correct[arm][run][mask] for run, mask in masks.items()], there) for arm in ARMS
        }
    return Gain(arms, per_seed, per_snr, chosen, best, baseline, margin, giveaways, notes)


def _estimate(runs: Sequence[np.ndarray], labels: Sequence[np.ndarray], least: float = 0) -> Estimate:
    """From each run's value for each test window. The interval covers both seeds and the test set's size."""
    weights = [balance(part) for part in labels]
    means = np.array([values @ w for values, w in zip(runs, weights, strict=True)])
    mean = float(means.mean())
    if len(runs) < 2:
        return Estimate(mean, math.nan, math.nan)
    over_seeds = special.stdtrit(len(runs) - 1, 0.975) * means.std(ddof=1) / len(runs) ** 0.5
    # The last term is the worth of one window: it keeps the interval open when all windows agree.
    variances = [(v - m) ** 2 @ w**2 + (w @ w) ** 2 for v, m, w in zip(runs, means, weights, strict=True)]
    reach = math.hypot(over_seeds, 1.96 * np.mean(variances) ** 0.5)
    return Estimate(mean, max(mean - reach, least), min(mean + reach, 1.0))

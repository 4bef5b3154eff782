"""The default model on sets that were made elsewhere. Finished runs are kept, so it can be resumed.

python -m benchmarks.outside FOLDER [--sets NAME ...] [--windows 3 10 100] [--seeds 0 1 2] [--snr-floor 6]

Each file or folder in FOLDER is a set. Two processes may work on different sets with one --out and --cache.
After a change of the generator, give a new --out and keep the --cache.
"""

import argparse
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import reformer
from benchmarks.outside_baselines import Baseline, read_signals, save_signals
from benchmarks.outside_tables import Result, print_tables
from benchmarks.records import Records
from reformer import Model, Signals
from reformer.evaluation import radio
from reformer.evaluation.classifier import STEPS
from reformer.evaluation.discriminator import STEPS as CRITIC_STEPS
from reformer.evaluation.discriminator import discriminate
from reformer.evaluation.gain import FAKES, training_fakes
from reformer.evaluation.receivers.bank import Receivers, tune
from reformer.evaluation.receivers.baseband import spread
from reformer.evaluation.receivers.linear import LinearReceiver
from reformer.evaluation.sets import by_class, comparable, thin
from reformer.evaluation.verdict import judge

KEPT = 300  # fakes a class, which are scored and stay on disk
JUDGED = 100  # of those, for a verdict and before a receiver
DRAWS = 20  # of held-out windows, for their spectrum distance


@dataclass
class Run:
    """One model: of one set, one number of windows a class and one seed."""

    baseline: Baseline
    windows: int
    out: Path
    steps: int | None

    @cached_property
    def folder(self) -> Path:
        return self.out / self.baseline.name / f"{self.windows}-windows-seed-{self.baseline.seed}"

    @cached_property
    def records(self) -> Records:
        return Records(self.folder / "figures.json")

    @cached_property
    def training(self) -> Signals:
        return self.baseline.training(self.windows)

    @cached_property
    def model(self) -> Model:
        path = self.folder / "model.safetensors"
        if not path.exists():
            start = time.process_time()
            model = reformer.train(self.training, seed=self.baseline.seed, steps=self.steps, progress=False)
            self.records.put("seconds", time.process_time() - start)
            model.save(path)
        return reformer.load(path)

    @cached_property
    def fakes(self) -> Signals:
        path = self.folder / "fakes.npz"
        if not path.exists():
            fakes = reformer.sample_signals(self.model, KEPT, seed=self.baseline.seed)
            save_signals(self.training, self.folder / "training.npz")
            save_signals(comparable(fakes, self.training, "fakes"), path)
        return read_signals(path)

    def measure(self, quick: bool) -> None:
        self.records.get("classes", self._classes)
        if not quick:
            self.records.get("critic", self._critic)
            self.records.get("arms", self._arms)

    def judge_again(self) -> None:
        """Replace the model's verdicts with those that today's `judge` gives its kept fakes."""
        classes = self.records.read()["classes"]
        for name, real, fakes in zip(classes, by_class(self.training), by_class(self.fakes), strict=True):
            judgement = judge(real.iq, fakes.iq[:JUDGED], classes[name]["codec"])
            classes[name] |= {"verdict": judgement.verdict, "reason": judgement.reason}
        self.records.put("classes", classes)

    def _classes(self) -> dict[str, dict[str, Any]]:
        pool, reference = self.baseline.halves
        sides = {"fakes": self.fakes, "real": pool}
        recognised = {side: self.baseline.recogniser.correct(part) for side, part in sides.items()}
        classes = {}
        for label, name in enumerate(pool.classes):
            seen, fakes, real, known = (
                s.iq[s.labels == label] for s in (self.training, self.fakes, pool, reference)
            )
            quality, receivers = self.model.quality[name], tune(known)
            classes[name] = {
                "windows": len(seen),
                **{key: getattr(quality, key) for key in ("codec", "verdict", "reason")},
                "codes": len(self.model.tokenizer.main_part(self.model.classes.index(name)).codec.weights),
                "points": true_points(name, receivers),
                "power_db": float(radio.decibels(radio.power(fakes).mean() / radio.power(seen).mean())),
                "recognised": [
                    float(recognised[side][part.labels == label].mean()) for side, part in sides.items()
                ],
                "spectrum_db": [
                    radio.spectrum_distance_db(fakes, known),
                    self._drawn_distance(real, len(seen), known),
                ],
            }
            if receiver := receivers.eye or receivers.constellation:
                figures = [float(np.median(receiver.measure(spread(iq, JUDGED)))) for iq in (fakes, real)]
                classes[name]["eye" if receivers.eye else "evm_db"] = figures
        return classes

    def _drawn_distance(self, real: np.ndarray, count: int, known: np.ndarray) -> float:
        """The mean spectrum distance of `count` real windows: a model of so many cannot know more."""
        rng = np.random.default_rng(self.baseline.seed)
        draws = (rng.choice(real, count, replace=False) for _ in range(DRAWS))
        return float(np.mean([radio.spectrum_distance_db(drawn, known) for drawn in draws]))

    def _critic(self) -> dict[str, float]:
        real, steps = thin(self.baseline.halves[0], KEPT, 0), min(CRITIC_STEPS, self.baseline.steps)
        return discriminate(real, self.fakes, steps=steps, seed=self.baseline.seed).per_class

    def _arms(self) -> dict[str, float]:
        classic = self.baseline.classic(self.windows)
        fakes = training_fakes(self.model, self.training, FAKES, self.baseline.seed)
        both = self.baseline.arm(self.windows, fakes, tuple(classic["augmentations"]))
        return {"classic": classic["accuracy"], "both": both}


def true_points(name: str, receivers: Receivers) -> int | None:
    """The size of a linear class's constellation: by its label, or else as the blind receiver finds it."""
    label = name.lower().replace("bpsk", "2psk").replace("qpsk", "4psk").replace("ook", "2ask")
    if match := re.fullmatch(r"o?(\d+)(?:a?psk|qam|pam|ask)|(?:qam|pam)(\d+)", label):
        return int(match[1] or match[2])
    if isinstance(receivers.constellation, LinearReceiver):
        return len(receivers.constellation.constellation.points)
    return None


def runs(args: argparse.Namespace) -> Iterator[Run]:
    sources = {path.stem: path for path in sorted(args.folder.iterdir()) if path.suffix != ".md"}
    if unknown := set(args.sets or ()) - set(sources):
        raise SystemExit(f"there is no set {min(unknown)!r} in {args.folder}: it has {', '.join(sources)}")
    for seed in args.seeds:
        for name in args.sets or sources:
            baseline = Baseline(sources[name], args.snr_floor, seed, args.cache, args.classifier_steps)
            yield from (Run(baseline, n, args.out, args.steps) for n in args.windows if baseline.has(n))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", help="names without a suffix; by default all")
    parser.add_argument("--windows", nargs="+", type=int, default=[3, 10, 100], help="a class, at most")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--snr-floor", type=float, help="in dB, for the sets that record SNR")
    parser.add_argument("--steps", type=int, help="bounds the generator's training")
    parser.add_argument("--classifier-steps", type=int, default=STEPS)
    parser.add_argument("--out", type=Path, default=Path("runs/outside"))
    parser.add_argument("--cache", type=Path, default=Path("runs/outside-cache"))
    parser.add_argument("--quick", action="store_true", help="train neither the critic nor the few-shot arms")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--baselines", action="store_true", help="only fill the cache")
    only.add_argument("--tables", action="store_true", help="only print the finished runs")
    only.add_argument("--judge-again", action="store_true", help="only renew the finished runs' verdicts")
    args = parser.parse_args(arguments)

    results = []
    for run in runs(args):
        if args.baselines:
            run.baseline.fill(run.windows)
            continue
        if not (args.tables or args.judge_again):
            print(run.folder, flush=True)
            run.measure(args.quick)
        if "classes" in run.records.read():
            if args.judge_again:
                run.judge_again()
            results.append(Result(run.baseline.name, run.windows, run.records.read()))
    print_tables(results)


if __name__ == "__main__":
    main()

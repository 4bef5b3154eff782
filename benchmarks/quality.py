"""The default model's quality table and its ablation. Finished runs are kept, so it can be resumed.

python -m benchmarks.quality [--captures FOLDER] [--only paper few-shot ...] [--seeds 100 101]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import reformer
from benchmarks import ablations
from benchmarks import quality_sets as sets
from benchmarks.quality_sets import CLASSIC, FAKES, SHOTS, TEST, prefix_correlation
from benchmarks.records import Records, print_table
from reformer import Model, Signals
from reformer.data.split import split
from reformer.evaluation.classifier import Network, fit
from reformer.evaluation.copies import CopyFinder
from reformer.evaluation.discriminator import discriminate
from reformer.evaluation.evm import points_of
from reformer.evaluation.gain import train_arm
from reformer.evaluation.networks import Cnn
from reformer.evaluation.sets import thin
from reformer.evaluation.toppr import raw_top_pr

Figures = dict[str, float]
Row = tuple[str, str, str, str]  # data, measure, figure, control


def make_fakes(train: Signals, seed: int) -> tuple[Model, Signals, float]:
    began = time.process_time()
    model = reformer.train(train, seed=seed, progress=False)
    return model, reformer.sample_signals(model, FAKES, seed=seed), time.process_time() - began


def copy_rates(train: Signals, fakes: Signals, test: Signals) -> Figures:
    finder = CopyFinder(train)
    return {
        name: float(finder.find(thin(part, 100, 0)).mean())
        for name, part in (("copies", fakes), ("real copies", test))
    }


def pooled_top_f1(real: Signals, other: Signals) -> float:
    """The paper's set-up, 500 windows a class on each side, as a mean over bootstraps."""
    return float(np.mean([raw_top_pr(real, thin(other, TEST, 0), seed).f1 for seed in range(5)]))


def paper(seed: int) -> Figures:
    train, test = sets.paper(1000, seed), sets.paper(TEST, seed + 1000)
    _, fakes, seconds = make_fakes(train, seed)
    report = reformer.evaluate(test, fakes, train=train, seed=seed)
    names = ("accuracy", "transfer_accuracy", "top_f1")
    return {
        **{name: getattr(report, name) for name in names},
        **{f"real {name}": getattr(report.held_out, name) for name in names},
        "pooled": pooled_top_f1(test, fakes),
        "real pooled": pooled_top_f1(test, sets.paper(TEST, seed + 2000)),
        "evm": max(report.per_class[name].evm_db for name in test.classes if points_of(name) is not None),
        "prefix": prefix_correlation(fakes),
        "copies": report.copy_rate,
        "real copies": report.held_out.copy_rate,
        "seconds": seconds,
    }


def few_shot(
    make: sets.Maker, seed: int, plenty: bool = False, shots: int = SHOTS, network: Network = Cnn
) -> Figures:
    """Test accuracy with classic augmentation: alone, with fakes, and with 1000 real windows a class."""
    train, test = make(shots, seed), make(TEST, seed + 1000)
    _, fakes, seconds = make_fakes(train, seed)
    arms = {"classic": (train, None), "fakes": (train, fakes)} | (
        {"plenty": (make(1000, seed), None)} if plenty else {}
    )
    figures = {
        name: train_arm(*data, CLASSIC, classifier=network, seed=seed).accuracy(test)
        for name, data in arms.items()
    }
    return figures | copy_rates(train, fakes, test) | {"seconds": seconds}


def emitters(seed: int) -> Figures:
    train, test = sets.emitters(200, seed), sets.emitters(TEST, seed + 1000)
    _, fakes, seconds = make_fakes(train, seed)
    figures = {
        name: train_arm(data, None, ["time shift"], seed=seed).accuracy(test)
        for name, data in (("real", train), ("fakes", fakes))
    }
    return figures | copy_rates(train, fakes, test) | {"seconds": seconds}


def captures(folder: Path, seed: int) -> Figures:
    train, test = split(reformer.load_signals(folder), 0.35, seed)
    _, fakes, seconds = make_fakes(train, seed)
    unordered = Signals(train.iq, train.labels, train.classes)  # as fakes are: with no recordings to split by
    return {
        "accuracy": fit(train, seed=seed).accuracy(fakes),
        "told": discriminate(test, fakes, seed=seed).accuracy,
        "real told": discriminate(test, unordered, seed=seed).accuracy,
        "seconds": seconds,
    } | copy_rates(train, fakes, test)


class Table:
    def __init__(self, records: Records, seeds: list[int], folder: Path | None) -> None:
        self.records, self.seeds, self.folder = records, seeds, folder
        self.seen: dict[str, Figures] = {}

    def mean(self, name: str, measure: Callable[[int], Figures]) -> Figures:
        runs = [self.records.get(f"{name}, seed {seed}", partial(measure, seed)) for seed in self.seeds]
        self.seen[name] = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        return self.seen[name]

    def paper(self) -> Iterator[Row]:
        m = self.mean("paper set", paper)
        for name, measure, style in [
            ("accuracy", "real-trained classifier", ".1%"),
            ("transfer_accuracy", "trained on them, tested on real", ".1%"),
            ("pooled", "Top-F1 on raw I/Q", ".3f"),
            ("top_f1", "Top-F1 on features", ".3f"),
        ]:
            yield "paper set", measure, f"{m[name]:{style}}", f"{m[f'real {name}']:{style}} (real)"
        yield "paper set", "median EVM of the worst linear class", f"{m['evm']:.1f} dB", ""
        yield "paper set", "median OFDM prefix correlation", f"{m['prefix']:.3f}", ""

    def _accuracies(self, name: str, measure: Callable[[int], Figures]) -> Row:
        m = self.mean(name, measure)
        plenty = f", {m['plenty']:.1%} (1000 real)" if "plenty" in m else ""
        return name, "few-shot accuracy", f"{m['fakes']:.1%}", f"{m['classic']:.1%} (classic){plenty}"

    def few_shot(self) -> Iterator[Row]:
        yield self._accuracies("few-shot", partial(few_shot, sets.FEW_SHOT))
        yield self._accuracies("few-shot, 1 window a class", partial(few_shot, sets.FEW_SHOT, shots=1))

    def plain_cnn(self) -> Iterator[Row]:
        yield self._accuracies(
            "few-shot, a plain CNN", partial(few_shot, sets.FEW_SHOT, network=sets.plain_cnn)
        )

    def rates(self) -> Iterator[Row]:
        for name, make in sets.OTHER_RATES.items():
            yield self._accuracies(name, partial(few_shot, make, plenty=True))

    def hard(self) -> Iterator[Row]:
        for name, make in sets.HARD.items():
            yield self._accuracies(name, partial(few_shot, make))

    def emitters(self) -> Iterator[Row]:
        m = self.mean("emitters", emitters)
        yield "emitters", "trained on them, tested on real", f"{m['fakes']:.1%}", f"{m['real']:.1%} (real)"

    def captures(self) -> Iterator[Row]:
        if self.folder:
            m = self.mean("captures", partial(captures, self.folder))
            yield "captures", "real-trained classifier", f"{m['accuracy']:.1%}", ""
            yield "captures", "discriminator", f"{m['told']:.1%}", f"{m['real told']:.1%} (real)"


def main() -> None:
    parts = ["paper", "few-shot", "plain-cnn", "rates", "hard", "emitters", "captures", "ablation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=Path, help="a folder of recordings for each class")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[100, 101, 102], help="development used others"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/quality.json"))
    args = parser.parse_args()
    table = Table(Records(args.out), args.seeds, args.captures)
    rows = [
        row for part in args.only if part != "ablation" for row in getattr(table, part.replace("-", "_"))()
    ]
    print_table(("data", "measure", "with fakes", "control"), rows)
    costs = [
        (k, f"{m['copies']:.2%}", f"{m['real copies']:.2%}", f"{m['seconds']:.0f}")
        for k, m in table.seen.items()
    ]
    print_table(("data", "copy rate of fakes", "of held-out real", "CPU seconds to train and sample"), costs)
    if "ablation" in args.only:
        print_table(("without", "data", "measure", "figure", "whole model"), ablations.rows(table.mean))


if __name__ == "__main__":
    main()

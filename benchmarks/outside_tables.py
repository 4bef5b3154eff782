"""The outside benchmark's tables. Figures are means over seeds, and pairs are fakes / held-out real."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.records import print_table
from reformer.quality import VERDICTS

CLOSED_EYE = 0.4  # half-spacings; noise gives 0.5
Figures = dict[str, Any]


class Result(NamedTuple):
    name: str
    windows: int
    figures: Figures


def print_tables(results: list[Result]) -> None:
    groups: dict[tuple[str, int], list[Figures]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result[:2]):
        groups[result[:2]].append(result.figures)
    if not groups:
        return
    print("\nPairs are fakes / held-out real. For the spectrum, that is as many windows as the model saw.\n")
    for (name, windows), runs in groups.items():
        print(f"### {name}, up to {windows} windows a class, {len(runs)} seeds\n")
        header = [
            "class",
            "codec",
            "verdict",
            "codes",
            "power, dB",
            "recognised, %",
            "critic, %",
            "eye error",
        ]
        print_table([*header, "EVM, dB", "spectrum, dB"], (_class_row(c, runs) for c in runs[0]["classes"]))
    print("### Each set, by its worst class\n")
    header = ["set", "windows", "seeds", "power, dB", "true points", "recognised, points", "eye over real"]
    header += ["EVM over real, dB", "spectrum over real, dB", "classic, %", "gain, points", "training, s"]
    print_table(header, ([*key, len(runs), *_set_row(runs)] for key, runs in groups.items()))
    print("### Verdicts, counting each class of each run\n")
    counts = Counter((_outcome(c), c["verdict"]) for r in results for c in r.figures["classes"].values())
    outcomes = sorted({outcome for outcome, _ in counts})
    print_table(["fakes", *VERDICTS], ([o, *(counts[o, verdict] for verdict in VERDICTS)] for o in outcomes))


def _outcome(figures: Figures) -> str:
    fakes, real = figures.get("eye", (0, 0))
    if fakes > CLOSED_EYE > real:
        return "eye closed"
    lost = 100 * (figures["recognised"][1] - figures["recognised"][0])
    return f"recognised {'20 or more' if lost >= 20 else '5 to 20' if lost > 5 else 'at most 5'} points less"


def _mean(classes: list[Figures], key: str) -> np.ndarray | None:
    values = [figures[key] for figures in classes if key in figures]
    return np.mean(values, 0) if values else None


def _shown(value: Any, style: str, scale: float = 1) -> str:
    return "-" if value is None else " / ".join(format(scale * each, style) for each in np.atleast_1d(value))


def _tally(values: Iterable[Any]) -> str:
    counts = Counter(values).most_common()
    return ", ".join(f"{value} x{count}" if len(counts) > 1 else str(value) for value, count in counts)


def _class_row(name: str, runs: list[Figures]) -> list[str]:
    classes = [run["classes"][name] for run in runs]
    return [
        name,
        *(_tally(figures[key] for figures in classes) for key in ("codec", "verdict", "codes")),
        _shown(_mean(classes, "power_db"), "+z.1f"),
        _shown(_mean(classes, "recognised"), ".0f", 100),
        _shown(_mean([run.get("critic", {}) for run in runs], name), ".0f", 100),
        _shown(_mean(classes, "eye"), ".2f"),
        _shown(_mean(classes, "evm_db"), ".1f"),
        _shown(_mean(classes, "spectrum_db"), ".1f"),
    ]


def _set_row(runs: list[Figures]) -> list[str]:
    by_name = {name: [run["classes"][name] for run in runs] for name in runs[0]["classes"]}
    every = [figures for classes in by_name.values() for figures in classes]

    def worst(key: str, compare: Any, pick: Any, style: str) -> str:
        pairs = {name: pair for name, classes in by_name.items() if (pair := _mean(classes, key)) is not None}
        name = pick(pairs, key=lambda name: compare(*pairs[name]), default=None)
        return "-" if name is None else f"{compare(*pairs[name]):{style}} ({name})"

    right = [figures["codes"] == figures["points"] for figures in every if figures["points"]]
    arms = [run["arms"] for run in runs if "arms" in run]
    gains = [100 * (arm["both"] - arm["classic"]) for arm in arms]
    error = f" ± {np.std(gains, ddof=1) / len(gains) ** 0.5:.1f}" if len(gains) > 1 else ""
    return [
        format(max((figures["power_db"] for figures in every), key=abs), "+z.1f"),
        f"{sum(right)} of {len(right)}" if right else "-",
        worst("recognised", lambda fakes, real: 100 * (fakes - real), min, "+z.0f"),
        worst("eye", np.divide, max, ".2f"),
        worst("evm_db", np.subtract, max, "+z.1f"),
        worst("spectrum_db", np.subtract, max, "+z.1f"),
        _shown(_mean(arms, "classic"), ".1f", 100),
        f"{np.mean(gains):+z.1f}{error}" if gains else "-",
        _shown(_mean(runs, "seconds"), ".0f"),
    ]

"""ReFormer beside every peer on this CPU, in one run: tables, and runs/speed.json and runs/speed.png.

python -m benchmarks.speed [--only engines|simulators] [--model FILE ...] [PYTEST OPTIONS, such as -k nano]
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from benchmarks import simulators
from benchmarks.cpu_peers import LENGTH, PEERS
from benchmarks.records import print_table
from benchmarks.shapes import SHAPES

Rates = dict[str, dict[str, float]]  # work -> engine -> items a second
OUT = Path("runs/speed.json")


def work_of_one_fake(layers: int, heads: int, width: int) -> tuple[float, float]:
    """Multiply-adds, and bytes of cache read."""
    attention = layers * 2 * width * (LENGTH + 1) / 2
    return LENGTH * (12 * layers * width**2 + 128 * width + attention), LENGTH * attention


def report(rates: Rates, details: dict[tuple[str, str], str]) -> None:
    def cell(work: str, engine: str) -> str:
        return f"{rates[work][engine]:.4g}" if engine in rates[work] else ""

    works = [
        work
        for suffix in ("", ", one fake")
        for shape in SHAPES
        if "ReFormer" in rates[work := shape + suffix]
    ]
    print_table(
        ("fakes a second", *PEERS, "ReFormer"),
        [(w, *(cell(w, e) for e in (*PEERS, "ReFormer"))) for w in works],
    )

    rows = []
    for work in works:
        ours, shape = rates[work]["ReFormer"], work.removesuffix(", one fake")
        best = max((peer for peer in PEERS if peer in rates[work]), key=rates[work].__getitem__, default=None)
        limits = zip(work_of_one_fake(*SHAPES[shape]), ("multiply-adds", "bytes"), strict=True)
        shares = [
            f"{ours * amount / rates['limits'][name]:.0%}" if name in rates["limits"] else ""
            for amount, name in limits
        ]
        ratio = f"{ours / rates[work][best]:.1f}x" if best else ""
        rows.append((work, f"{best} ({details.get((work, best))})", ratio, *shares))
    print_table(("work", "best peer", "ratio", "of arithmetic limit", "of cache bandwidth"), rows)

    pairs = [("default model over the paper's loop", "default", "ReFormer", "paper-nano", "paper's loop")]
    pairs.append(
        ("the same, all through the transformer and with noise", "default", "no shortcut", *pairs[0][3:])
    )
    for shape in ("default", "paper-nano"):
        pairs += [
            (f"{shape}: {e} over sample_batch", shape, e, shape, "ReFormer")
            for e in ("command line", "FakeDataset")
        ]
        pairs.append((f"{shape}: all threads over one", shape, "ReFormer", shape, "one thread"))
    pairs.append(("AVX2 over AVX-512", "paper-nano", "avx2", "paper-nano", "avx512"))
    pairs.append(("portable over AVX2", "paper-nano", "portable", "paper-nano", "avx2"))
    for work in [work for work in rates if "search" in work and len(rates[work]) > 1]:
        best = max(rates[work].keys() - {"ReFormer"}, key=rates[work].__getitem__)
        pairs.append((f"{work} over {best}", work, "ReFormer", work, best))
    rows = [
        (name, f"{rates[work][engine]:,.0f}", f"{rates[work][engine] / rates[other][peer]:.2f}")
        for name, work, engine, other, peer in pairs
        if engine in rates[work] and peer in rates[other]
    ]
    print_table(("comparison", "a second", "ratio"), rows)
    print_table(("limit", "a second"), [(name, f"{rate:.3g}") for name, rate in rates["limits"].items()])


def plot(rates: Rates) -> Figure:
    figure = Figure((12, 3), layout="constrained")
    for axes, shape in zip(figure.subplots(1, len(SHAPES), sharey=True), SHAPES, strict=True):
        engines = [engine for engine in (*PEERS, "ReFormer") if engine in rates[shape]]
        colours = ["C0" if engine == "ReFormer" else "0.7" for engine in engines]
        axes.bar_label(axes.barh(engines, [rates[shape][e] for e in engines], color=colours), fmt=" %.4g")
        axes.set(title=shape, xlabel="fakes a second", xmargin=0.3)
    return figure


def engines(options: list[str]) -> int:
    OUT.parent.mkdir(exist_ok=True)
    cases = Path(__file__).with_name("speed_cases.py")
    status = pytest.main([str(cases), "-q", "-rs", f"--benchmark-json={OUT}", "--benchmark-quiet", *options])
    rates: Rates = defaultdict(dict)
    details = {}
    for case in json.loads(OUT.read_text())["benchmarks"]:
        info = case["extra_info"]
        rates[info["work"]][info["engine"]] = info["count"] / case["stats"]["median"]
        details[info["work"], info["engine"]] = info["detail"]
    report(rates, details)
    plot(rates).savefig(OUT.with_suffix(".png"))
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["engines", "simulators"])
    parser.add_argument(
        "--model", type=Path, action="append", default=[], help="to time beside the simulators"
    )
    chosen, options = parser.parse_known_args()
    if chosen.only != "engines" and not options:
        simulators.main(chosen.model)
    return 0 if chosen.only == "simulators" else engines(options)


if __name__ == "__main__":
    sys.exit(main())

"""Whole fake recordings before other people's receivers, each figure beside that of real recordings.

python -m benchmarks.bursts --devices FOLDER --dmr FOLDER --adsb FILE --wifi FOLDER [--seeds 0 1 2]

--devices holds a folder of captures at 250 kS/s for each device, and --wifi a folder of 802.11a recordings at
20 MS/s for each class. --dmr holds recordings at 48 kS/s, and --adsb is one at 2 MS/s. Any may be left out.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import reformer
from benchmarks import burst_judges as judges
from reformer import Model, Signals
from reformer.data.split import split
from reformer.evaluation.copies import CopyFinder
from reformer.evaluation.discriminator import discriminate

Row = tuple[str, str, float, float]  # data, measure, fakes, real
HELD_SHARE = 0.35
SAME_WIDTH, SAME_LENGTH = 0.1, 0.05
WINDOWS = 500  # fakes of a class


def recordings(signals: Signals) -> dict[str, np.ndarray]:
    """From windows that were loaded with their idle air."""
    assert signals.recording is not None
    return {str(name): signals.iq[signals.recording == name].ravel() for name in np.unique(signals.recording)}


def fakes_of(model: Model, name: str, count: int, length: int, seed: int) -> np.ndarray:
    return reformer.sample_signals(model, count, [name], seed=seed, length=length).iq


def near(values: np.ndarray, known: np.ndarray, share: float) -> float:
    """The share of `values` that lie within `share` of one of `known`."""
    return (
        float(np.mean([(abs(value - known) <= share * known).any() for value in values]))
        if len(values)
        else 0.0
    )


def device_rows(folder: Path, seed: int, args: argparse.Namespace) -> Iterator[Row]:
    """Trained on two thirds of each device's captures. The others are the control."""
    whole = recordings(reformer.load_signals(folder, keep_idle=True))
    training, held = split(reformer.load_signals(folder), HELD_SHARE, seed)
    model = reformer.train(training, seed=seed, steps=args.steps, progress=False)
    for label, name in enumerate(training.classes):
        seen, unseen = (
            [whole[r] for r in np.unique(s.recording[s.labels == label])] for s in (training, held)
        )
        if model.quality[name].codec == "pulses":
            fakes = list(fakes_of(model, name, args.recordings, max(map(len, seen)), seed))
            yield from keyed_rows(name, seen, fakes, unseen)
    if not args.quick:
        fakes = reformer.sample_signals(model, WINDOWS, seed=seed)
        finder = CopyFinder(training)
        unordered = Signals(training.iq, training.labels, training.classes)  # with no recordings, as fakes
        ours, control = (discriminate(held, other, seed=seed) for other in (fakes, unordered))
        yield "devices", "copies, %", *(100 * finder.find(each).mean() for each in (fakes, held))
        yield "devices", "told from held-out captures, %", 100 * ours.accuracy, 100 * control.accuracy
        for name in sorted(ours.per_class.keys() & control.per_class.keys()):
            yield (
                name,
                "told from held-out captures, %",
                100 * ours.per_class[name],
                100 * control.per_class[name],
            )


def keyed_rows(name: str, seen: list[np.ndarray], *sides: list[np.ndarray]) -> Iterator[Row]:
    """`sides` are the fakes and the held-out captures, which are both set against the `seen` ones."""
    # Brennenstuhl's own decoder, which is stricter than those that rtl_433 runs by default, is number 24.
    for options, measure in (((), "taken for the device, %"), (("-R", "24"), "the same by decoder 24, %")):
        if known := set().union(*(judges.devices(x, *options) for x in seen)):
            yield (
                name,
                measure,
                *(100 * np.mean([bool(judges.devices(x, *options) & known) for x in s]) for s in sides),
            )
    trains = [[judges.pulse_trains(x) for x in side] for side in (seen, *sides)]
    if not any(trains[0]):
        return
    widths = np.concatenate([train[:-1] for each in trains[0] for train in each])
    short, long = np.quantile(widths, [0.1, 0.9], axis=0)
    limits = np.where(long > 1.5 * short, (short + long) / 2, 2 * long)
    bursts = [[judges.bursts_in(each, 1.6 * long[1]) for each in side] for side in trains]
    real, *others = ([burst for each in side for burst in each] for side in bursts)
    for first, kind in enumerate(("pulses", "gaps")):
        known, *found = (
            np.concatenate([[], *(burst[first::2] for burst in side)]) for side in (real, *others)
        )
        yield (
            name,
            f"{kind} of a real width, %",
            *(100 * near(each, np.unique(known), SAME_WIDTH) for each in found),
        )
    known, *found = (np.array([burst.sum() for burst in side]) for side in (real, *others))
    yield name, "bursts of a real length, %", *(100 * near(each, known, SAME_LENGTH) for each in found)
    known, *found = ([judges.payload(each, limits) for each in side if each] for side in bursts)
    if len(set(known)) > 1:
        yield (
            name,
            "new payloads, %",
            *(100 * np.mean([p not in known for p in each] or np.nan) for each in found),
        )


def dmr_rows(folder: Path, seed: int, args: argparse.Namespace) -> Iterator[Row]:
    """One model for all recordings. Those with pauses are judged apart from the continuous ones."""
    model = reformer.train(data := reformer.load_signals(folder), seed=seed, steps=args.steps, progress=False)
    real = list(recordings(reformer.load_signals(folder, keep_idle=True)).values())
    sides = list(fakes_of(model, data.classes[0], args.recordings, 96_000, seed)), real
    for kind, pauses in (("continuous", False), ("in bursts", True)):
        own = [[x for x in side if (len(judges.burst_lengths(x)) > 4) == pauses] for side in sides]
        seconds = np.array([sum(map(len, side)) / 48e3 or np.nan for side in own])
        yield (
            f"DMR, {kind}",
            "dsdcc's syncs a second",
            *([sum(map(judges.dsdcc_syncs, s)) for s in own] / seconds),
        )
        spaced = [sum(judges.on_the_slots(judges.dmr_syncs(x)) for x in side) for side in own]
        yield f"DMR, {kind}", "syncs on the slots a second", *(spaced / seconds)
    for share, name in ((0.05, "5th percentile"), (0.5, "median"), (0.95, "95th percentile")):
        lengths = [np.concatenate([[np.nan], *map(judges.burst_lengths, side)]) / 48 for side in own]
        yield "DMR, in bursts", f"burst, ms: {name}", *(np.nanquantile(each, share) for each in lengths)


def adsb_rows(path: Path, seed: int, args: argparse.Namespace) -> Iterator[Row]:
    model = reformer.train(data := reformer.load_signals(path), seed=seed, steps=args.steps, progress=False)
    real = reformer.load_signals(path, keep_idle=True).iq.ravel()
    fakes = [judges.mode_s_replies(x) for x in fakes_of(model, data.classes[0], 5, len(real), seed)]
    known = judges.mode_s_replies(real)
    yield (
        "ADS-B",
        "replies a second",
        *(count * 2e6 / len(real) for count in (np.mean(list(map(len, fakes))), len(known))),
    )
    yield (
        "ADS-B",
        "new payloads, %",
        100 * np.mean([bits not in known for each in fakes for bits in each]),
        np.nan,
    )


def wifi_rows(folder: Path, seed: int, args: argparse.Namespace) -> Iterator[Row]:
    model = reformer.train(data := reformer.load_signals(folder), seed=seed, steps=args.steps, progress=False)
    real = recordings(reformer.load_signals(folder, keep_idle=True)).values()
    sides = [x for name in data.classes for x in fakes_of(model, name, 5, 20_000, seed)], real
    starts = np.array([sum(map(judges.wifi_starts, side)) for side in sides])
    # A packet that is under way as a recording begins has no start.
    locked = [sum(place > 200 for x in side for place in judges.wifi_packets(x)) for side in sides]
    yield "Wi-Fi", "packets locked to, %", *(100 * np.array(locked) / starts)
    yield "Wi-Fi", "packets a millisecond", *(starts * 20e3 / [sum(map(len, side)) for side in sides])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sets = {"devices": device_rows, "dmr": dmr_rows, "adsb": adsb_rows, "wifi": wifi_rows}
    for name in sets:
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--recordings", type=int, default=20, help="fakes of each class, for each seed")
    parser.add_argument("--steps", type=int, help="bounds the generator's training")
    parser.add_argument("--quick", action="store_true", help="train no discriminator")
    args = parser.parse_args(arguments)

    figures = defaultdict(list)
    for name, rows in sets.items():
        for seed in args.seeds if vars(args)[name] else ():
            for data, measure, *pair in rows(vars(args)[name], seed, args):
                figures[data, measure].append(pair)
    table = Table("data", "measure", "fakes", "real", "fakes, by seed", box=None)
    for (data, measure), pairs in sorted(figures.items(), key=lambda item: item[0][0]):
        means = [f"{mean:.1f}" for mean in np.ma.masked_invalid(pairs).mean(0).filled(np.nan)]
        table.add_row(data, measure, *means, " ".join(f"{fakes:.1f}" for fakes, _ in pairs))
    Console(width=130).print(table)


if __name__ == "__main__":
    main()

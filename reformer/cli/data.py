"""The `dataset` command, and what `info` says of data."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reformer.cli.options import (
    Output,
    OutputFormat,
    Overwrite,
    given,
    names_option,
    range_option,
    snr_option,
    takes_prompts,
)

_CHANNEL = "Channel, drawn for each window"


@takes_prompts("frequency_shift", panel=_CHANNEL)
def dataset(
    output: Output,
    classes: Annotated[list[str] | None, names_option("Default: the paper's six.")] = None,
    n: Annotated[int, typer.Option("-n", help="Windows a class.")] = 1000,
    window: Annotated[int, typer.Option(help="Samples a window.")] = 1024,
    seed: Annotated[int | None, typer.Option(help="Default: new signals at each run.")] = None,
    sps: Annotated[Any, range_option("Samples a symbol. Default: 2, and 16 for FSK.", _CHANNEL)] = None,
    snr_db: Annotated[Any, snr_option(_CHANNEL)] = None,
    timing: Annotated[Any, range_option("Delay in samples.", _CHANNEL)] = 0,
    whole_timing: Annotated[
        bool, typer.Option("--whole-timing", help="Delay by whole samples only.", rich_help_panel=_CHANNEL)
    ] = False,
    iq_gain_db: Annotated[Any, range_option("Gain of Q over I.", _CHANNEL)] = 0,
    iq_skew: Annotated[Any, range_option("Quadrature error in radians.", _CHANNEL)] = 0,
    rolloff: Annotated[float, typer.Option(help="Of the root-raised-cosine pulse.")] = 0.35,
    sample_rate: Annotated[float | None, typer.Option(help="In Hz; recorded in the file.")] = None,
    format: OutputFormat = None,
    overwrite: Overwrite = False,
    **prompts: Any,
) -> None:
    """Synthesise a labelled data set; by default the paper's."""
    from reformer.data.synth import PAPER_CLASSES, make_dataset
    from reformer.data.write import output_files
    from reformer.files import check_output

    for file in output_files(output, format):
        check_output(file, overwrite)
    signals = make_dataset(
        classes or PAPER_CLASSES,
        n,
        window=window,
        seed=seed,
        snr_db=snr_db,
        timing=timing,
        whole_timing=whole_timing,
        sps=sps,
        rolloff=rolloff,
        iq_gain_db=iq_gain_db,
        iq_skew=iq_skew,
        sample_rate=sample_rate,
        **given(prompts),
    )
    files = " and ".join(map(str, signals.save(output, overwrite, format=format)))
    print(f"Wrote {len(signals)} windows of {len(signals.classes)} classes to {files}")


def show_data(data: Path, **options: Any) -> None:
    """Print what `load_signals(data, **options)` would return. The samples are checked but not held."""
    import numpy as np
    from rich.console import Console
    from rich.table import Column, Table

    from reformer.data.load import survey
    from reformer.data.options import Options
    from reformer.data.source import printable

    found = survey(data, Options(**options))
    peak = max(abs(batch).max() for batch in found.batches())
    fields = found.fields()
    headers = ("windows", "recordings", "idle, dropped")
    table = Table(Column("class", overflow="fold"), *(Column(h, justify="right") for h in headers), box=None)
    for label, name in enumerate(found.classes):
        members = found.labels == label
        recordings = len(np.unique(fields["recording"][members])) if "recording" in fields else "unknown"
        table.add_row(printable(name), str(members.sum()), str(recordings), f"{found.idle_share[name]:.0%}")

    console = Console(markup=False, emoji=False, highlight=False)
    rate = f"{found.sample_rate:.10g} Hz" if found.sample_rate else "unknown"
    print(f"{printable(data)}: {len(found.labels)} windows of {found.window} samples")
    print(f"Sample rate: {rate}. Peak magnitude: {peak:.3g}.")
    if (snr := fields.get("snr_db")) is not None:
        print(f"SNR: {np.fmin.reduce(snr):.3g} to {np.fmax.reduce(snr):.3g} dB.")
    if (centres := fields.get("center_frequency")) is not None:
        ends = dict.fromkeys(f"{end(centres) / 1e6:.10g}" for end in (np.fmin.reduce, np.fmax.reduce))
        print(f"Centre frequency: {' to '.join(ends)} MHz{', where stated' * bool(np.isnan(centres).any())}.")
    if generated := np.count_nonzero(fields.get("synthetic", 0)):
        print(f"Generated, not recorded: {generated} windows.")
    console.print(table)
    for note in found.notes.losses + found.notes.remarks:
        print(note)

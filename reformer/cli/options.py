"""Options that several commands share."""

import csv
import inspect
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer


def _range(text: Any) -> float | tuple[float, float]:
    low, colon, high = str(text).partition(":")
    try:
        return (float(low), float(high)) if colon else float(low)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is neither a number nor LOW:HIGH") from None


def _sweep(text: Any) -> Any:
    """A `_range`, or the values from LOW to HIGH in steps."""
    if str(text).count(":") != 2:
        return _range(text)
    try:
        low, high, step = map(float, text.split(":"))
        count = math.floor((high - low) / step + 1e-9) + 1
    except (ValueError, ZeroDivisionError, OverflowError):
        count = 0
    if not 0 < count <= 10_000:
        raise typer.BadParameter(f"{text!r} is not LOW:HIGH:STEP with 1 to 10,000 values")
    return [low + i * step for i in range(count)] * (3 if count < 3 else 1)  # two would be taken for a range


def _names(values: list[str] | None) -> list[str] | None:
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row] if values else None


def range_option(help: str, panel: str) -> Any:
    return typer.Option(parser=_range, metavar="X|LOW:HIGH", help=help, rich_help_panel=panel)


def names_option(help: str, panel: str | None = None) -> Any:
    return typer.Option(callback=_names, metavar="A,B", help=help, rich_help_panel=panel)


Output = Annotated[Path, typer.Option("--output", "-o", help="File to write.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda. Default: the faster for the job.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
OutputFormat = Annotated[
    str | None,
    typer.Option(help="npz, hdf5, sigmf, cu8, cs8, cs16, cf32 or cf64. Default: from the output's suffix."),
]

_PANEL = "Reading data"
_option = partial(typer.Option, rich_help_panel=_PANEL)
_READING = {  # the keywords of `load_signals`
    "window": (int | None, _option(help="Samples a window. Default: as stored, else 1024.")),
    "format": (str | None, _option(help="Of .iq, .bin and the like: cu8, cs8, cs16, cf32 or cf64.")),
    "keep_idle": (bool, _option("--keep-idle", help="Keep idle air.")),
    "sample_rate": (float | None, _option(help="In Hz, for files that do not state it.")),
    "resample": (float | None, _option(help="Bring every file to this rate, in Hz.")),
    "classes": (list[str] | None, names_option("Load only these classes.", _PANEL)),
    "snr_db": (Any, range_option("Load only windows at this SNR.", _PANEL)),
    "per_class": (int | None, _option(help="Load at most this many windows a class, evenly spread.")),
    "label_from": (
        str | None,
        _option(help="folder, parent, name, a pattern with a (group), or the name of an array or column."),
    ),
    "array": (str | None, _option(help="The name of the I/Q array, in a file that has several.")),
    "layout": (str | None, _option(help="Windows in rows or columns; real rows as iqiq or iiqq.")),
    "analytic": (bool, _option("--analytic", help="Load real-valued samples as their analytic signal.")),
}


PROMPT_PANEL = "Prompts, for the default preset"
_PROMPTS = {
    "frequency_offset": "The carrier, in cycles a sample.",
    "frequency_shift": "Moves the whole window, in cycles a sample.",
    "phase": "Radians.",
    "multipath": "Samples in which echoes fall by 1/e.",
    "doppler": "The greatest shift of Rayleigh fading, in cycles a sample.",
    "clock_ppm": "How much faster the transmitter's clock runs.",
    "phase_noise": "Radians of random walk a sample.",
}
Channel = Annotated[
    str,
    typer.Option(help="own; pooled, over all classes; or none, as sent.", rich_help_panel=PROMPT_PANEL),
]
Command = Callable[..., None]


def snr_option(panel: str) -> Any:
    help = "The signal's power while it is on, over the noise in the full band. With a STEP, a sweep."
    return typer.Option(parser=_sweep, metavar="X|LOW:HIGH[:STEP]", help=help, rich_help_panel=panel)


def _adds(options: dict[str, tuple[Any, Any]]) -> Callable[[Command], Command]:
    """Give a command more options, each a type and how it is parsed, which it receives as `**keywords`."""

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, option],
            )
            for name, (kind, option) in options.items()
        ]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return command

    return add


reads_data = _adds(_READING)  # the options of `load_signals`


def takes_prompts(*without: str, panel: str = PROMPT_PANEL) -> Callable[[Command], Command]:
    """Give a command the channel's prompts, but for `snr_db` and those named."""
    return _adds(
        {name: (Any, range_option(help, panel)) for name, help in _PROMPTS.items() if name not in without}
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def pop_prompts(options: dict[str, Any]) -> dict[str, Any]:
    """Take what `takes_prompts` has added out of a command's keywords."""
    return given({name: options.pop(name, None) for name in _PROMPTS})

"""Options that several commands share."""

import csv
import inspect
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


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `load_signals`, which it receives as `**reading`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[kind, option],
        )
        for name, (kind, option) in _READING.items()
    ]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return command

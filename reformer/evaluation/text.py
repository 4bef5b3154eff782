"""Results as text for a terminal."""

import math
import shutil
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from reformer.data.source import printable
from reformer.evaluation.results import Arms, Estimate, Findings, number

_HEADLINES = {
    "accuracy": "accuracy",
    "transfer_accuracy": "transfer",
    "top_f1": "Top-F1",
    "discriminator": "told",
    "copy_rate": "copies",
    "eye_error": "eye",
    "evm_db": "EVM, dB",
}


def report_text(report: Findings) -> str:
    verdicts = [
        textwrap.fill(f"{printable(name)}: {each.verdict}, {each.reason}", _width(), subsequent_indent="    ")
        for name, each in report.verdicts.items()
    ]
    headlines = {measure: title for measure, title in _HEADLINES.items() if measure in report.measures}
    per_class = [
        [
            name if column is report else "",
            role.split()[-1],
            *(report.cell(column, m, name) for m in headlines),
        ]
        for name in report.classes
        for role, column in report.columns.items()
    ]
    overall = [
        [label, *(report.cell(column, measure) for column in report.columns.values())]
        for measure, label in report.measures.items()
    ]
    lines = [
        *verdicts,
        "",
        _table(["class", "", *headlines.values()], per_class),
        _table(["", *report.columns], overall),
    ]
    if report.model:
        accuracy = number(report.model.accuracy, ".1%")
        lines.append(f"Reconstructions: accuracy {accuracy}, error {report.model.error_db:.1f} dB.")
    return "\n".join([*lines, *map(printable, report.notes)])


def gain_text(result: Arms) -> str:
    def row(title: str, arms: dict[str, Estimate]) -> list[str]:
        interval = "" if math.isnan(arms[result.best].low) else "\n{1:.1%}-{2:.1%}"
        return [title, *(("{0:.1%}" + interval).format(*estimate) for estimate in arms.values())]

    rows = [row("all", result.arms), *(row(f"{snr:g} dB", arms) for snr, arms in result.per_snr.items())]
    chosen = dict.fromkeys(", ".join(names) or "none" for names in result.augmentations)
    table = _table(["test accuracy", *result.arms], rows)
    return "\n".join(
        [
            table,
            f"Classic augmentation: {'; or '.join(chosen)}.",
            *map(printable, result.notes),
            result.verdict,
        ]
    )


def _width() -> int:
    return max(80, shutil.get_terminal_size().columns)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    figures = (Column(header, justify="right", no_wrap=True) for header in headers[1:])
    table = Table(Column(headers[0], overflow="fold"), *figures, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for title, *cells in rows:
        table.add_row(printable(title), *cells)
    console = Console(markup=False, emoji=False, color_system=None, width=_width())
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines()[1:])

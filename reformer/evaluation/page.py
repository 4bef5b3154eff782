"""A report as one HTML page, with its plots inside."""

import base64
import io
import warnings
from typing import Any

import jinja2

from reformer.evaluation import plots, receiver_plots
from reformer.evaluation.layout import Rows
from reformer.evaluation.results import Findings, number
from reformer.evaluation.sets import only


def page(report: Findings) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reformer.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    confusions = {role: column.confusion for role, column in report.columns.items()}
    if report.model:
        confusions["reconstructed"] = report.model.confusion
    return environment.get_template("report.html.jinja").render(
        report=report,
        confusions=confusions,
        pictures=_pictures(report),
        number=number,
    )


def _pictures(report: Findings) -> dict[str, list[str]]:
    """PNG images in base64 under each title, six classes to an image."""
    pictures: dict[str, list[str]] = {}

    def add(title: str, figure: Any) -> None:
        image = io.BytesIO()
        with warnings.catch_warnings():  # the page's tables show names in scripts that the plots' font lacks
            warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not")
            figure.savefig(image, format="png", dpi=90)
        pictures.setdefault(title, []).append(base64.b64encode(image.getvalue()).decode())

    def batches(names: list[str]) -> list[tuple[list[str], Rows]]:
        groups = [names[first : first + 6] for first in range(0, len(names), 6)]
        return [
            (group, {role: only(part, group) for role, part in report.examples.items()}) for group in groups
        ]

    eyes = {name: found.eye for name, found in report.receivers.items() if found.eye}
    for _, rows in batches(list(eyes)):
        add("Eyes", receiver_plots.eyes(rows, eyes))
        add("Frequency", receiver_plots.frequencies(rows, eyes))
    for _, rows in batches([name for name, found in report.receivers.items() if found.widths]):
        add("Pulse and gap widths", receiver_plots.pulse_widths(rows))
    blind = {name: found.constellation for name, found in report.receivers.items() if found.constellation}
    for names, rows in batches(report.classes):
        add("Constellations", plots.constellations(rows, report.constellations, blind))
        add("Waveforms", plots.waveforms(rows))
        add("Spectra", plots.spectra(rows))
        add("Spectrograms", plots.spectrograms(rows))
        add("Magnitudes", plots.amplitudes(rows))
        usage = report.model.codebook_usage if report.model else {}
        if usage := {name: usage[name] for name in names if name in usage}:
            add("Codebook usage", plots.codebook_usage(usage))
    if report.model and report.model.history:
        add("Loss curves", plots.losses(report.model.history))
    return pictures

"""Write results to a file: JSON, or one self-contained HTML page."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from reformer.evaluation.results import Arms, Findings, Judged
from reformer.files import StrPath, atomic


def check_suffix(path: StrPath, allowed: Sequence[str] = (".html", ".json")) -> str:
    if (suffix := Path(path).suffix.lower()) not in allowed:
        raise ValueError(f"cannot write a report to {path}: its name must end in {' or '.join(allowed)}")
    return suffix


def save_report(report: Findings, path: StrPath, overwrite: bool) -> None:
    if check_suffix(path) == ".json":
        _write(_report_json(report), path, overwrite)
    else:
        from reformer.evaluation.page import page  # Matplotlib takes a second to load

        _write(page(report), path, overwrite)


def save_gain(result: Arms, path: StrPath, overwrite: bool) -> None:
    check_suffix(path, [".json"])
    _write(_json({**vars(result), "helps": result.helps, "verdict": result.verdict}), path, overwrite)


def _report_json(report: Findings) -> str:
    def figures(column: Judged) -> dict[str, Any]:
        plain = {field.name: getattr(column, field.name) for field in fields(Judged)}
        return plain | {"per_class": {name: vars(scores) for name, scores in column.per_class.items()}}

    rest = {name: getattr(report, name) for name in ("classes", "copies_sought_in", "repeat_lags", "notes")}
    controls = {"held_out": figures(report.held_out), "noise": figures(report.noise)}
    verdicts = {
        name: {"verdict": each.verdict, "reason": each.reason, "checks": list(map(vars, each.checks))}
        for name, each in report.verdicts.items()
    }
    return _json(
        {"verdicts": verdicts}
        | figures(report)
        | controls
        | {"model": report.model and asdict(report.model)}
        | rest
    )


def _json(value: Any) -> str:
    """Strict JSON, in which a missing figure is null."""

    def plain(value: Any) -> Any:
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(value), indent=1, allow_nan=False) + "\n"


def _write(text: str, path: StrPath, overwrite: bool) -> None:
    with atomic(path, overwrite) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")

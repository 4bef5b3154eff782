"""The `evaluate` and `gain` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

import reformer
from reformer.cli.options import (
    PROMPT_PANEL,
    Channel,
    Device,
    Overwrite,
    pop_prompts,
    reads_data,
    snr_option,
    takes_prompts,
)
from reformer.files import is_model

Seed = Annotated[int, typer.Option(help="The same seed gives the same figures.")]


@reads_data
def evaluate(
    real: Annotated[Path, typer.Argument(help="Real signals: a file, or a folder per class.")],
    fakes: Annotated[Path, typer.Argument(help="A model (.safetensors), or any file or folder of fakes.")],
    train: Annotated[
        Path | None, typer.Option(help="The generator's training data, to seek copies in. Default: REAL.")
    ] = None,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="An .html or .json report; may be repeated.")
    ] = None,
    modulation: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=NAME", help="For EVM, such as modem=16qam; may be repeated."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Of each classifier. Default: 300 to 1500.")] = None,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Judge fakes beside held-out real signals and noise with the same spectrum."""
    from reformer.data.find import input_files
    from reformer.evaluation.render import check_suffix
    from reformer.files import check_output

    outputs = list(dict.fromkeys(output or ()))
    for path in outputs:
        check_suffix(path)
        check_output(path, overwrite, input_files(real, fakes, train))
    if bad := [text for text in modulation or () if "=" not in text]:
        raise ValueError(f"--modulation takes CLASS=NAME, not {bad[0]!r}")
    modulations = dict(text.rsplit("=", 1) for text in modulation or ())

    model = reformer.load(fakes) if is_model(fakes) else None
    if model and reading["window"] is None:
        reading["window"] = model.window
    signals = reformer.load_signals(real, **reading)

    def load(path: Path, **changes: Any) -> "reformer.Signals":
        changes |= {"window": signals.window, "snr_db": None}
        return reformer.load_signals(path, **(reading | changes))

    report = reformer.evaluate(
        signals,
        # Every fake is judged: dropping those that look idle would hide a generator's failures.
        model or load(fakes, keep_idle=True),
        train=load(train, classes=None, per_class=None) if train else None,
        seed=seed,
        steps=steps,
        modulations=modulations,
        device=device,
    )
    print(report)
    for path in outputs:
        report.save(path, overwrite)


@reads_data
@takes_prompts()
def gain(
    data: Annotated[Path, typer.Argument(help="Real signals: a file, or a folder per class.")],
    test: Annotated[Path | None, typer.Option(help="Test signals. Default: 30% of DATA, held out.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .json report.")] = None,
    seeds: Annotated[int, typer.Option(help="Paired runs. Each trains a generator.")] = 3,
    seed: Seed = 0,
    classifier_steps: Annotated[int, typer.Option(help="Of the classifier, in every arm.")] = 1500,
    n: Annotated[int, typer.Option("-n", help="Fakes a class.")] = 1000,
    preset: Annotated[str, typer.Option(help="Of the generator.")] = "default",
    steps: Annotated[int | None, typer.Option(help="Bounds each stage of the generator's training.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Bounds each generator's training.")] = None,
    channel: Channel = "own",
    fake_snr_db: Annotated[Any, snr_option(PROMPT_PANEL)] = None,
    fake_sample_rate: Annotated[
        float | None, typer.Option(help="In Hz: that of --test.", rich_help_panel=PROMPT_PANEL)
    ] = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Find out whether fakes help a classifier more than classic augmentation does."""
    from reformer.data.find import input_files
    from reformer.evaluation.render import check_suffix
    from reformer.files import check_output

    if output:
        check_suffix(output, [".json"])
        check_output(output, overwrite, input_files(data, test))
    prompts = pop_prompts(reading)
    signals = reformer.load_signals(data, **reading)
    reading |= {"window": signals.window, "per_class": None}
    result = reformer.gain(
        signals,
        test=reformer.load_signals(test, **reading) if test else None,
        classifier_steps=classifier_steps,
        seeds=seeds,
        seed=seed,
        n=n,
        preset=preset,
        steps=steps,
        minutes=minutes,
        device=device,
        channel=channel,
        snr_db=fake_snr_db,
        sample_rate=fake_sample_rate,
        **prompts,
    )
    print(result)
    if output:
        result.save(output, overwrite)

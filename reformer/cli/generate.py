"""The commands that make and use models: train, sample, info and demo."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reformer.cli.data import show_data
from reformer.cli.options import (
    PROMPT_PANEL,
    Channel,
    Device,
    Output,
    OutputFormat,
    Overwrite,
    names_option,
    reads_data,
    snr_option,
    takes_prompts,
)
from reformer.files import is_model

Steps = Annotated[int | None, typer.Option(help="Bound on the optimiser steps of each stage.")]
_SHAPE = "Over the preset"
Size = Annotated[int | None, typer.Option(rich_help_panel=_SHAPE)]


@reads_data
def train(
    data: Annotated[Path, typer.Argument(help="A file, or a folder with a folder for each class.")],
    output: Output,
    preset: Annotated[str | None, typer.Option(help="default, paper-nano or paper-monai.")] = None,
    codec: Annotated[
        list[str] | None,
        names_option("auto, linear, fsk, ofdm, pulses or waveform: one for all, or each as CLASS=KIND."),
    ] = None,
    seed: int = 0,
    steps: Steps = None,
    minutes: Annotated[float | None, typer.Option(help="Bound on the training time.")] = None,
    device: Device = None,
    init: Annotated[Path | None, typer.Option(help="A model to fine-tune.")] = None,
    forget_bits: Annotated[
        bool,
        typer.Option(
            "--forget-bits",
            help="Keep timing and modulation, and leave addresses and payloads out of fakes and model.",
        ),
    ] = False,
    quantizer: Annotated[
        str | None, typer.Option(help="nearest, stochastic or ema.", rich_help_panel=_SHAPE)
    ] = None,
    layers: Size = None,
    heads: Size = None,
    width: Size = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Train a model. If it is stopped, the same command resumes it."""
    import reformer
    from reformer import ranks
    from reformer.data.find import input_files
    from reformer.files import check_output

    check_output(output, overwrite, input_files(data, init))
    start = reformer.load(init) if init else None
    if start and reading["window"] is None:
        reading["window"] = start.window
    signals = reformer.load_signals(data, **reading)
    checkpoint = output.with_name(f".{output.name}.checkpoint")
    model = reformer.train(
        signals,
        preset,
        seed,
        codec=_codecs(codec or [], signals.classes),
        steps=steps,
        minutes=minutes,
        device=device,
        quantizer=quantizer,
        layers=layers,
        heads=heads,
        width=width,
        init=start,
        forget_bits=forget_bits,
        checkpoint=checkpoint,
    )
    if ranks.rank() == 0:
        model.save(output, overwrite)
        checkpoint.unlink(missing_ok=True)
        print(f"Wrote a model of {len(model.classes)} classes to {output}")


def _codecs(options: list[str], classes: list[str]) -> dict[str, str]:
    """A kind with no class is for all that have none of their own."""
    pairs = [text.rpartition("=") for text in options]
    common = {name: kind for _, equals, kind in pairs if not equals for name in classes}
    return common | {name: kind for name, equals, kind in pairs if equals}


@takes_prompts()
def sample(
    output: Output,
    model: Annotated[Path | None, typer.Argument(help="Default: the bundled model.")] = None,
    n: Annotated[int, typer.Option("-n", help="Fakes a class.")] = 1000,
    classes: Annotated[list[str] | None, names_option("Default: all.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: new fakes at each run.")] = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    snr_db: Annotated[Any, snr_option(PROMPT_PANEL)] = None,
    channel: Channel = "own",
    sample_rate: Annotated[
        float | None, typer.Option(help="In Hz. Default: the model's.", rich_help_panel=PROMPT_PANEL)
    ] = None,
    length: Annotated[int | None, typer.Option(help="Samples a fake.", rich_help_panel=PROMPT_PANEL)] = None,
    device: Device = None,
    backend: Annotated[str, typer.Option(help="auto, native or reference.")] = "auto",
    format: OutputFormat = None,
    overwrite: Overwrite = False,
    **prompts: Any,
) -> None:
    """Stream fakes to a file. Under torchrun, each rank writes its shard."""
    import reformer
    from reformer.sampling.files import sample_to_file

    files, count = sample_to_file(
        reformer.load(model),
        output,
        n,
        classes,
        format=format,
        overwrite=overwrite,
        inputs=[model] if model else [],
        seed=seed,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        snr_db=snr_db,
        channel=channel,
        sample_rate=sample_rate,
        length=length,
        device=device,
        backend=backend,
        **prompts,
    )
    print(f"Wrote {count} fakes to {' and '.join(map(str, files))}")


@reads_data
def info(
    path: Annotated[Path | None, typer.Argument(help="Data or a model. Default: this installation.")] = None,
    **reading: Any,
) -> None:
    """Show what was built and is in use, or what is understood of some data or a model."""
    if path is not None and not is_model(path):
        return show_data(path, **reading)
    from reformer.describe import describe_installation, describe_model
    from reformer.model import load

    print(describe_installation() if path is None else describe_model(load(path)))


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder to write.")] = Path("demo"),
    seed: int = 0,
    steps: Steps = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a small model on the paper's classes; write it, fakes and a picture of their constellations."""
    import reformer
    from reformer.evaluation.plots import constellations
    from reformer.files import atomic, check_output

    output.mkdir(parents=True, exist_ok=True)
    files = [output / name for name in ("model.safetensors", "fakes.npz", "constellations.png")]
    for file in files:
        check_output(file, overwrite)
    real = reformer.make_dataset(n=100, seed=seed)
    model = reformer.train(real, seed=seed, steps=steps, device=device)
    fakes = reformer.sample_signals(model, 1000, seed=seed, device=device)
    model.save(files[0], overwrite)
    fakes.save(files[1], overwrite)
    with atomic(files[2], overwrite) as partial:
        constellations({"real": real, "fake": fakes}).savefig(partial)
    print("Wrote", ", ".join(map(str, files)))

"""The `scenes` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reformer.cli.options import Device, Overwrite, given, names_option, range_option, takes_prompts

_SCENE = "Scenes"


@takes_prompts("frequency_offset", "frequency_shift", "phase", panel="Channel, in the model's samples")
def scenes(
    output: Annotated[
        list[Path],
        typer.Option(
            "--output",
            "-o",
            help="A .sigmf; a folder, for spectrograms with YOLO labels; or a .png preview. May be repeated.",
        ),
    ],
    model: Annotated[Path | None, typer.Argument(help="Default: the bundled model.")] = None,
    n: Annotated[int, typer.Option("-n", help="Scenes.")] = 100,
    classes: Annotated[list[str] | None, names_option("Default: all.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: new scenes at each run.")] = None,
    length: Annotated[int, typer.Option(help="Samples a scene.", rich_help_panel=_SCENE)] = 1 << 18,
    sample_rate: Annotated[
        float | None,
        typer.Option(
            help="In Hz. Default: the background's, or 8 times the model's.", rich_help_panel=_SCENE
        ),
    ] = None,
    signal_rate: Annotated[
        float | None, typer.Option(help="Of the model's samples, if not its own.", rich_help_panel=_SCENE)
    ] = None,
    signals: Annotated[Any, range_option("Bursts a scene.", _SCENE)] = "1:5",
    snr_db: Annotated[
        Any, range_option("Power while on, over the background in the box's band.", _SCENE)
    ] = "0:30",
    duration: Annotated[Any, range_option("Samples for which a class with no bursts is on.", _SCENE)] = None,
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Let boxes overlap.", rich_help_panel=_SCENE)
    ] = False,
    background: Annotated[
        Path | None, typer.Option(help="A recording. Default: white noise.", rich_help_panel=_SCENE)
    ] = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    image_size: Annotated[int, typer.Option(help="Pixels a side, of each spectrogram.")] = 512,
    format: Annotated[
        str | None, typer.Option(help="sigmf, cu8, cs8, cs16, cf32, cf64 or yolo. Default: from the name.")
    ] = None,
    device: Device = None,
    backend: Annotated[str, typer.Option(help="auto, native or reference.")] = "auto",
    overwrite: Overwrite = False,
    **prompts: Any,
) -> None:
    """Stream wideband scenes, with a box for each burst. Under torchrun, each rank writes its shard."""
    import reformer
    from reformer.data.find import input_files
    from reformer.scenes.scenes import scenes_to_files

    files, count = scenes_to_files(
        reformer.load(model),
        output,
        n,
        classes=classes,
        seed=seed,
        format=format,
        image_size=image_size,
        overwrite=overwrite,
        inputs=input_files(model, background),
        length=length,
        sample_rate=sample_rate,
        signal_rate=signal_rate,
        signals=signals,
        snr_db=snr_db,
        duration=duration,
        overlap=overlap,
        background=background,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        device=device,
        backend=backend,
        **given(prompts),
    )
    print(f"Wrote {count} scenes to {', '.join(map(str, files))}")

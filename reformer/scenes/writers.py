"""Stream scenes to SigMF, to a folder of images with YOLO labels, or to a preview picture."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reformer.data.formats.sample_types import SAMPLE_TYPES
from reformer.data.formats.sigmf_out import SYNTHETIC, write_sigmf
from reformer.data.source import printable
from reformer.data.write import plan_output
from reformer.files import StrPath, atomic, atomic_group, check_output
from reformer.scenes.boxes import Box
from reformer.scenes.compose import Segment, samples_of
from reformer.scenes.images import spectrogram, yolo_rows
from reformer_kernels.precision import float32

PREVIEWED = 4  # scenes
VALIDATED = 10  # one scene in so many goes to YOLO's validation split
YOLO_ENTRIES = {"images", "labels", "data.yaml"}
YOLO_MARK = f"# {SYNTHETIC}\n"  # the first line of its data.yaml


@dataclass(frozen=True)
class Header:
    """What is known of scenes before they are made."""

    count: int
    length: int
    sample_rate: float
    classes: list[str]


def check_target(path: Path, format: str | None, overwrite: bool, inputs: Iterable[StrPath] = ()) -> str:
    """The kind of output, "yolo", "png" or a sample type, once it is known that it may be written."""
    format = format.lower() if format else {"": "yolo", ".png": "png"}.get(path.suffix.lower())
    if format == "yolo":
        _check_folder(path, overwrite, inputs)
        return format
    kind, files = ("png", [path]) if format == "png" else plan_output(path, format)
    if kind not in ("png", *SAMPLE_TYPES):
        raise ValueError(f"scenes cannot be written as {kind}: name a .sigmf, a .png, or a folder for YOLO")
    for file in files:
        check_output(file, overwrite, inputs)
    return kind


@float32()
def write_scenes(
    segments: Iterable[Segment],
    header: Header,
    path: Path,
    format: str | None,
    overwrite: bool,
    image_size: int,
) -> list[Path]:
    kind = check_target(path, format, overwrite)
    if kind == "yolo":
        with _new_folder(path, overwrite) as folder:
            _write_yolo(_images(segments, header, image_size), header, folder)
    elif kind == "png":
        with atomic(path, overwrite) as partial:
            _write_preview(list(islice(_images(segments, header, image_size), PREVIEWED)), header, partial)
    else:
        files = plan_output(path, format)[1]
        with atomic_group(files, overwrite) as partials:
            _write_sigmf(segments, header, kind, files, partials)
        return files
    return [path]


def _write_sigmf(
    segments: Iterable[Segment], header: Header, kind: str, files: list[Path], partials: list[Path]
) -> None:
    """The scenes end to end, each a capture."""
    annotations: list[dict[str, Any]] = []

    def samples() -> Iterator[np.ndarray]:
        for place, (_, pieces) in enumerate(groupby(segments, lambda segment: segment.scene)):
            for segment in pieces:
                annotations.extend(_annotation(box, place * header.length) for box in segment.boxes)
                yield segment.iq.numpy()

    def metadata() -> dict[str, Any]:
        info = {
            "core:description": f"{SYNTHETIC}: {header.count} scenes of {header.length} samples, end to end",
            "core:sample_rate": header.sample_rate,
            "reformer:synthetic": True,
            "reformer:scene_length": header.length,
            "reformer:classes": header.classes,
        }
        captures = [{"core:sample_start": place * header.length} for place in range(header.count)]
        return {"global": info, "captures": captures, "annotations": annotations}

    write_sigmf(samples(), header.count * header.length, metadata, kind, files, partials)


def _annotation(box: Box, offset: int) -> dict[str, Any]:
    return {
        "core:sample_start": offset + box.start,
        "core:sample_count": box.stop - box.start,
        "core:freq_lower_edge": box.low,
        "core:freq_upper_edge": box.high,
        "core:label": box.label,
        "reformer:snr_db": box.snr_db,
    }


Image = tuple[int, torch.Tensor, list[Box]]  # a scene's number, its spectrogram and its boxes


def _images(segments: Iterable[Segment], header: Header, size: int) -> Iterator[Image]:
    for scene, pieces in groupby(segments, lambda segment: segment.scene):
        boxes: list[Box] = []
        yield scene, spectrogram(samples_of(pieces, boxes), header.length, size), boxes


def _write_yolo(images: Iterable[Image], header: Header, folder: Path) -> None:
    from PIL.Image import fromarray

    for kind in ("images", "labels"):
        for split in ("train", "val"):
            (folder / kind / split).mkdir(parents=True)
    for scene, image, boxes in images:
        name = f"{'val' if scene % VALIDATED == 1 else 'train'}/{scene:06}"
        fromarray((255 * image).round().byte().numpy()).save(folder / f"images/{name}.png", compress_level=1)
        rows = yolo_rows(boxes, header.classes, header.length, header.sample_rate)
        np.savetxt(folder / f"labels/{name}.txt", rows, ["%d", *["%.9f"] * 4])
    # Python's escapes are among those of YAML's double quotes.
    quoted = (name.encode("unicode_escape").decode().replace('"', r"\"") for name in header.classes)
    names = "".join(f'  {index}: "{name}"\n' for index, name in enumerate(quoted))
    (folder / "data.yaml").write_text(f"{YOLO_MARK}train: images/train\nval: images/val\nnames:\n{names}")


def _write_preview(images: list[Image], header: Header, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import EngFormatter

    rate, columns = header.sample_rate, min(2, len(images))
    rows = -(-len(images) // columns)
    figure = Figure((6.5 * columns, 4.5 * rows), layout="constrained")
    for place, (scene, image, boxes) in enumerate(images, 1):
        axes = figure.add_subplot(rows, columns, place, title=f"scene {scene}")
        axes.imshow(
            image.numpy(),
            "magma",
            vmin=0,
            vmax=1,
            aspect="auto",
            extent=(0, header.length / rate, -rate / 2, rate / 2),
        )
        if rate == 1:
            axes.set(xlabel="samples", ylabel="cycles a sample")
        else:
            axes.xaxis.set_major_formatter(EngFormatter("s"))
            axes.yaxis.set_major_formatter(EngFormatter("Hz"))
        for box in boxes:
            corner, text = (box.start / rate, box.low), f"{printable(box.label)}, {box.snr_db:.0f} dB"
            axes.add_patch(
                Rectangle(corner, (box.stop - box.start) / rate, box.high - box.low, fill=False, color="cyan")
            )
            axes.text(
                corner[0],
                box.high,
                text,
                color="cyan",
                size=8,
                va="bottom",
                parse_math=False,
                in_layout=False,
            )
    figure.savefig(path, format="png")


def _check_folder(path: Path, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Only a folder that holds an earlier YOLO set, and nothing else, is ever replaced."""
    if not path.exists():
        return check_output(path, overwrite)
    if not path.is_dir():
        raise NotADirectoryError(f"{path} is a file: name a folder for YOLO's images and labels")
    entries = {entry.name for entry in path.iterdir()}
    ours = entries == YOLO_ENTRIES and (path / "data.yaml").read_bytes().startswith(YOLO_MARK.encode())
    if (entries and not ours) or any(Path(each).resolve().is_relative_to(path.resolve()) for each in inputs):
        raise FileExistsError(f"{path} holds other files: name a new or empty folder")
    if entries and not overwrite:
        raise FileExistsError(f"{path} already exists: pass --overwrite (overwrite=True) to replace it")


@contextmanager
def _new_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder, whose entries take the place of those in `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        yield (new := Path(scratch))
        _check_folder(path, overwrite)
        target.mkdir(exist_ok=True)
        for name in YOLO_ENTRIES:
            if (target / name).exists():
                shutil.move(target / name, new / f"old-{name}")
            shutil.move(new / name, target / name)

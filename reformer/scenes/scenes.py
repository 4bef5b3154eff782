"""`sample_scenes`, the `Scenes` that it returns, and their way to and from files."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reformer.arguments import check_names, seed_or_random, whole
from reformer.data.gather import gather
from reformer.data.options import Options
from reformer.data.signals import allocate
from reformer.data.source import Notes, blame
from reformer.data.write import plan_output
from reformer.files import StrPath
from reformer.model import Model
from reformer.sampling.files import check_room, shard, shared_seed
from reformer.sampling.options import check_model
from reformer.scenes.boxes import Box
from reformer.scenes.compose import Composer, Segment
from reformer.scenes.images import IMAGE_SIZE, check_size
from reformer.scenes.sources import Fakes
from reformer.scenes.writers import Header, check_target, write_scenes
from reformer_kernels.precision import float32

OF_SCENES = tuple(inspect.signature(Composer).parameters)[1:]
OF_FAKES = (
    "multipath",
    "doppler",
    "clock_ppm",
    "phase_noise",
    "temperature",
    "top_k",
    "top_p",
    "device",
    "backend",
)
_ADVICE = "ask for fewer at a time, or stream them with `reformer scenes` or SceneDataset"


@dataclass(eq=False)
class Scenes:
    iq: np.ndarray = field(repr=False)  # complex64 (n, length)
    boxes: list[list[Box]] = field(repr=False)  # of each scene, by their starts
    classes: list[str]
    sample_rate: float

    def __len__(self) -> int:
        return len(self.iq)

    def save(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        format: str | None = None,
        image_size: int = IMAGE_SIZE,
    ) -> list[Path]:
        """Write SigMF, a preview (.png), or spectrograms with YOLO labels (a folder), and return the paths.

        format: a sample type such as "cs16", or "yolo", where the name does not say it.
        """
        segments = (Segment(i, 0, torch.from_numpy(self.iq[i]), boxes) for i, boxes in enumerate(self.boxes))
        header = Header(*self.iq.shape, self.sample_rate, self.classes)  # type: ignore[call-arg]
        return write_scenes(segments, header, Path(path), format, overwrite, check_size(image_size))


@float32()
def composer_of(model: Model, classes: Any, options: dict[str, Any], others: Sequence[str] = ()) -> Composer:
    """`others` are the caller's own options, for the message about an unknown one."""
    check_model(model)
    check_names(options, ("classes", "seed", *others, *OF_SCENES, *OF_FAKES))
    if not model.tokenizer.keeps_channel_apart:
        raise ValueError("scenes need a model of the default preset")
    fakes = Fakes(model, classes, **{name: options[name] for name in OF_FAKES if name in options})
    return Composer(fakes, **{name: options[name] for name in OF_SCENES if name in options})


@float32()
def collect(composer: Composer, seed: int, n: int) -> Scenes:
    iq = allocate(whole("n", n, 1), composer.length, _ADVICE)
    boxes: list[list[Box]] = [[] for _ in range(n)]
    for segment in composer.segments(seed, range(n)):
        iq[segment.scene, segment.first : segment.first + len(segment.iq)] = segment.iq.numpy()
        boxes[segment.scene] += segment.boxes
    return Scenes(iq, boxes, composer.source.classes, composer.sample_rate)


def sample_scenes(
    model: Model, n: int = 1, *, classes: Any = None, seed: int | None = None, **options: Any
) -> Scenes:
    """`n` wide bands that hold fakes of a model's `classes`, by default all, each burst with its box.

    length: samples in a scene, 2**18 by default.
    sample_rate: the band's width in Hz; by default the background's, or else eight times the model's.
    signal_rate: the rate in Hz that the model's samples are taken to have, if not its own.
    signals: how many bursts a scene has; snr_db: the power of each while it is on, over the background
        inside its box's band; duration: the samples for which a class that never pauses is on. Each is a
        value or a (low, high) range.
    overlap: whether boxes may overlap.
    background: a recording, as anything that `load_signals` reads. By default white noise of power 1.
    multipath, doppler, clock_ppm, phase_noise, temperature, top_k, top_p, device, backend: as for
        `sample_batch`, in the model's samples.
    """
    return collect(composer_of(model, classes, options, ["n"]), seed_or_random(seed), n)


def scenes_to_files(
    model: Model,
    paths: Sequence[StrPath],
    n: int,
    *,
    classes: Any = None,
    seed: int | None = None,
    format: str | None = None,
    image_size: int = IMAGE_SIZE,
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
    **options: Any,
) -> tuple[list[Path], int]:
    """Stream the same scenes to each of `paths`, and return the files and how many scenes they hold.

    Each rank writes its shard, as for `sample_to_file`. `format` is for the paths that are not pictures.
    """
    composer, inputs, size = composer_of(model, classes, options), list(inputs), check_size(image_size)
    targets = []
    for path in map(Path, dict.fromkeys(paths)):
        own = None if path.suffix.lower() == ".png" or (len(paths) > 1 and not path.suffix) else format
        path, rows = shard(path, whole("n", n, 1), "scenes")
        if check_target(path, own, overwrite, inputs) not in ("png", "yolo"):
            check_room(path, composer.length * (rows.stop - rows.start), "scenes")
        targets.append((path, own))
    seed = seed_or_random(shared_seed(seed))
    header = Header(rows.stop - rows.start, composer.length, composer.sample_rate, composer.source.classes)
    written = [
        write_scenes(composer.segments(seed, rows), header, *target, overwrite, size) for target in targets
    ]
    return [file for files in written for file in files], header.count


def load_scenes(path: StrPath) -> Scenes:
    """The scenes and boxes in a SigMF file that `Scenes.save` or `reformer scenes` wrote."""
    import sigmf

    with blame(path):
        sources = gather(path, Options(), Notes())
        stored = sigmf.fromfile(plan_output(Path(path), None)[1][-1], skip_checksum=True)
        if not (length := stored.get_global_field("reformer:scene_length")):
            raise ValueError("it holds no scenes")
        iq = allocate(len(sources), length, "write fewer to a file")
        for row, source in zip(iq, sources, strict=True):
            with source.checked() as read:
                row[:] = read(0, length)
        boxes: list[list[Box]] = [[] for _ in sources]
        for item in stored.get_annotations():
            scene, start = divmod(item["core:sample_start"], length)
            rest = (item[key] for key in ("core:freq_lower_edge", "core:freq_upper_edge", "reformer:snr_db"))
            boxes[scene].append(Box(item["core:label"], start, start + item["core:sample_count"], *rest))
        return Scenes(iq, boxes, *map(stored.get_global_field, ("reformer:classes", "core:sample_rate")))

"""Stream fakes to a file, or to one shard for each rank of a `torchrun` job."""

import errno
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reformer import ranks
from reformer.arguments import seed_or_random, whole
from reformer.data.write import output_files, write_signals
from reformer.files import StrPath, check_output
from reformer.model import Model
from reformer.sampling.batch import stream_signals
from reformer.sampling.sampler import Sampler


def sample_to_file(
    model: Model,
    path: StrPath,
    n: int,
    classes: Any = None,
    *,
    format: str | None = None,
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
    seed: int | None = None,
    **options: Any,
) -> tuple[list[Path], int]:
    """Write `n` fakes a class, and return the files and how many fakes they hold.

    Rank r of R writes NAME-r-of-R.SUFFIX; in rank order, the shards hold what one process would have written.
    """
    labels = model.chosen(classes)
    path, rows = shard(Path(path), whole("n", n, 1) * len(labels), "fakes")
    for file in output_files(path, format):
        check_output(file, overwrite, inputs)
    sampler = Sampler(model, seed=shared_seed(seed), **options)
    check_room(path, sampler.length * (rows.stop - rows.start), "fakes")
    chunks = stream_signals(sampler, labels, n, rows)
    return write_signals(chunks, path, count=len(rows), format=format, overwrite=overwrite), len(rows)


def shard(path: Path, total: int, things: str) -> tuple[Path, range]:
    """This rank's output, and its share of `total`."""
    rank, count = ranks.rank(), ranks.count()
    if total < count:
        raise ValueError(f"{total} {things} cannot be shared among {count} ranks")
    if count > 1:
        path = path.with_stem(f"{path.stem}-{rank:0{len(str(count))}}-of-{count}")
    return path, range(total * rank // count, total * (rank + 1) // count)


def shared_seed(seed: int | None) -> int:
    """The seed that is given, or else one that all ranks agree on."""
    if seed is not None:
        return seed
    ranks.join(ranks.CPU)
    return ranks.gather(seed_or_random(None))[0]


def check_room(path: Path, samples: int, things: str) -> None:
    needed, free = 8 * samples, shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(
            errno.ENOSPC, f"the {things} need {needed / 1e9:.3g} GB of {free / 1e9:.3g} GB free", str(path)
        )

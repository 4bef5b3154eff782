"""The processes of a `torchrun` job. Outside one, there is a single rank and nothing is exchanged."""

import atexit
import logging
import os
from collections.abc import Iterable
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

Device = str | torch.device | None
CPU = torch.device("cpu")
log = logging.getLogger(__name__)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", 1))


def pick_device(device: Device) -> torch.device:
    """The device asked for; by default this rank's GPU, if there is one that torch can compute on."""
    if device is not None:
        return _working(device)
    return _default_gpu(os.getpid()) or CPU


@cache
def _default_gpu(process: int) -> torch.device | None:
    """Asked again in each process, since a fork cannot use its parent's GPU."""
    try:
        return _working("cuda") if torch.cuda.is_available() else None
    except ValueError as error:
        log.warning("Using the CPU: %s", error)
        return None


def _working(device: str | torch.device) -> torch.device:
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda" and chosen.index is None:
            local = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
            chosen = torch.device("cuda", local % torch.cuda.device_count())  # ranks may share a GPU
        return _tried(chosen, os.getpid())
    except (RuntimeError, AssertionError, ImportError) as error:  # torch's three ways to lack a device
        reason = str(error).strip().partition("\n")[0][:300]
        raise ValueError(f"device {str(device)!r} is unknown or not available: {reason}") from error


@cache
def _tried(device: torch.device, process: int) -> torch.device:
    """Only running a kernel shows that this build of torch has code for the device."""
    one = torch.ones(1, device=device)
    (one + one).item()
    return CPU if device.type == "cpu" else one.device


def join(device: torch.device) -> None:
    """Join the job's process group, unless the caller has. It is kept: a job cannot form it a second time.

    Gloo carries a GPU's gradients too. They are small, and unlike NCCL it lets several ranks share a GPU.
    """
    if count() > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("gloo")
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def average(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one exchange."""
    if count() == 1 or not (tensors := list(tensors)):
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor) / count())


def gather[T](item: T) -> list[T]:
    """Every rank's item, in rank order."""
    items = [item] * count()
    if len(items) > 1:
        dist.all_gather_object(items, item)
    return items

"""All that the GPU path asks of torch's CUDA runtime: streams, graphs, memory and the first-use check."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from reformer_kernels.precision import float32

MODULE = "reformer_kernels._cuda"
STEPS_PER_EVENT = 32
NAP_SHARE, LONGEST_NAP = 0.01, 0.01  # of the time waited so far, which bounds what a nap can cost; seconds
SHORTEST_NAP = 1e-4  # seconds: an operating system stretches any sleep to about this


def module() -> Any:
    return import_module(MODULE)


def site(device: torch.device) -> tuple[int, int]:
    """Where the module is to queue a launch: the device's index, and its current stream."""
    return device.index, torch.cuda.current_stream(device).cuda_stream


def selected(device: torch.device) -> AbstractContextManager[object]:
    """Makes `device` current: Triton launches, and graphs replay, on the current device."""
    return torch.cuda.device(device)


def current_stream() -> torch.cuda.Stream:
    return torch.cuda.current_stream()


def free_bytes(device: torch.device) -> int:
    """With those that torch holds unused."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def total_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory


def multiprocessors(device: torch.device) -> tuple[int, int]:
    """How many there are, and the bytes of shared memory that a block may have."""
    properties = torch.cuda.get_device_properties(device)
    return properties.multi_processor_count, properties.shared_memory_per_block_optin


@contextmanager
def stoppable(device: torch.device) -> Iterator[Tensor]:
    """Gives a flag for a long kernel to watch, and waits for that kernel. Ctrl-C raises the flag.

    The wait is a loop in Python, since Ctrl-C cannot end a wait inside CUDA.
    """
    stop = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
    stream, began = torch.cuda.current_stream(device), time.perf_counter()
    try:
        yield stop
        done = stream.record_event()
        while not done.query():
            if (nap := NAP_SHARE * (time.perf_counter() - began)) > SHORTEST_NAP:
                time.sleep(min(nap, LONGEST_NAP))
    except BaseException:
        stop.fill_(1)
        stream.synchronize()
        raise


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # one for all graphs, since cuBLAS keeps a workspace for each stream


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Run `step` once, which loads its kernels, and return a replay of its launches.

    `torch.cuda.graph` would empty the caller's allocator, and leave the caller on our stream if it failed.
    """
    caller, stream = current_stream(), _capture_stream(torch.cuda.current_device())
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        step()
        stream.synchronize()
        # thread_local lets other threads, such as a DataLoader's, go on using CUDA meanwhile.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
    return graph.replay


def repeat(replay: Callable[[], None], times: int) -> None:
    """Queue `replay` so many times, never far ahead of the device, so that Ctrl-C leaves little to finish.

    The host waits only for events with a whole stretch of steps queued behind them: the device never idles.
    """
    previous = None
    for done in range(1, times + 1):
        replay()
        if done % STEPS_PER_EVENT == 0:
            if previous is not None:
                previous.synchronize()
            previous = current_stream().record_event()


def failure(name: str, check: Callable[[torch.device], bool], device: torch.device) -> str | None:
    """Why a kernel cannot be trusted on `device`, or None if `check` finds that it matches its reference."""
    try:
        with float32():
            agrees = check(device)
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernel, and must not be remembered as its fault
    except Exception as error:  # compilers, drivers and Triton share no narrower type
        return f"{name} failed on {device}: {type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return None if agrees else f"{name} disagrees with its reference on {device}"

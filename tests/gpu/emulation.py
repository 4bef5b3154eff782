"""A GPU's stand-in on CPU tensors, for a process started with TRITON_INTERPRET=1.

Triton's kernel runs in its interpreter, and the real binding and CUDA sources run through the shim.
"""

import contextlib
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import types
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from reformer_kernels.gpu import runtime
from reformer_kernels.gpu.whole import Packed
from reformer_kernels.weights import Predictors

ROOT = Path(__file__).parents[2]
SOURCES, SHIM = ROOT / "csrc", Path(__file__).with_name("shim")
PROCESSORS, SHARED_BYTES = 2, 64 << 10


def build(flags=(), edits=()):
    """`_cuda` built against the shim, after `edits` (file, old text, new text). Builds are kept."""
    files = sorted([*SOURCES.glob("cuda/*"), *SOURCES.glob("common/*"), *SHIM.iterdir()])
    digest = hashlib.sha256(repr((flags, edits, [file.read_bytes() for file in files])).encode())
    path = ROOT / "build/shim" / digest.hexdigest()[:16] / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        cuda = shutil.copytree(SOURCES, Path(scratch, "csrc")) / "cuda"
        for name, old, new in edits:
            text = (cuda / name).read_text()
            assert text.count(old) == 1, old
            (cuda / name).write_text(text.replace(old, new))
        headers = [SHIM, Path(torch.__file__).with_name("include"), sysconfig.get_path("include")]
        compiler = [
            "g++",
            "-std=c++20",
            "-fPIC",
            "-fvisibility=hidden",
            *(f"-I{folder}" for folder in headers),
        ]
        jobs = [
            subprocess.Popen([*compiler, "-c", "binding.cpp"], cwd=cuda),
            subprocess.Popen([*compiler, *flags, "-c", "-xc++", *cuda.glob("*.cu")], cwd=cuda),
        ]
        assert [job.wait() for job in jobs] == [0, 0]
        subprocess.run([*compiler, *flags, "-shared", *cuda.glob("*.o"), "-o", "built"], cwd=cuda, check=True)
        (cuda / "built").rename(path)
    return path


def shim_module():
    """The plain build, or the one that SHIM_MODULE names."""
    spec = importlib.util.spec_from_file_location("_cuda", os.environ.get("SHIM_MODULE") or build())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class OnDevice:
    """A CPU tensor, or a bundle of them, that tells the binding that it is on a GPU."""

    is_cuda = True

    def __init__(self, wrapped, index=0):
        self.wrapped, self.get_device = wrapped, lambda: index

    def __getattr__(self, name):
        return on_device(getattr(self.wrapped, name))


def on_device(value):
    return OnDevice(value) if isinstance(value, torch.Tensor | Packed | Predictors) else value


class Trace(TorchDispatchMode):
    """Records torch's operations, with the arguments that a CUDA graph would freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((function, [a for a in args if isinstance(a, int | float)]))
        return function(*args, **(kwargs or {}))


def capture(step):
    """Stands for a graph, and fails where one would: on a wait for a value, or a step unlike the first."""
    with Trace() as first:
        step()
    waits = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}
    assert not waits & {function for function, _ in first.calls}

    def replay():
        with torch.inference_mode(False), torch.no_grad(), Trace() as trace:
            step()
        assert trace.calls == first.calls

    return replay


@contextlib.contextmanager
def flag(value):
    """Stands for `runtime.stoppable`."""
    stop = torch.full((1,), value)
    stop.is_pinned = lambda: True
    yield stop


def install(replace=setattr, wrap=on_device):
    """Replaces the CUDA runtime. `wrap` is what each argument of the binding goes through."""
    module = shim_module()

    def launcher(name):
        return lambda *arguments: getattr(module, name)(*map(wrap, arguments[:-1]), (0, 0))

    stand_in = types.ModuleType("shim_cuda")
    vars(stand_in).update({name: launcher(name) for name in dir(module) if not name.startswith("_")})
    stand_in.__spec__ = module.__spec__
    sys.modules["shim_cuda"] = stand_in
    event = types.SimpleNamespace(synchronize=lambda: None)
    stream = types.SimpleNamespace(cuda_stream=0, synchronize=lambda: None, record_event=lambda: event)
    replace(torch.cuda, "current_stream", lambda device=None: stream)
    replacements = {
        "MODULE": "shim_cuda",
        "selected": lambda device: contextlib.nullcontext(),
        "free_bytes": lambda device: 1 << 30,
        "total_bytes": lambda device: 1 << 30,
        "multiprocessors": lambda device: (PROCESSORS, SHARED_BYTES),
        "stoppable": lambda device: flag(0),
        "capture": capture,
    }
    for name, value in replacements.items():
        replace(runtime, name, value)

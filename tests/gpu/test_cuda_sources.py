"""The CUDA sources with no GPU: run under the sanitizers, with planted faults, and compiled by nvcc."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib import import_module

import pytest
import torch

from tests.gpu import emulation

# name -> (file, the right text, that text with a fault where the {} is true, what the fault leads to)
FAULTS = {
    "a pack too many": ("attention.cuh", "pack < packs", "pack < packs + {}", "heap-buffer-overflow"),
    "a wrong distance": ("attention.cuh", "back + h.slots", "back + h.slots - {}", "not close"),
    "no wait for the new key": ("attention.cuh", "__syncwarp();", "if (!{}) __syncwarp();", "not close"),
    "no wait for q, k and v": (
        "generate.cu",
        "__syncthreads();  // q",
        "if (!{}) __syncthreads();  // q",
        "not close",
    ),
    "no wait for updates": (
        "generate.cu",
        "__syncthreads();\n#",
        "if (!{}) __syncthreads();\n#",
        "not close",
    ),
    "a barrier that some skip": (
        "generate.cu",
        "__syncthreads();\n    if",
        "if (works || !{}) __syncthreads();\n if",
        "diverged",
    ),
    "a wrong quarter": (
        "generate.cu",
        "output / kWidth * kWidth",
        "output / kWidth * kWidth * !{}",
        "not close",
    ),
    "too little shared memory": (
        "generate.cu",
        "g.rows * row_bytes",
        "g.rows * row_bytes - 16 * {}",
        "heap-buffer-overflow",
    ),
    "padding left unset": (
        "generate.cu",
        "i < kWidth; i += kLanes",
        "i < kWidth * !{}; i += kLanes",
        "not close",
    ),
    "a wrong running total": ("pick.cuh", "total += before;", "total += before * !{};", "AssertionError"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """What `planted.py` finds for no fault and for each. One build holds all, each behind its own switch."""
    edits = tuple(
        (file, right, wrong.format(f'(std::getenv("FAULT_{number}") != nullptr)'))
        for number, (file, right, wrong, _) in enumerate(FAULTS.values(), 1)
    )
    module = emulation.build(("-fsanitize=address,undefined", "-fno-sanitize-recover=all"), edits)
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}.so"], text=True).strip()
        for name in ("libasan", "libstdc++")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:symbolize=0",
        "SHIM_MODULE": str(module),
        "FAULTS": str(len(FAULTS)),
        "OUTCOMES": str(file := tmp_path_factory.mktemp("planted") / "outcomes.json"),
    }
    command = [sys.executable, "-m", "pytest", "-qs", "--confcutdir=tests/gpu", "tests/gpu/planted.py"]
    subprocess.run(command, cwd=emulation.ROOT, env=environment, check=True)
    return dict(zip([None, *FAULTS], json.loads(file.read_text()), strict=True))


def test_the_kernels_match_their_references_under_the_sanitizers(outcomes):
    assert outcomes[None][0] == 0, outcomes[None][1]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(outcomes, name):
    status, said = outcomes[name]
    assert status != 0 and FAULTS[name][3] in said, said


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_them_with_wide_loads_and_no_spills(tmp_path):
    targets = ["--ftz=true", "--gpu-architecture=compute_75", "--gpu-code=sm_75,sm_90", "--threads=2"]
    command = [
        "nvcc",
        "-std=c++17",
        "-fatbin",
        "--keep",
        "-Xptxas=-v",
        *targets,
        *emulation.SOURCES.glob("cuda/*.cu"),
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    kernels = Counter(
        re.findall(r"Compiling entry function '\w*?(generate|attention|pointwise|moment|grow)_kernel", report)
    )
    assert kernels == {"generate": 2 * 15, "attention": 2 * 14, "pointwise": 2 * 12, "moment": 2, "grow": 2}
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(frames) >= kernels.total() and set(frames) == {("0", "0")}
    attention = next(tmp_path.glob("attention*.ptx")).read_text().split(".entry")[1:]
    assert {len(re.findall(r"ld\.global\.v4\.[ub]32", entry)) for entry in attention} == {8}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_installed_module_loads_and_has_what_the_shims_build_has():
    assert set(dir(emulation.shim_module())) <= set(dir(import_module("reformer_kernels._cuda")))


def test_the_binding_refuses_tensors_on_the_cpu_or_on_another_gpu():
    draw, keys, out = emulation.shim_module().complex_normal, torch.arange(2), torch.ones(2, 3) + 0j
    with pytest.raises(ValueError, match="out must be on a CUDA device"):
        draw(keys, out, (0, 0))
    with pytest.raises(ValueError, match="keys is on another device"):
        draw(emulation.OnDevice(keys, 1), emulation.OnDevice(out), (0, 0))
    with pytest.raises(RuntimeError, match="CUDA: invalid argument"):
        draw(emulation.OnDevice(keys, 1), emulation.OnDevice(out, 1), (1, 0))

"""Builds the kernels, runs the GPU tests and compute-sanitizer, times the peers, and saves a table.

It needs ReFormer's dependencies, but no network and no installed ReFormer. Each part is a process with
a time limit and a log, so one that fails or hangs leaves the others' results standing.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pybind11

ROOT = Path(__file__).parents[1]
TOTAL_SECONDS = 465
PRESETS, BATCHES = ("paper-nano", "paper-monai"), (1, 256, 8192)
END_TO_END = "tests/gpu/device/test_end_to_end.py"
SANITIZED = {"memcheck": ("whole", "attention", "decode", "search"), "racecheck": ("whole",)}
OURS, RESULT = "ReFormer", "RESULT"


class Parts:
    """Runs named commands, and keeps how each ended and what it measured."""

    def __init__(self, logs: Path, environment: dict[str, str], seconds: float) -> None:
        self.logs, self.environment = logs, environment
        self.deadline = time.monotonic() + seconds
        self.failed: set[str] = set()
        self.outcomes: dict[str, str] = {}
        self.results: list[dict[str, Any]] = []

    def run(self, commands: dict[str, list[str]], seconds: float) -> None:
        """Run `commands` side by side."""
        print(f"running: {', '.join(commands)}", flush=True)
        deadline = min(self.deadline, time.monotonic() + seconds)
        with ExitStack() as stack:
            running = {}
            for name, command in commands.items():
                with self._log(name).open("w") as log:
                    try:
                        running[name] = subprocess.Popen(
                            command, cwd=ROOT, env=self.environment, stdout=log, stderr=log, process_group=0
                        )
                    except OSError as error:
                        self._record(name, f"FAILED: cannot run {command[0]} ({error.strerror})")
                    else:
                        stack.callback(_stop, running[name])
            for name, process in running.items():
                try:
                    status = process.wait(max(0, deadline - time.monotonic()))
                except subprocess.TimeoutExpired:
                    self._record(name, "FAILED: out of time")
                else:
                    self._record(name, f"FAILED: exit status {status}" if status else None)

    def _log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def _record(self, name: str, failure: str | None) -> None:
        lines = self._log(name).read_text(errors="replace").splitlines()
        results = [json.loads(line.removeprefix(RESULT)) for line in lines if line.startswith(RESULT)]
        self.results += results
        if errors := [f"{result['name']}: {result['error']}" for result in results if "error" in result]:
            failure = failure or f"FAILED: {'; '.join(errors)}"
        if failure:
            self.failed.add(name)
        counts = [line for line in lines if " passed" in line or " SUMMARY" in line]
        self.outcomes[name] = "; ".join([failure or "ok", *(line.strip("= ") for line in counts[-2:])])


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def table(parts: Parts) -> str:
    lines = ["| part | outcome |", "| --- | --- |"]
    lines += [f"| {name} | {outcome} |" for name, outcome in parts.outcomes.items()]
    lines += ["", f"| case | unit | {OURS} | peers | ratio to the best | target |", "|" + " --- |" * 6]
    cases: dict[str, list[dict[str, Any]]] = {}
    for result in parts.results:
        cases.setdefault(result["case"], []).append(result)
    for case, (ours, *peers) in cases.items():
        ratio, verdict = "", "not judged"
        if len(peers) == ours["peers"] and all("rate" in entry for entry in (ours, *peers)):
            times = ours["rate"] / max(peer["rate"] for peer in peers)
            ratio, verdict = f"{times:.2f}", "met" if times >= ours["target"] else "MISSED"
        others = "; ".join(f"{peer['name']}: {_figure(peer)}" for peer in peers)
        cells = (case, ours["unit"], _figure(ours), others, ratio, f"{ours['target']}: {verdict}")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _figure(result: dict[str, Any]) -> str:
    return f"{result['rate']:.5g}" if "rate" in result else result["error"]


def build_commands(scratch: Path) -> dict[str, list[str]]:
    """Both modules, by the project's own CMake files."""
    configure = [
        *("cmake", "-S", ".", "-B", str(scratch / "cmake"), "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"),
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={scratch / 'reformer_kernels'}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    return {
        "configure": configure,
        "build": ["cmake", "--build", str(scratch / "cmake"), "-t", "_cpu", "_cuda"],
    }


def check(out: Path, scratch: Path, dry: bool, only: str) -> Parts:
    # The parts import a copy of the kernels, so that this build replaces no installed one.
    shutil.copytree(ROOT / "kernels/reformer_kernels", scratch / "reformer_kernels")
    paths = [str(scratch), str(ROOT), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "TRITON_INTERPRET": str(int(dry)),
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }
    parts = Parts(out, environment, TOTAL_SECONDS)

    def run(commands: dict[str, list[str]], seconds: float) -> None:
        if chosen := {name: command for name, command in commands.items() if re.search(only, name)}:
            parts.run(chosen, seconds)

    alone = ["env", "OMP_NUM_THREADS=1"]  # for parts that run side by side
    timings = [sys.executable, "-m", "benchmarks.gpu_timings", *["--dry-run"] * dry]
    pytest = [sys.executable, "-m", "pytest", "-q", "-rs", "--confcutdir=tests/gpu", "-o", "pythonpath=."]
    sampling = [(PRESETS[0], "2")] if dry else [(preset, str(n)) for n in BATCHES for preset in PRESETS]
    untimed = {"tests": [*alone, *pytest, "tests/gpu/device", "--ignore", END_TO_END]}
    if not dry:
        for name, command in build_commands(scratch).items():
            parts.run({name: command}, 90)
        untimed["end-to-end"] = [*alone, *pytest, END_TO_END]
        for tool, files in SANITIZED.items():
            # With torch's allocator off, memcheck knows where each tensor ends. Graphs need it, so none run.
            sanitizer = [
                "compute-sanitizer",
                f"--tool={tool}",
                "--error-exitcode=1",
                "--report-api-errors=no",
            ]
            tests = [*(f"tests/gpu/device/test_{name}.py" for name in files), "-k", "not each_model"]
            untimed[tool] = [*alone, "PYTORCH_NO_CUDA_MEMORY_CACHING=1", *sanitizer, *pytest, *tests]
        untimed |= {"-".join(("compile", *case)): [*alone, *timings, "compile", *case] for case in sampling}
    run(untimed, 170)
    for case in [
        ("search",),
        ("attention",),
        *(("sampling", *case) for case in sampling),
        ("fakes",),
        ("training",),
    ]:
        run({"-".join(case): [*timings, *case]}, 90)
    return parts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/gpu-check", help="for table and logs")
    parser.add_argument("--dry-run", action="store_true", help="rehearse at tiny sizes on the CPU")
    parser.add_argument("--only", default="", help="a pattern: build, and run the parts whose names match")
    options = parser.parse_args()
    if options.dry_run:
        machine = "Dry run on the CPU: its figures mean nothing"
    else:
        import torch

        if not torch.cuda.is_available():
            parser.error("torch sees no GPU; --dry-run rehearses on the CPU")
        machine = torch.cuda.get_device_name()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        parts = check(options.out, Path(scratch), options.dry_run, options.only)
    report = f"{machine}; torch {version('torch')}, Triton {version('triton')}\n\n{table(parts)}\n"
    (options.out / "gpu-check.md").write_text(report)
    print(f"\n{report}\nThe table and the logs are in {options.out}")
    return bool(parts.failed)


if __name__ == "__main__":
    sys.exit(main())

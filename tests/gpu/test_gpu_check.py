"""`make gpu-check` rehearsed on the CPU, which also runs the tests of device/ on the GPU's stand-in."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.torch_peer import TorchPeer
from reformer_kernels import reference
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Draw


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("gpu-check")
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--dry-run", "--out", out]
    printed = subprocess.run(command, cwd=gpu_check.ROOT, stdout=subprocess.PIPE, text=True).stdout
    table = (out / "gpu-check.md").read_text()
    assert table in printed
    return table, {log.stem: log.read_text() for log in out.glob("*.log")}


def test_the_device_tests_pass_on_the_stand_in(dry_run):
    table, logs = dry_run
    assert re.search(r"\| tests \| ok; \d\d+ passed", table), logs["tests"]


def test_every_case_is_timed_beside_all_its_peers(dry_run):
    table, logs = dry_run
    judged = re.findall(r"^\| (\w+), .*: (?:met|MISSED) \|$", table, re.MULTILINE)
    assert judged == ["search", "search", "attention", "sampling", "fakes", "fakes", "training"], logs


def test_parts_that_fail_or_hang_hide_no_result_and_win_no_verdict(tmp_path):
    def printing(case, *entries, then=""):
        rows = [{"case": case, "unit": "Hz", "target": 2, "peers": 2} | entry for entry in entries]
        text = "\n".join(f"{gpu_check.RESULT} {json.dumps(row)}" for row in rows)
        return [sys.executable, "-c", f"print({text!r}); {then}"]

    ours, slow, fast = (
        {"name": name, "rate": rate} for name, rate in (("ours", 9), ("slow", 1), ("fast", 6))
    )
    parts = gpu_check.Parts(tmp_path, dict(os.environ), 60)
    parts.run({"hung": [sys.executable, "-c", "import time; time.sleep(60)"]}, 0)
    commands = {
        "absent": [str(tmp_path / "absent")],
        "crashed": printing("cut short", ours, slow, then="exit(3)"),
        "broken": printing("no peer", ours, slow, {"name": "fast", "error": "OutOfMemoryError"}),
        "whole": printing("complete", ours, slow, fast),
    }
    parts.run(commands, 60)
    table = gpu_check.table(parts)
    assert parts.failed == {"hung", "absent", "crashed", "broken"}
    assert "| cut short | Hz | 9 | slow: 1 |  | 2: not judged |" in table
    assert "| no peer | Hz | 9 | slow: 1; fast: OutOfMemoryError |  | 2: not judged |" in table
    assert "| complete | Hz | 9 | slow: 1; fast: 6 | 1.50 | 2: MISSED |" in table


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("options", [{}, {"books": 6, "span": 4, "positions": 0}])
def test_the_peer_samples_what_the_reference_does(options, compiled):
    w, expected = random_weights(2, 2, 8, **options), torch.full((3, 11), -1)
    reference.generate(w, torch.full((3,), 4), torch.arange(3), expected, Draw())
    peer = TorchPeer(w, 3, 11, compiled=compiled, label=4)
    with torch.compiler.set_stance("force_eager"):  # the dry run traces it
        peer.generate(2)
        assert peer.generate().equal(expected)

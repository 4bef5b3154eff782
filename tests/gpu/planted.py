"""Checks the kernels of SHIM_MODULE with no fault, then with each of FAULTS switched on.

test_cuda_sources.py runs this under the sanitizers. Each check is a process of its own, since a sanitizer
ends it. Each one's status and errors go to the JSON file OUTCOMES.
"""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path

import pytest
import torch

from reformer_kernels.gpu import engine, whole
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Draw
from tests.gpu import emulation
from tests.gpu.checks import check_generation
from tests.gpu.device import test_attention, test_decode, test_whole
from tests.kernels.pointwise_cases import CASES, check_case

CPU = torch.device("cpu")


def check(fault, errors):
    os.dup2(errors.fileno(), 2)
    os.environ[f"FAULT_{fault}"] = "1"
    ring = random_weights(1, 3, 24, codes=70, classes=2, books=2, span=4, positions=0)
    for _ in ("first to last", "last to first"):
        check_generation(whole.generate, CPU, ring, count=1, length=5)
    for shape in ((1, 8, 16), (1, 8, 64), (1, 1, 40)):
        for shared in (True, False):
            with pytest.MonkeyPatch.context() as patch:
                test_whole.planned(patch, blocks=1, rows=2, shared=shared)
                w = random_weights(*shape, codes=33, positions=2)
                check_generation(
                    whole.generate, CPU, w, count=3, length=2, draw=Draw(0.8, 9 * shared, 1 - shared / 9)
                )
    w, tokens = test_whole.small(), torch.full((3, 40), -1)
    w.head.zero_()
    whole.generate(w, torch.arange(3), torch.arange(3), tokens, Draw())
    for dtype in (torch.float32, torch.float16):
        for size, slots, position in ((2, 601, 700), (3, 5, 4), (8, 12, 17), (128, 8, 7)):
            test_attention.check_step(CPU, dtype, size, slots, position)
    for case in CASES:
        check_case(engine, CPU, *case)
    test_decode.test_growth_matches_the_reference(CPU, True, 1, 3)


def test_every_check_ends():
    torch.set_num_threads(1)
    emulation.install()
    outcomes = []
    for fault in range(int(os.environ["FAULTS"]) + 1):
        with tempfile.TemporaryFile("w+") as errors:
            process = multiprocessing.get_context("fork").Process(
                target=check, args=(fault, errors), daemon=True
            )
            process.start()
            process.join(120)
            assert process.exitcode is not None
            errors.seek(0)
            outcomes.append((process.exitcode, errors.read()))
    Path(os.environ["OUTCOMES"]).write_text(json.dumps(outcomes))

"""`train`: from labelled windows to a model."""

import copy
import logging
import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from reformer import ranks
from reformer.arguments import seed_or_random, whole
from reformer.codecs.registry import BLIND
from reformer.codecs.vqvae.quantizers import QUANTIZERS
from reformer.data.signals import Signals
from reformer.data.split import split
from reformer.describe import describe_class
from reformer.files import StrPath, check_output
from reformer.model import Model
from reformer.model_file import check_size
from reformer.prior.transformer import Prior, PriorConfig
from reformer.training import finetune, trial
from reformer.training.codecs import fit_codecs
from reformer.training.corpus import tokenize
from reformer.training.fingerprint import fingerprint
from reformer.training.presets import PRESETS, Preset
from reformer.training.prior import forget_chance_patterns, train_prior
from reformer.training.run import Run
from reformer.training.vqvae import class_peaks, train_vqvae
from reformer_kernels.precision import float32

log = logging.getLogger(__name__)

HELD_SHARE = 0.1
# Windows held out together. Whole recordings differ so much that their loss would stop training early.
HELD_STRETCH = 4
BURST_STEPS = 80
AMPLITUDES = (1e-12, 1e12)  # a class's peak must lie here, so that float32 can hold its power


@float32()
def train(
    data: Signals,
    preset: str | None = None,
    seed: int | None = 0,
    *,
    codec: str | Mapping[str, str] = "auto",
    forget_bits: bool = False,
    steps: int | None = None,
    minutes: float | None = None,
    device: str | torch.device | None = None,
    quantizer: str | None = None,
    layers: int | None = None,
    heads: int | None = None,
    width: int | None = None,
    init: Model | None = None,
    checkpoint: StrPath | None = None,
    progress: bool = True,
) -> Model:
    """Fit a tokenizer to `data`, then a prior to its tokens. All ranks of a job return the same model.

    preset: "default", "paper-nano" or "paper-monai"; quantizer, layers, heads and width override it.
    codec: the kind that every class gets, or one for each class by name; with "auto", the evidence decides.
    forget_bits: keep timing and modulation but nothing of what was sent, neither in fakes nor in the model.
    steps: bounds the optimiser steps of each stage. minutes: bounds the time of both together. With neither,
        the length follows from the data and a seed repeats the model.
    init: a model to fine-tune. The result knows its classes as well as those of `data`.
    checkpoint: a file that keeps the progress. If it exists, the run that wrote it is resumed.
    """
    overrides = {"layers": layers, "heads": heads, "width": width}
    sizes = {name: whole(name, size, 1) for name, size in overrides.items() if size is not None}
    name, settings = _preset(preset, init, quantizer, sizes)
    steps = None if steps is None else whole("steps", steps, 1)
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be positive and finite, not {minutes}")
    if checkpoint is not None:
        check_output(checkpoint, overwrite=True)
    data, where = _checked(data), ranks.pick_device(device)
    path, digest = None if checkpoint is None else Path(checkpoint), ""
    wanted = _wanted(codec, data.classes, settings)
    if forget_bits and (settings.paper or init):
        raise ValueError("forget_bits needs a new model of the default preset: others may hold bits")
    ranks.join(where)
    if path or ranks.count() > 1:
        chosen = [pair for pair in wanted.items() if pair[1] != "auto"] + [("forget_bits", "")] * bool(
            forget_bits
        )
        digest = fingerprint(data, init, settings, seed, steps, minutes, ranks.count(), where.type, *chosen)
    if len(set(ranks.gather((digest, bool(path and path.exists()))))) > 1:
        raise ValueError("the ranks differ in their data, their settings or whether they see the checkpoint")
    data = finetune.with_rehearsal(init, data, where) if init else data
    check_size(data.window, len(data.classes))
    config = _prior_config(settings, data)

    columns = (
        TextColumn("{task.description:9}"),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
    )
    bar = Progress(*columns, console=Console(stderr=True), disable=not progress or ranks.rank() > 0)
    with torch.inference_mode(False), torch.enable_grad(), bar:
        run = Run(ranks.gather(seed_or_random(seed))[0], steps, minutes, where, bar, path, digest)
        with torch.random.fork_rng(devices=[]), run.holding_interrupts():
            torch.default_generator.manual_seed(run.seed_for(0))
            model = _train(data, wanted, bool(forget_bits), name, settings, config, init, run)
    for label in range(len(model.classes)) if progress and ranks.rank() == 0 else ():
        print(describe_class(model, label), file=sys.stderr)
    return model


def _train(
    data: Signals,
    wanted: dict[str, str],
    forget_bits: bool,
    name: str,
    preset: Preset,
    config: PriorConfig,
    init: Model | None,
    run: Run,
) -> Model:
    rest, held = split(data, HELD_SHARE, run.seed_for(1), HELD_STRETCH)
    new = [label for label, each in enumerate(data.classes) if each in wanted]
    history = {}
    if preset.paper:
        tokenizer, history["tokenizer"] = train_vqvae(
            rest, held if len(held) else rest, class_peaks(data), preset.quantizer, init, run
        )
    else:
        kept = [part for part in init.tokenizer.parts if part.label not in new] if init else []
        tokenizer = fit_codecs(data, kept, wanted, preset.quantizer == "stochastic", forget_bits, run)
    if all(part.codec.traits.symbols for part in tokenizer.parts):
        # Symbols have far less to learn, but a preamble in a hundred windows takes many passes.
        preset = replace(preset, max_steps=preset.max_steps // 4, epochs=3 * preset.epochs)
    if any(part.burst_length for part in tokenizer.parts):
        # Bursts bring their own content. What is left of them is how a prefix goes on, which is soon learned.
        others = sum(part.share for part in tokenizer.parts if not part.burst_length) / len(data.classes)
        preset = replace(preset, max_steps=max(BURST_STEPS, round(preset.max_steps * math.sqrt(others))))
    corpus, held_corpus, unseen = tokenize(tokenizer, rest, held, preset, forget_bits, run)
    codes = tokenizer.codes[:1] if preset.paper else tokenizer.codes  # the paper's classes share one codebook
    prior = Prior(replace(config, classes=len(tokenizer.parts), codes=codes))
    log_shares = corpus.log_frequencies(prior.config)
    prior.head_bias.data = log_shares.clone()
    if init:
        finetune.inherit(prior, tokenizer, init, list(wanted))
    history["prior"] = train_prior(prior, corpus, held_corpus, preset, init is None, run)
    prior.cpu().eval()
    forget_chance_patterns(prior, tokenizer, held_corpus, unseen, preset.crop or config.span, run)

    model = Model(name, data.classes, data.window, data.sample_rate, tokenizer, prior, history)
    trial.settle_waveforms(model, new, log_shares, run.seed_for(2))
    for label, each in enumerate(data.classes):
        known = init.quality[each] if init and label not in new else None
        model.quality[each] = known or trial.judge_class(model, data, label, run.seed_for(2))
        if forget_bits:
            model.quality[each] = replace(model.quality[each], fixed_content=False)
    return model


def _wanted(codec: str | Mapping[str, str], classes: list[str], preset: Preset) -> dict[str, str]:
    """Each class's codec, or "auto"."""
    given = codec if isinstance(codec, Mapping) else dict.fromkeys(classes, codec)
    for name, kind in given.items():
        if name not in classes:
            raise ValueError(f"a codec is given for {name!r}, which is not among the classes {classes}")
        if kind not in ("auto", *BLIND):
            raise ValueError(f"unknown codec {kind!r}: choose from auto, {', '.join(BLIND)}")
        if kind != "auto" and preset.paper:
            raise ValueError("codec needs the default preset: the paper's presets have their VQ-VAE")
    return {name: given.get(name, "auto") for name in classes}


def _preset(
    name: str | None, init: Model | None, quantizer: str | None, sizes: dict[str, int]
) -> tuple[str, Preset]:
    if init is not None:
        if not isinstance(init, Model):
            raise TypeError(f"init must be a model, not {type(init).__name__}")
        if name not in (None, init.preset) or quantizer or sizes:
            raise ValueError("a fine-tuned model keeps its preset, quantizer, layers, heads and width")
        name, quantizer = init.preset, init.tokenizer.parts[0].codec.quantizer
        sizes = {size: getattr(init.prior.config, size) for size in ("layers", "heads", "width")}
    name = "default" if name is None else name
    if name not in PRESETS:
        raise ValueError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    if quantizer not in (None, *QUANTIZERS):
        raise ValueError(f"unknown quantizer {quantizer!r}: choose from {', '.join(QUANTIZERS)}")
    if PRESETS[name].monai and not find_spec("monai"):
        raise ImportError("training paper-monai needs MONAI: install ReFormer with its monai extra")
    return name, replace(PRESETS[name], quantizer=quantizer or PRESETS[name].quantizer, **sizes)  # type: ignore[arg-type]


def _checked(data: Signals) -> Signals:
    """`data` without the classes that a selection has left empty."""
    if not isinstance(data, Signals):
        raise TypeError(
            f"train takes Signals, from reformer.load_signals or reformer.Signals, not {type(data).__name__}"
        )
    used, labels = np.unique(data.labels, return_inverse=True)
    check_size(data.window, len(used))
    if len(used) < len(data.classes):
        log.warning(
            "%d classes have no windows, so the model numbers the others anew", len(data.classes) - len(used)
        )
    data = copy.copy(data)
    data.labels, data.classes = labels, [data.classes[label] for label in used]
    for name, peak in zip(data.classes, class_peaks(data).tolist(), strict=True):
        if not AMPLITUDES[0] <= peak <= AMPLITUDES[1]:
            size = (
                "is all zeros"
                if peak == 0
                else f"peaks at {peak:g}, outside {AMPLITUDES[0]:g} to {AMPLITUDES[1]:g}"
            )
            raise ValueError(f"class {name!r} {size}")
    return data


def _prior_config(preset: Preset, data: Signals) -> PriorConfig:
    """Checked before any training; the tokenizer fills in `codes`."""
    span = preset.span or (data.window + 1) // 2
    shape = preset.layers, preset.heads, preset.width
    return PriorConfig(
        *shape, len(data.classes), (1,), span, relative=not preset.paper, final_norm=not preset.monai
    )

"""What `reformer info` says of the installation and of a model."""

from importlib.metadata import version
from importlib.util import find_spec

import torch

from reformer import ranks
from reformer.codecs.part import Part
from reformer.model import Model
from reformer_kernels import native
from reformer_kernels.backends import probe


def describe_installation() -> str:
    device = ranks.pick_device(None)
    lines = [
        f"ReFormer {version('reformer-rf')}, torch {torch.__version__}, {torch.get_num_threads()} threads"
    ]
    if reason := native.unavailable():
        lines.append(f"CPU engine: {reason}")
    else:
        built = ", ".join(native.module().instruction_sets())
        lines.append(f"CPU engine: built for {built}; using {native.instruction_set()}")
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU found"
    lines.append(f"CUDA kernels: {'built' if find_spec('reformer_kernels._cuda') else 'not built'}; {card}")
    for each in dict.fromkeys([ranks.CPU, device]):
        reason, instead = (
            probe("generate", each)[1],
            "the reference" if native.unavailable() else "the CPU engine",
        )
        lines.append(f"Sampling on {each}: {f'{instead}, since {reason}' if reason else 'native'}")
    return "\n".join(lines)


def describe_model(model: Model) -> str:
    config, size = model.prior.config, sum(parameter.numel() for parameter in model.prior.parameters())
    rate = f"{model.sample_rate:.10g} Hz" if model.sample_rate else "an unknown rate"
    lines = [
        f"Preset {model.preset!r}, windows of {model.window} samples at {rate}",
        f"Prior: {config.layers} layers, {config.heads} heads, width {config.width}, {size} parameters",
    ]
    return "\n".join(lines + [f"  {describe_class(model, label)}" for label in range(len(model.classes))])


def describe_class(model: Model, label: int) -> str:
    """One line: its name, windows, codecs and verdict."""
    name, parts = model.classes[label], [model.tokenizer.parts[i] for i in model.tokenizer.of_class(label)]
    quality = model.quality[name]
    windows = f"{quality.windows} window{'s' * (quality.windows > 1)}; " * bool(quality.windows)
    found = (
        " + ".join(f"{part.share:.0%} {_part(part, True)}" for part in parts)
        if parts[1:]
        else _part(parts[0], False)
    )
    limit = f"; snr_db up to {max(p.cleanest_db for p in parts)}" * model.tokenizer.keeps_channel_apart
    verdict = quality.verdict.capitalize() + ("" if quality.verdict == "good" else f": {quality.reason}")
    fixed = " Its captures share fixed content, which anyone with the model can read." * quality.fixed_content
    return f"{name!r}: {windows}{found}{limit}. {verdict.rstrip('.')}.{fixed}"


def _part(part: Part, with_level: bool) -> str:
    samples = part.pool.samples
    if not (level := float((samples.gain * (1 + samples.noise).sqrt()).median())):
        return "zeros"
    clipped = part.receiver.clips and level > part.receiver.high / 4  # 12 dB down, hardly a peak gets there
    notes = ", clipped" * clipped + f", level {level:.2g}" * with_level
    return f"{part.codec.kind} ({part.codec.describe()}{notes})"

"""Bring models and checkpoints of formats 1 and 2 to format 3, as the plain trees that files hold."""

from typing import Any

Tree = dict[str, Any]

UNJUDGED = "it was trained before classes got verdicts: train it again, or run `reformer evaluate`"
_SETTINGS = {
    "onset": "onset",
    "guard": "prefix_length",
    "timing": "prefix_timing",
    "guard_phase": "prefix_phase",
}


def migrated(tree: Tree) -> Tree:
    """A model's or a checkpoint's tree in the current format."""
    if tree["version"] < 2:
        tree = _model(tree) if tree["kind"] == "model" else _checkpoint(tree)
    if tree["version"] < 3:
        for part in _parts(tree):
            if "colour" in part:
                part["background"] = {"colour": part.pop("colour")[None]}
    return tree


def _parts(tree: Tree) -> list[Tree]:
    """Those of a model, or of the classes that a checkpoint has fitted."""
    if tree["kind"] == "model":
        return tree["tokenizer"]["parts"]
    stage = tree["stages"].get("tokenizer", {})
    return [] if "step" in stage else [part for each in stage.values() for part in each["parts"]]


def _model(tree: Tree) -> Tree:
    old = tree["tokenizer"]
    if "classes" in old:
        classes = [_class(each, label, label) for label, each in enumerate(old["classes"])]
        codecs, parts = [codec for codec, _ in classes], [part for _, part in classes]
    else:
        weights = dict(old["weights"])
        peaks = weights.pop("peaks")
        codecs = [{"kind": "vqvae", "state": {"quantizer": old["quantizer"], "weights": weights}}]
        parts = [
            {
                "label": label,
                "codec": 0,
                "scale": peak.item(),
                "pool": {"samples": {"impairments": {"gain": peak}}},
            }
            for label, peak in enumerate(peaks[:, None])
        ]
    quality = [
        {"codec": codecs[part["codec"]]["kind"], "verdict": "doubtful", "reason": UNJUDGED} for part in parts
    ]
    return {**tree, "tokenizer": {"codecs": codecs, "parts": parts}, "quality": quality}


def _checkpoint(tree: Tree) -> Tree:
    stage = tree["stages"].get("tokenizer", {})
    if "step" in stage:  # the VQ-VAE, which no longer holds the classes' peaks
        for name in stage.keys() & {"weights", "best"}:
            del stage[name]["peaks"]
    else:
        for label, each in stage.items():
            codec, part = _class(each, int(label), 0)
            stage[label] = {"codecs": [codec], "parts": [part]}
    return tree


def _class(old: Tree, label: int, place: int) -> tuple[Tree, Tree]:
    """A class's codec and its one part."""
    pool = old["pool"]
    samples, names = dict(pool["donors"]), {}
    if "pulse" in old["codec"]:
        codec = {"kind": "linear", "state": _linear(old["codec"])}
    else:
        codec = {"kind": "waveform", "state": _waveform(old["codec"])}
        names = _SETTINGS if old["codec"]["repeats"] else {"onset": "onset"}
    settings = {new: samples.pop(name) for name, new in names.items()}
    jitter = {names.get(name, name): most for name, most in pool["jitter"].items()}
    pool = {"samples": _channel(samples), "jitter": jitter, "settings": settings, "levels": pool["levels"]}
    kept = {name: old[name] for name in ("receiver", "colour", "least_noise")}
    return codec, {"label": label, "codec": place, "pool": pool, **kept}


def _channel(old: Tree) -> Tree:
    fields = _renamed(old, echoes="multipath")
    return {"impairments": {k: v for k, v in fields.items() if k not in ("onset", "guard", "guard_phase")}}


def _linear(old: Tree) -> Tree:
    state = _renamed(old, reach="search_range", echoes="multipath_terms")
    pulse = {**old["pulse"], "rolloff": 0.0} if old["pulse"]["square"] else old["pulse"]
    constellation = _renamed(old["constellation"], blur="excess_variance")
    return state | {"pulse": pulse, "constellation": constellation, "multipath_terms": 33 * old["echoes"]}


def _waveform(old: Tree) -> Tree:
    state = _renamed(old, patches="mixture", front="front_end", repeats="cyclic_prefix")
    prefix = old["repeats"] and _renamed(old["repeats"], lag="fft_size", guards="lengths")
    return state | {"front_end": _channel(old["front"]), "cyclic_prefix": prefix}


def _renamed(old: Tree, **names: str) -> Tree:
    return {names.get(name, name): value for name, value in old.items()}

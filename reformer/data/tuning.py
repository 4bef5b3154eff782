"""The sample rate and centre frequency that recorders put in a file's name."""

import re
from typing import NamedTuple

_SCALES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_GQRX = re.compile(r"gqrx_\d{8}_\d{6}_(\d+)_(\d+)_fc")
_URH = re.compile(r"-(\d+)_(\d+[kmg]?(?:hz|sps))(?=-)", re.I)  # it writes the decimal point as _
_QUANTITY = re.compile(
    r"(?<![a-z\d.])(?:(?P<key>fs|sr|rate|fc|freq)[_=-]?)?"
    r"(?P<number>\d+(?:\.\d+)?(?:e\d)?)(?P<scale>[kmg]?)(?P<decimals>(?<=[kmg])\d+)?(?P<unit>hz|sps|s/?s)?"
    r"(?![a-z\d])",
    re.I,
)
_RECORDERS = re.compile(r"sdrsharp|baseband|hdsdr|sdruno", re.I)  # whose Hz are the centre frequency
_LOWEST_TUNING = 24e6  # of an RTL-SDR. Below it, a bare 4MHz is as often a rate or a bandwidth.
_HIGHEST_RATE = 62e6  # of an AD9361
_LOWEST_RATE = 8e3  # below it, 1k is a count or a symbol rate


class Tuning(NamedTuple):
    sample_rate: float | None = None
    center_frequency: float | None = None
    bare_rate: bool = False  # it is a lone 250k, which could count something else


def named_tuning(stem: str) -> Tuning:
    """From names as rtl_433, gqrx, SDR#, SDR++ and URH make them, and such as x_fs2M or x_2.4Msps."""
    if match := _GQRX.search(stem):
        return Tuning(float(match[2]) or None, float(match[1]))
    rates, centres, either, thousands = [], [], [], []
    for match in _QUANTITY.finditer(_URH.sub(r"-\1.\2", stem)):
        key, scale, unit = ((match[name] or "").lower() for name in ("key", "scale", "unit"))
        number = match["number"]
        if match["decimals"] and number.isdigit():  # 2M4
            number += f".{match['decimals']}"
        value = round(float(number) * _SCALES[scale], 6)
        if key in ("fs", "sr", "rate") or (unit.startswith("s") and (scale or value >= _LOWEST_RATE)):
            rates += [value] * (value >= 1e3)  # 8sps is samples a symbol
        elif key or (unit == "hz" and _RECORDERS.search(stem)):
            centres += [value] * (value >= 1e3)
        elif unit == "hz" or match["scale"] in ("M", "G"):  # 10m is a distance
            either.append((value, unit))
        elif scale == "k" and value >= _LOWEST_RATE and not match["decimals"]:  # 9k6 is a symbol rate
            thousands.append(value)

    centres += [value for value, _ in either if value >= _LOWEST_TUNING or (thousands and value >= 1e5)]
    centre = max(centres, default=None)
    if centre:
        thousands += [value for value, unit in either if not unit and value < min(centre, _HIGHEST_RATE)]
    stated = set(rates or thousands)
    return Tuning(stated.pop() if len(stated) == 1 else None, centre, not rates and not centre)

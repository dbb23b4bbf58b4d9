"""Kubernetes quantities, such as 500m and 8Gi, as whole thousandths."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from scaler.text import quoted

_UNITS: dict[str, Fraction | int] = {
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 1000),
    "": 1,
    **{unit: 1000**power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"\+?((?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?) ?(\w*)"
)


@lru_cache(maxsize=1024)
def quantity(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{quoted(text)} is not a quantity such as 2, 500m or 8Gi")
    return math.ceil(Fraction(match[1]) * _UNITS[match[2]] * 1000)

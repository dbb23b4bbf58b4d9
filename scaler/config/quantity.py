"""Parses Kubernetes quantities, such as 500m and 8Gi.

Budgets add up and compare the resource requests of many pods. Amounts are therefore kept as whole
numbers of thousandths. A finer amount is rounded up once, when it is parsed, and all sums are exact.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

from scaler.text import quoted

_MULTIPLIERS: dict[str, Fraction | int] = {
    "n": Fraction(1, 1000**3),
    "u": Fraction(1, 1000**2),
    "m": Fraction(1, 1000),
    "": 1,
    "k": 1000,
    "M": 1000**2,
    "G": 1000**3,
    "T": 1000**4,
    "P": 1000**5,
    "E": 1000**6,
    "Ki": 1024,
    "Mi": 1024**2,
    "Gi": 1024**3,
    "Ti": 1024**4,
    "Pi": 1024**5,
    "Ei": 1024**6,
}
# The digits are limited so that a quantity such as 1e999999999 cannot fill the memory.
_DECIMAL = r"(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})"
_EXPONENT = r"(?:[eE][+-]?[0-9]{1,2})"
_QUANTITY = re.compile(rf"\+?(?P<number>{_DECIMAL}{_EXPONENT}?) ?(?P<unit>\w*)")


@lru_cache(maxsize=1024)
def quantity(text: str) -> int:
    """Return the quantity in thousandths, rounded up: "500m" gives 500, and "2" gives 2000."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match["unit"] not in _MULTIPLIERS:
        raise ValueError(f"{quoted(text)} is not a quantity such as 2, 500m or 8Gi")
    amount = Fraction(match["number"]) * _MULTIPLIERS[match["unit"]]
    return math.ceil(amount * 1000)

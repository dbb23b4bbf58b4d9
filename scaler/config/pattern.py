"""Users' regular expressions, in KEDA's syntax (RE2), which runs in linear time."""

from collections.abc import Callable
from functools import lru_cache

import re2

from scaler.text import quoted


def whole_name(pattern: str) -> Callable[[str], bool]:
    """A test for names that the pattern matches from end to end. Azure's names ignore case."""
    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        raise ValueError(
            f"{quoted(pattern)} is not a regular expression in RE2 syntax, or is too large"
        ) from None
    # Each poll tests the same names again.
    return lru_cache(maxsize=2048)(lambda name: compiled.fullmatch(name) is not None)

"""Compiles the regular expressions that users write in triggers.

They use RE2, which is the syntax that KEDA uses. Unlike Python's `re`, RE2 matches in linear time,
so a badly written pattern cannot stall the server.
"""

from collections.abc import Callable
from functools import lru_cache

import re2

from scaler.text import quoted

_MAX_COMPILED_BYTES = 2**20


def compile_name_pattern(pattern: str) -> Callable[[str], bool]:
    """Return a function that tests whether the pattern matches the whole of a name.

    Case is ignored, as it is in Azure's names. Raise ValueError if the pattern does not compile.
    """
    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = _MAX_COMPILED_BYTES
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        raise ValueError(
            f"{quoted(pattern)} is not a regular expression in RE2 syntax, or is too large"
        ) from None

    # The results are cached because every poll tests the same names again.
    @lru_cache(maxsize=2048)
    def matches(name: str) -> bool:
        return compiled.fullmatch(name) is not None

    return matches

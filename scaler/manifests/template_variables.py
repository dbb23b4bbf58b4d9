"""Manifests in a repository often hold template variables, such as `queueName: ${QUEUE}`.

A deployment tool fills these in later, so their real values are unknown here. This module
recognises template variables, and parses a trigger in such a way that its other keys can still be
checked.
"""

import re
import zlib
from collections.abc import Mapping

from scaler.config.keys import canonical_key
from scaler.config.trigger import InvalidTrigger, Trigger, parse_trigger

_TEMPLATE_VARIABLE = re.compile(
    r"""
      \$[{(] | \{\{ | \#\{                  # ${X}, $(X), {{ x }} and #{X}#
    | \$[A-Z_]{2}                           # $QUEUE
    | __[A-Za-z][\w.]{0,100}__              # __X__
    | (?<![?P])<[A-Za-z][\w .-]{0,100}>     # <x>, but not a named group of a regular expression
    """,
    re.VERBOSE,
)
_HASH_THAT_STARTS_A_VARIABLE = re.compile(r"(?<=: )#(?=\{[\w.-]+\}#)")

# These keys have no usable default, so a variable in them is replaced by a made-up valid value.
_SUBSTITUTE_FORMATS = {
    "queueName": "{}",
    "topicName": "{}",
    "subscriptionName": "{}",
    "namespace": "{}",
    "endpointSuffix": "{}",
    "poolID": "{}",
    "organizationURL": "https://dev.azure.com/{}",
}


def has_template_variable(text: str) -> bool:
    return bool(_TEMPLATE_VARIABLE.search(text))


def protect_hash_variables(text: str) -> str:
    """Replace `key: #{X}#` by `key: ${X}#`, because YAML would read the first form as a comment.

    The length stays the same, so positions in the result are also positions in the original text.
    """
    return _HASH_THAT_STARTS_A_VARIABLE.sub("$", text)


def keys_with_template_variables(metadata: Mapping[str, str]) -> list[str]:
    return [
        canonical_key(key) or key for key, value in metadata.items() if has_template_variable(value)
    ]


def parse_templated_trigger(metadata: Mapping[str, str]) -> Trigger:
    """Parse a trigger's metadata without counting its template variables as mistakes.

    Where a variable is not a valid value for its key, a made-up value or the key's default is used.
    Raise a Failure if the metadata has any other mistake.
    """
    try:
        return parse_trigger(metadata, resolved=False)
    except InvalidTrigger as invalid:
        wrong_keys = invalid.wrong_keys

    substituted = dict(metadata)
    for typed_key, value in metadata.items():
        key = canonical_key(typed_key)
        if key in wrong_keys and has_template_variable(value):
            substituted[typed_key] = _substitute(key, value)
    return parse_trigger(substituted, resolved=False)


def _substitute(key: str | None, variable: str) -> str:
    """Return a valid value for the key, or "" to select the key's default."""
    if key not in _SUBSTITUTE_FORMATS:
        return ""
    # The same variable always gives the same number, so two triggers with `poolID: ${POOL}` are
    # still seen to read the same pool.
    number = zlib.crc32(variable.encode()) % 2**30 + 1
    return _SUBSTITUTE_FORMATS[key].format(number)

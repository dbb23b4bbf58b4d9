"""Blanks: values that a deployment tool fills in, such as `${QUEUE}`. They are left unjudged."""

import re
import zlib
from collections.abc import Mapping

from scaler.config.keys import proper_key
from scaler.config.trigger import InvalidTrigger, Trigger, parse_trigger

_BLANK = re.compile(
    r"""
      \$[{(] | \{\{ | \#\{    # ${X}, $(X), {{ x }} and #{X}#
    | \$[A-Z_]{2}
    | __[A-Za-z][\w.]{0,100}__
    | (?<![?P])<[A-Za-z][\w .-]{0,100}>    # but not a named group of a regular expression
    """,
    re.VERBOSE,
)
_LIKE_A_COMMENT = re.compile(r"(?<=: )#(?=\{[\w.-]+\}#)")
_NAMES = ("queueName", "topicName", "subscriptionName", "namespace", "endpointSuffix", "poolID")
_STAND_INS = dict.fromkeys(_NAMES, "{}") | {"organizationURL": "https://dev.azure.com/{}"}


def has_blank(text: str) -> bool:
    return bool(_BLANK.search(text))


def uncommented(text: str) -> str:
    """To YAML, `#{X}#` without quotes is a comment. This makes it a value of the same length."""
    return _LIKE_A_COMMENT.sub("$", text)


def unjudged_keys(metadata: Mapping[str, str]) -> list[str]:
    return [proper_key(key) or key for key, value in metadata.items() if has_blank(value)]


def parse_around_blanks(metadata: Mapping[str, str]) -> Trigger:
    """A blank that is no valid value gives way to one that is, or to the default."""
    try:
        return parse_trigger(metadata, resolved=False)
    except InvalidTrigger as invalid:
        wrong = invalid.wrong_keys
    filled = dict(metadata)
    for key, value in metadata.items():
        if (proper := proper_key(key)) in wrong and has_blank(value):
            number = zlib.crc32(value.encode()) % 2**30 + 1
            filled[key] = _STAND_INS.get(proper or "", "").format(number)
    return parse_trigger(filled, resolved=False)

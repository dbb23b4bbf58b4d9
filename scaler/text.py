"""Users' text, made safe for a message, a log or a terminal."""

_LONGEST = 120


def printable(text: str) -> str:
    """Spell out control characters, so that they cannot move a cursor or forge a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    return f'"{printable(text[:_LONGEST])}{"..." if len(text) > _LONGEST else ""}"'


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

"""Showing users' text as text."""


def printable(text: object) -> str:
    """Text for one line of a terminal: control characters are spelt out, so that a name can do nothing there."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))

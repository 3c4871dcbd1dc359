"""Showing users' text as text."""


def printable(text: object) -> str:
    """Text for one line of a terminal: control characters are spelt out, so that a name can do nothing there."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe before it keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

"""Text for a terminal."""


def printable(text: object) -> str:
    """Whatever came from a user or a file is shown as text, never as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))

"""Numbers and users' text in messages. The commands import this before they load any library."""


def counted(number: float, noun: str, plural: str | None = None) -> str:
    return f"{number:,.10g} {noun if number == 1 else plural or noun + 's'}"


def spelled_out(text: str) -> str:
    """With control characters as their escapes, so that text from a file cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

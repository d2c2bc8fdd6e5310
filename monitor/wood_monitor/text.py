"""Users' text, made safe to pass on."""


def as_text(value: object) -> str:
    """JSON can spell half a surrogate pair, which neither UTF-8 nor a tokenizer accepts."""
    return "" if value is None else str(value).encode(errors="replace").decode()


def printable(text: str) -> str:
    """Escape control characters, so that text stays on its line and cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)

"""Users' text, made safe to print. It stands apart from the checks so that pytest can use it without JAX."""


def printable(text: str) -> str:
    """`text` with every control or invisible character, bar the newline, written as its escape."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)

"""Numbers, arrays and users' text, as they appear in messages."""

import linecache
import os
import sys
from collections.abc import Sequence

import numpy as np


def numbers(*values: float) -> list[str]:
    """The values, with just enough digits to tell them apart."""
    for digits in range(5, 18):
        texts = [f"{value + 0.0:.{digits}g}" for value in values]
        if len(set(texts)) == len(np.unique(values)):
            return texts
    return [repr(float(value)) for value in values]


def array(value: np.ndarray, most: int = 16) -> str:
    if value.size > most:
        head = ", ".join(array(entry) for entry in value.ravel()[:4])
        return f"[{head}, ...] of shape {value.shape}"
    if value.ndim:
        return f"[{', '.join(array(row) for row in value)}]"
    return f"{value.item() + 0:.6g}"


def exception(error: BaseException, most: int = 100) -> str:
    text = " ".join(str(error).split())
    if len(text) > most:
        text = text[:most] + "..."
    return f"{type(error).__name__}: {text}"


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def listing(items: Sequence[str], total: int) -> str:
    return ", ".join(items) + (f" and {total - len(items):,} more" if total > len(items) else "")


def some_of(items: Sequence[str]) -> str:
    """The first four, and how many more there are."""
    return listing(items[:4], len(items))


def is_users(file: str) -> bool:
    """Whether a source file lies outside derivjax, the frameworks and NumPy."""
    homes = (getattr(sys.modules.get(name), "__file__", None) for name in ("derivjax", "jax", "torch", "numpy"))
    return not file.startswith(tuple(os.path.dirname(home) + os.sep for home in homes if home))


def place(source: tuple[str, int] | None) -> str | None:
    """ "file.py:12"."""
    return source and f"{os.path.basename(source[0])}:{source[1]}"


def quote(source: tuple[str, int] | None) -> list[str]:
    """The line of a message that shows a line of source, if it is known."""
    if source:
        return [f"    {place(source)}   {linecache.getline(*source).strip()}".rstrip()]
    return []

r"""TeX's conditionals: which text between `\if...`, `\else` and `\fi` is printed.

A branch is left out only where the file itself settles the test. Otherwise both branches are read.
"""

import re

from pylatexenc.latexwalker import LatexToken

from derivjax.notes.text.source import Source, end_of

_PRIMITIVES = {
    "if" + suffix
    for suffix in ["", *"cat num dim odd vmode hmode mmode inner void hbox vbox x eof true false case".split()]
} | {"ifdefined", "ifcsname", "iffontchar"}
_TWO_CHARACTERS = re.compile(r"(\w)([\w\s%])")
_TWO_NUMBERS = re.compile(r"(\d{1,9})\s*([<=>])\s*(\d{1,9})")


class Conditionals:
    """It lasts from file to file, as TeX's flags do."""

    def __init__(self) -> None:
        self._flags: dict[str, bool | None] = {"iftrue": True, "iffalse": False}  # None where the value is not known
        self._open: list[bool] = []  # for each conditional that is being read, whether its test was settled

    @property
    def is_certain(self) -> bool:
        """Whether TeX is sure to read the text at this point."""
        return all(self._open)

    def handles(self, source: Source, token: LatexToken) -> bool:
        is_keyword = token.arg in ("newif", "else", "fi")
        return is_keyword or self._flag_set_by(token) is not None or self._opens(source, token)

    def read(self, source: Source, token: LatexToken) -> int | None:
        """Where to read on after `token`. None if it starts a branch that is left out and never ends."""
        end = end_of(token)
        flag = self._flag_set_by(token)
        if flag:
            self._flags[flag] = token.arg.endswith("true") if self.is_certain else None
        elif token.arg == "newif":
            return self._declare(source, end)
        elif token.arg == "fi":
            del self._open[-1:]
        elif token.arg == "else":
            if self._open and self._open[-1]:
                return self._skip_branch(source, end)
        else:
            value = self._value(source, token)
            self._open.append(value is not None)
            if value is False:
                return self._skip_branch(source, end)
        return end

    def forget_flags_set_in(self, text: str) -> None:
        """A macro that sets a flag may be called anywhere."""
        for name in re.findall(r"\\([A-Za-z]+)(?:true|false)\b", text):
            if name != "if" and "if" + name in self._flags:
                self._flags["if" + name] = None

    def _declare(self, source: Source, position: int) -> int:
        flag = source.next(position)
        if flag is None or flag.tok != "macro":
            return position
        self._flags[flag.arg] = False
        return end_of(flag)

    def _flag_set_by(self, token: LatexToken) -> str | None:
        found = re.fullmatch(r"(\w+)(?:true|false)", token.arg)
        if found and "if" + found[1] in self._flags:
            return "if" + found[1]
        return None

    def _opens(self, source: Source, token: LatexToken) -> bool:
        r"""A package's test that takes arguments, such as `\ifthenelse{...}`, has no `\fi`."""
        if token.arg in _PRIMITIVES or token.arg in self._flags:
            return True
        takes_arguments = source.text.startswith("{", end_of(token))
        return token.arg.startswith("if") and token.arg != "iff" and not takes_arguments

    def _value(self, source: Source, token: LatexToken) -> bool | None:
        characters = _TWO_CHARACTERS.match(source.text, end_of(token))
        if token.arg == "if" and characters:
            return characters[1] == characters[2]
        numbers = _TWO_NUMBERS.match(source.text, end_of(token))
        if token.arg == "ifnum" and numbers:
            first, second = int(numbers[1]), int(numbers[3])
            return {"<": first < second, "=": first == second, ">": first > second}[numbers[2]]
        return self._flags.get(token.arg)

    def _skip_branch(self, source: Source, position: int) -> int | None:
        depth = 0
        previous = ""
        for token in source.tokens(position):
            if token.tok != "macro":
                continue
            if depth == 0 and token.arg == "else":
                return end_of(token)
            if depth == 0 and token.arg == "fi":
                self._open.pop()
                return end_of(token)
            if token.arg == "fi":
                depth -= 1
            elif previous != "newif" and self._opens(source, token):
                depth += 1
            previous = token.arg
        self._open.pop()
        return None

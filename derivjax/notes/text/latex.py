r"""The passages of LaTeX source.

pylatexenc gives the structure, token by token. Its tree is not used: real preambles hold definitions such as
`\newcommand{\be}{\begin{equation}}`, whose unpaired environments would swallow the rest of the file.
"""

import bisect
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pylatexenc.latexwalker import LatexToken, LatexWalker, LatexWalkerEndOfStream

from derivjax.notes.text.passages import DIRECTIVE, MATH_ENVIRONMENTS, Passage
from derivjax.notes.text.vocabulary import DEFINERS

_SPECIAL = re.compile(r"[\\%${}]")  # where a token of any interest starts
_HEADINGS = {"part", "chapter", "section", "subsection", "subsubsection", "paragraph", "frametitle", "question"}
_EXERCISES = {"problem", "exercise", "question", "example", "frame"}  # environments that start a topic afresh
_VERBATIM = {"verbatim", "Verbatim", "lstlisting", "minted", "comment", "alltt", "filecontents", "tikzpicture"}
_NOT_CONDITIONALS = {"iff", "ifthenelse", "iftoggle", "ifdef", "ifundef", "ifcsdef", "ifstrequal", "ifbool"}
_CLOSERS = {"$": "$", "$$": "$$", r"\(": r"\)", r"\[": r"\]"}
_ENVIRONMENT = rf"\{{(?:{'|'.join(MATH_ENVIRONMENTS)})\*?\}}"
_OPENS, _CLOSES = (
    re.compile(rf"\\{word}\s*{_ENVIRONMENT}|(?<!\\)\\{mark}") for word, mark in [("begin", r"\["), ("end", r"\]")]
)
_HEAD = re.compile(r"\*?\s*\{?\s*\\?([A-Za-z@*]+|[^\s{}])\s*\}?\s*(?:\[(\d)\]\s*(?:\[[^\]]*\])?|((?:#\d)*))\s*")


class Inclusion(NamedTuple):
    name: str
    line: int


class LatexReader:
    """It remembers, from file to file, the author's own ways to open and close a display."""

    def __init__(self) -> None:
        self.environments = set(MATH_ENVIRONMENTS)
        self.openers: set[str] = set()
        self.closers: set[str] = set()
        self.wrappers: dict[str, int] = {}  # macros that hold a whole display: how many arguments each takes

    def passages(self, text: str, first_line: int) -> Iterator[Passage | Inclusion]:
        source, position, prose = _Source(text, first_line), 0, 0
        while token := source.next(position):
            position, found = self._read(source, token)
            if found is not None:
                yield Passage("prose", text[prose : token.pos], source.line(prose))
                prose = position
                yield from found
        yield Passage("prose", text[prose:], source.line(prose))

    def _read(self, source: "_Source", token: LatexToken) -> tuple[int, list[Passage | Inclusion] | None]:
        """Where to read on after `token`, and what it holds; None if it is part of the prose."""
        end, line = token.pos + token.len, source.line(token.pos)
        match token.tok, token.arg:
            case "comment", comment:
                directive = DIRECTIVE.match(comment)
                return end, [Passage("directive", comment[directive.end() :], line)] if directive else []
            case "mathmode_inline" | "mathmode_display", mark if mark in _CLOSERS:
                return source.formula(token, lambda t: t.tok.startswith("math") and t.arg.startswith(_CLOSERS[mark]))
            case "begin_environment", name if name.rstrip("*") in self.environments:
                return source.formula(token, lambda t: self._closes(t) or (t.tok, t.arg) == ("end_environment", name))
            case "begin_environment", name if name.rstrip("*") in _VERBATIM:
                return source.after(rf"\end{{{name}}}", end), []
            case "begin_environment", name if name.rstrip("*") in _EXERCISES:
                return end, [Passage("heading", "", line)]
            case ("end_environment", "document") | ("macro", "endinput"):
                return len(source.text), []
            case "macro", _:
                return self._command(source, token)
        return end, None

    def _closes(self, token: LatexToken) -> bool:
        return token.tok == "macro" and token.arg in self.closers

    def _command(self, source: "_Source", token: LatexToken) -> tuple[int, list[Passage | Inclusion] | None]:
        name, text, end, line = token.arg, source.text, token.pos + token.len, source.line(token.pos)
        if name in _HEADINGS:
            return source.groups(end + text.startswith("*", end), 1), [Passage("heading", "", line)]
        if name in ("input", "include", "subfile") and (
            file := re.compile(r"\{([^{}]+)\}|([\w./-]+)").match(text, end)
        ):
            return file.end(), [Inclusion((file.group(1) or file.group(2)).strip(), line)]
        if name == "iffalse":
            return source.after_conditional(end), []
        if name in ("verb", "lstinline") and (mark := text[end:][:2].lstrip("*")[:1]).strip():
            return source.after(mark.replace("{", "}"), text.index(mark, end) + 1), []
        if name in ("url", "href"):  # a % in these starts no comment
            return source.after("}", end), []
        if "\\" + name in DEFINERS or name in ("newenvironment", "renewenvironment"):
            return self._definition(source, token)
        if name in self.wrappers:
            end = source.groups(end, self.wrappers[name])
            return end, [Passage("display", text[token.pos : end], line)]
        if name in self.openers:
            is_end = lambda t: (
                t.tok == "end_environment" and t.arg.rstrip("*") in self.environments - {"aligned", "split"}
            )
            return source.formula(token, lambda t: self._closes(t) or is_end(t) or t.arg == r"\]")
        return end, None

    def _definition(self, source: "_Source", token: LatexToken) -> tuple[int, list[Passage | Inclusion] | None]:
        """Its text goes to the expander of macros, as a formula that states nothing."""
        text, is_environment = source.text, token.arg.endswith("environment")
        if not (head := _HEAD.match(text, token.pos + token.len)):
            return token.pos + token.len, None
        name, count = head.group(1), int(head.group(2) or 0) or (head.group(3) or "").count("#")
        start = head.end() + (token.arg == "let" and text.startswith("=", head.end()))
        end = source.groups(start, 2 if is_environment or token.arg == "DeclarePairedDelimiter" else 1)
        opens, closes = (bool(pattern.search(text, start, end)) for pattern in (_OPENS, _CLOSES))
        if is_environment:
            self.environments |= {name} if opens else set()
            return end, []
        if opens and closes:
            self.wrappers[name] = count
        elif opens or closes:
            (self.openers if opens else self.closers).add(name)
        return end, [Passage("inline", text[token.pos : end], source.line(token.pos))]


class _Source:
    def __init__(self, text: str, first_line: int) -> None:
        self.text, self._first, self._walker = text, first_line, LatexWalker(text)
        self._state = self._walker.make_parsing_state()
        self._breaks = [found.start() for found in re.finditer("\n", text)]

    def line(self, position: int) -> int:
        return self._first + bisect.bisect_left(self._breaks, position)

    def next(self, position: int) -> LatexToken | None:
        """The next token that is not a plain character."""
        found = _SPECIAL.search(self.text, position)
        try:
            return found and self._walker.get_token(found.start(), parsing_state=self._state)
        except LatexWalkerEndOfStream:
            return None

    def tokens(self, position: int) -> Iterator[LatexToken]:
        while token := self.next(position):
            position = token.pos + token.len
            yield token

    def after(self, mark: str, position: int) -> int:
        found = self.text.find(mark, position)
        return found + len(mark) if found >= 0 else len(self.text)

    def groups(self, position: int, count: int) -> int:
        """The end of `count` arguments, each a group in braces or a single command."""
        depth = 0
        for token in self.tokens(position) if count else ():
            if not depth and self.text[position : token.pos].strip(" \t\n*=")[:1] not in ("", "["):
                break
            depth += (token.tok == "brace_open") - (token.tok == "brace_close")
            position = token.pos + token.len
            count -= depth <= 0 and token.tok != "comment"
            if not count:
                break
        return position

    def after_conditional(self, position: int) -> int:
        r"""The end of the text that `\iffalse` leaves out."""
        depth = 1
        for token in (token for token in self.tokens(position) if token.tok == "macro"):
            depth += (token.arg.startswith("if") and token.arg not in _NOT_CONDITIONALS) - (token.arg == "fi")
            if not depth or (depth == 1 and token.arg == "else"):
                return token.pos + token.len
        return len(self.text)

    def formula(
        self, opener: LatexToken, closes: Callable[[LatexToken], bool]
    ) -> tuple[int, list[Passage | Inclusion]]:
        r"""A dollar inside braces, as in `\text{if $x > 0$}`, closes nothing. A formula that is not closed ends at the
        next heading, or if it is inline, with its paragraph."""
        start, line, depth = opener.pos + opener.len, self.line(opener.pos), 0
        is_inline, is_marked = opener.tok == "mathmode_inline" or opener.arg == "math", opener.tok.startswith("math")
        position, mark = start, self.text[opener.pos : start].strip()
        for token in self.tokens(start):
            is_heading = token.tok == "macro" and token.arg in _HEADINGS - {"part"}
            if is_heading or (is_inline and re.search(r"\n[ \t]*\n", self.text[position : token.pos])):
                break
            if closes(token) and (depth <= 0 or token.arg[0] != "$"):
                end = token.pos + (len(_CLOSERS[opener.arg]) if is_marked else token.len)
                body = self.text[start : token.pos] if is_marked else self.text[opener.pos : end]
                return end, [Passage("inline" if is_inline else "display", body, line)]
            depth += (token.tok == "brace_open") - (token.tok == "brace_close")
            position = token.pos + token.len
        return position, [Passage("unread", f"{mark} is never closed", line)]

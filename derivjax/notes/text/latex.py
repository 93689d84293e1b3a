"""The passages of LaTeX source."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pylatexenc.latexwalker import LatexToken

from derivjax.notes.text.conditionals import Conditionals
from derivjax.notes.text.passages import DIRECTIVE, MATH_ENVIRONMENTS, Passage, Position
from derivjax.notes.text.source import Source, depth_change, end_of
from derivjax.notes.text.vocabulary import DEFINERS

_HEADINGS = {"part", "chapter", "section", "subsection", "subsubsection", "paragraph", "frametitle", "question"}
_EXERCISES = {"problem", "exercise", "question", "example", "frame"}  # environments that start a topic afresh
_LISTINGS = {"verbatim", "Verbatim", "lstlisting", "minted", "alltt"}
_UNPRINTED = {"comment", "filecontents", "tikzpicture"}
_INPUTS = {"input", "include", "subfile", "subfileinclude", "InputIfFileExists"}
_IMPORTS = {"import", "subimport", "inputfrom", "subinputfrom", "includefrom", "subincludefrom"}
_CLOSERS = {"$": "$", "$$": "$$", r"\(": r"\)", r"\[": r"\]"}

_ENVIRONMENT = rf"\{{(?:{'|'.join(MATH_ENVIRONMENTS)})\*?\}}"
_OPENS = re.compile(rf"\\begin\s*{_ENVIRONMENT}|(?<!\\)\\\[")
_CLOSES = re.compile(rf"\\end\s*{_ENVIRONMENT}|(?<!\\)\\\]")
_HEAD = re.compile(r"\*?\s*\{?\s*\\?([A-Za-z@*]+|[^\s{}])\s*\}?\s*(?:\[(\d)\]\s*(?:\[[^\]]*\])?|((?:#\d)*))\s*")
_FILE = re.compile(r"\{([^{}]+)\}|([\w./-]+)")
_FOLDER_AND_FILE = re.compile(r"\*?\{([^{}]*)\}\s*\{([^{}]+)\}")
_PACKAGES = re.compile(r"(?:\[[^\]]*\])?\s*\{([^{}]+)\}")
# What stands between the command and the character that opens its code.
_INLINE_CODE = {
    "verb": re.compile(r"\*?(\S)"),
    "Verb": re.compile(r"\*?(?:\[[^\]\n]*\])?(\S)"),
    "lstinline": re.compile(r"(?:\[[^\]\n]*\])?(\S)"),
    "mintinline": re.compile(r"(?:\[[^\]\n]*\])?\{\w+\}(\S)"),
    "url": re.compile(r"(\{)"),  # a % in these starts no comment
    "href": re.compile(r"(\{)"),
}


class Inclusion(NamedTuple):
    name: str
    start: Position
    is_package: bool = False


class _Step(NamedTuple):
    end: int  # where to read on
    found: list[Passage | Inclusion] | None = None  # None if the text up to there is part of the prose


class LatexReader:
    """It remembers, from file to file, the author's own ways to open and close a display."""

    def __init__(self) -> None:
        self.environments: set[str] = set(MATH_ENVIRONMENTS)
        self.openers: set[str] = set()
        self.closers: set[str] = set()
        self.wrappers: dict[str, int] = {}  # macros that hold a whole display: how many arguments each takes
        self.conditionals = Conditionals()

    def passages(self, text: str, first_line: int) -> Iterator[Passage | Inclusion]:
        source = Source(text, first_line)
        position = prose = 0
        while token := source.next(position):
            position, found = self._read(source, token)
            if found is not None:
                yield Passage("prose", text[prose : token.pos], source.at(prose))
                prose = position
                yield from found
        yield Passage("prose", text[prose:], source.at(prose))

    def _read(self, source: Source, token: LatexToken) -> _Step:
        match token.tok, token.arg:
            case "comment", comment:
                directive = DIRECTIVE.match(comment)
                if not directive:
                    return _Step(end_of(token), [])
                start = source.at(token.pos + 1 + directive.end())
                return _Step(end_of(token), [Passage("directive", comment[directive.end() :], start)])
            case "mathmode_inline" | "mathmode_display", mark if mark in _CLOSERS:
                return _formula(source, token, lambda t: t.tok.startswith("math") and t.arg.startswith(_CLOSERS[mark]))
            case "begin_environment", _:
                return self._environment(source, token)
            case "end_environment", "document" if self.conditionals.is_certain:
                return _Step(len(source.text), [])
            case "macro", _:
                return self._structure(source, token) or self._command(source, token)
        return _Step(end_of(token))

    def _environment(self, source: Source, token: LatexToken) -> _Step:
        name, end = token.arg.rstrip("*"), end_of(token)
        if name in self.environments:
            is_end = lambda t: t.tok == "end_environment" and t.arg == token.arg
            return _formula(source, token, lambda t: is_end(t) or self._is_closer(t))
        if name in _LISTINGS | _UNPRINTED:
            closer = rf"\end{{{token.arg}}}"
            after = source.after(closer, end)
            code = Passage("code", source.text[end:after].removesuffix(closer), source.at(end))
            return _Step(after, [code] if name in _LISTINGS else [])
        if name in _EXERCISES:
            return _Step(end, [Passage("heading", "", source.at(token.pos))])
        return _Step(end)

    def _is_closer(self, token: LatexToken) -> bool:
        return token.tok == "macro" and token.arg in self.closers

    def _structure(self, source: Source, token: LatexToken) -> _Step | None:
        """The commands that decide which text is read."""
        name, text, end, start = token.arg, source.text, end_of(token), source.at(token.pos)
        if self.conditionals.handles(source, token):
            after = self.conditionals.read(source, token)
            if after is None:
                return _Step(len(text), [Passage("unread", rf"\{name} is never closed by \fi", start)])
            return _Step(after, [])
        if name == "endinput" and self.conditionals.is_certain:
            return _Step(len(text), [])
        if name in _INLINE_CODE:
            opener = _INLINE_CODE[name].match(text, end)
            if opener:
                after = min(source.after(opener[1].replace("{", "}"), opener.end()), source.after("\n", end))
                return _Step(after, [Passage("code", text[opener.end() : after - 1], start)])
        return _inclusion(source, token)

    def _command(self, source: Source, token: LatexToken) -> _Step:
        name, text, end, start = token.arg, source.text, end_of(token), source.at(token.pos)
        if name in _HEADINGS:
            title = end + 1 if text.startswith("*", end) else end
            after = source.after_arguments(title, 1)
            return _Step(after, [Passage("heading", text[title:after], start)])
        if "\\" + name in DEFINERS or name in ("newenvironment", "renewenvironment"):
            return self._definition(source, token)
        if name in self.wrappers:
            after = source.after_arguments(end, self.wrappers[name])
            return _Step(after, [Passage("display", text[token.pos : after], start)])
        if name in self.openers:
            outermost = self.environments - {"aligned", "split"}
            is_end = lambda t: t.tok == "end_environment" and t.arg.rstrip("*") in outermost
            return _formula(source, token, lambda t: self._is_closer(t) or is_end(t) or t.arg == r"\]")
        return _Step(end)

    def _definition(self, source: Source, token: LatexToken) -> _Step:
        """Its text goes to the expander of macros."""
        text = source.text
        head = _HEAD.match(text, end_of(token))
        if not head:
            return _Step(end_of(token))
        name, start = head[1], head.end()
        if token.arg == "let" and text.startswith("=", start):
            start += 1
        is_environment = token.arg.endswith("environment")
        has_two_bodies = is_environment or token.arg == "DeclarePairedDelimiter"
        end = source.after_arguments(start, 2 if has_two_bodies else 1)
        self.conditionals.forget_flags_set_in(text[start:end])
        opens, closes = _OPENS.search(text, start, end), _CLOSES.search(text, start, end)
        if is_environment:
            if opens:
                self.environments.add(name)
            return _Step(end, [])
        if opens and closes:
            self.wrappers[name] = int(head[2]) if head[2] else head[3].count("#")
        elif opens:
            self.openers.add(name)
        elif closes:
            self.closers.add(name)
        return _Step(end, [Passage("macro", text[token.pos : end], source.at(token.pos))])


def _inclusion(source: Source, token: LatexToken) -> _Step | None:
    name, text, end, start = token.arg, source.text, end_of(token), source.at(token.pos)
    if name in _INPUTS:
        file = _FILE.match(text, end)
        return file and _Step(file.end(), [Inclusion((file[1] or file[2]).strip(), start)])
    if name in _IMPORTS:
        path = _FOLDER_AND_FILE.match(text, end)
        return path and _Step(path.end(), [Inclusion(os.path.join(path[1].strip(), path[2].strip()), start)])
    if name in ("usepackage", "RequirePackage"):
        listed = _PACKAGES.match(text, end)
        return listed and _Step(listed.end(), [Inclusion(item.strip(), start, True) for item in listed[1].split(",")])
    return None


def _formula(source: Source, opener: LatexToken, closes: Callable[[LatexToken], bool]) -> _Step:
    r"""A dollar inside braces, as in `\text{if $x > 0$}`, closes nothing. A formula that is not closed ends at the next
    heading, or if it is inline, with its paragraph."""
    text, start = source.text, end_of(opener)
    kind = "inline" if opener.tok == "mathmode_inline" or opener.arg == "math" else "display"
    position, depth = start, 0
    for token in source.tokens(start):
        is_heading = token.tok == "macro" and token.arg in _HEADINGS - {"part"}
        if is_heading or (kind == "inline" and re.search(r"\n[ \t]*\n", text[position : token.pos])):
            break
        if closes(token) and (depth <= 0 or not token.arg.startswith("$")):
            if opener.tok.startswith("math"):
                end = token.pos + len(_CLOSERS[opener.arg])
                return _Step(end, [Passage(kind, text[start : token.pos], source.at(start))])
            return _Step(end_of(token), [Passage(kind, text[opener.pos : end_of(token)], source.at(opener.pos))])
        depth += depth_change(token)
        position = end_of(token)
    mark = text[opener.pos : start].strip()
    return _Step(position, [Passage("unread", f"{mark} is never closed", source.at(opener.pos))])

r"""Splitting LaTeX into TeX's own tokens, and expanding `\newcommand` and its relatives."""

import itertools
import re
import unicodedata
from typing import NamedTuple

from derivjax.notes.errors import MAX_TOKENS, PAST_A_LIMIT, Unreadable
from derivjax.notes.text import vocabulary
from derivjax.notes.text.passages import NOWHERE, Position

BRACES = {"{": 1, "}": -1}  # what each adds to the depth of nesting


class Token(NamedTuple):
    kind: str  # empty until the token is classified
    text: str
    at: Position = NOWHERE

    @property
    def line(self) -> int:
        return self.at.line


class Stream:
    """Tokens that are taken from the front, and to which an expansion can be pushed back."""

    def __init__(self, tokens: list[Token]) -> None:
        self._reversed = tokens[::-1]

    def __bool__(self) -> bool:
        return bool(self._reversed)

    def take(self) -> Token:
        return self._reversed.pop()

    def push(self, tokens: list[Token]) -> None:
        self._reversed.extend(reversed(tokens))

    def peek(self) -> str:
        """The text of the next token, after dropping any blanks before it."""
        while self._reversed and self._reversed[-1].text == " ":
            self._reversed.pop()
        return self._reversed[-1].text if self._reversed else ""

    def accept(self, text: str) -> bool:
        """Take the next token if it is `text`."""
        if self.peek() != text:
            return False
        self.take()
        return True

    def before(self, closer: str) -> list[Token]:
        """The tokens before the next `closer` outside braces."""
        taken, depth = [], 0
        while self and (self._reversed[-1].text != closer or depth):
            taken.append(self.take())
            depth += BRACES.get(taken[-1].text, 0)
        return taken

    def until(self, closer: str) -> list[Token]:
        """The same, and `closer` is dropped."""
        taken = self.before(closer)
        self.accept(closer)
        return taken

    def argument(self) -> list[Token]:
        """A command's argument: the contents of braces, or a single token."""
        if self.accept("{"):
            return self.until("}")
        return [self.take()] if self else []


_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|#\d|\s+|.", re.DOTALL)
_PIECE = re.compile(
    r"(?P<silent>(?<=\d)(?:\\,|\{,\})(?=\d{3}(?!\d))|(?<!\d)%[^\n]*)"  # a separator of thousands, or a comment
    r"|(?P<raised>[⁰¹²³⁴-⁹⁺⁻⁽⁾ⁱⁿ]+)|(?P<lowered>[₀-₉₊₋ᵢⱼₖₙ]+)"
    r"|&(?:amp|lt|gt|nbsp);|\\[A-Za-z]+|\\.|#\d|\s+|.[\u0300-\u036f]*",
    re.DOTALL,
)
_COMBINING = {"\u0302": r"\hat ", "\u0304": r"\bar ", "\u0303": r"\tilde "}
_COMMANDS = {"ℓ": r"\ell ", "ᵀ": r"^\top "}
_ESCAPES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": " ", "\\_": "_", "\\*": "*", "\\'": "'"}


def split_tex(text: str, start: Position = NOWHERE) -> list[Token]:
    """TeX's tokens of `text`, each with its position. Unicode's variants of a character become the plain one."""
    tokens = []
    line, origin = start.line, -start.column  # the offset at which the current line begins
    for found in itertools.islice(_PIECE.finditer(text), 2 * MAX_TOKENS):
        at = Position(line, found.start() - origin)
        tokens += [Token("", " " if plain.isspace() else plain, at) for plain in _plain_tokens(found)]
        if "\n" in found[0]:
            line += found[0].count("\n")
            origin = found.start() + found[0].rindex("\n") + 1
    return tokens


def _plain_tokens(found: re.Match[str]) -> list[str]:
    piece = _ESCAPES.get(found[0], found[0])
    if found["silent"]:
        return []
    if piece.isascii():
        return [piece]
    if found["raised"]:
        piece = f"^{{{piece}}}"
    elif found["lowered"]:
        piece = f"_{{{piece}}}"
    piece = unicodedata.normalize("NFKD", "".join(map(_spell_out, piece)))
    piece = re.sub("(.)([\u0302-\u0304])", lambda accented: _COMBINING[accented[2]] + accented[1], piece)
    return _TOKEN.findall(unicodedata.normalize("NFC", piece))


def _spell_out(character: str) -> str:
    """A character whose meaning would be lost in normalising it, as LaTeX."""
    if character.isascii():
        return character
    if character in _COMMANDS:
        return _COMMANDS[character]
    name = unicodedata.name(character, "")
    if name.startswith("VULGAR FRACTION"):
        return r"\frac{" + unicodedata.normalize("NFKD", character).replace("⁄", "}{") + "}"
    for style, command in (("DOUBLE-STRUCK", "mathbb"), ("MATHEMATICAL BOLD", "mathbf"), ("SCRIPT CAPITAL", "mathcal")):
        if style in name:
            return f"\\{command}{{{character}}}"
    return "" if unicodedata.category(character) == "Cf" else character


class _Macro(NamedTuple):
    body: list[Token]
    arity: int = 0
    default: list[Token] | None = None  # of the first argument, if that is optional


class Macros:
    """The macros that a page has defined so far."""

    def __init__(self) -> None:
        self._table = {name: _Macro(split_tex(body), arity) for name, (arity, body) in vocabulary.MACROS.items()}

    def expand(self, tokens: list[Token]) -> list[Token]:
        """`tokens` with definitions recorded and removed, and with every use of a macro written out."""
        stream, expanded, count = Stream(tokens), [], len(tokens)
        while stream:
            if count > MAX_TOKENS:
                cause = "its macros expand to" if count > len(tokens) else "it has"
                raise Unreadable(f"{cause} more than the limit of {MAX_TOKENS:,} tokens", PAST_A_LIMIT)
            token = stream.take()
            if token.text in vocabulary.DEFINERS:
                self._define(token.text, stream)
            elif token.text in self._table:
                body = self._body(token, stream)
                count += len(body) + 1
                stream.push(body)
            else:
                expanded.append(token)
        return expanded

    def _define(self, command: str, stream: Stream) -> None:
        stream.accept("*")
        name = spelling(stream.argument()).strip()
        arity, default = _signature(stream)
        if command == r"\let":  # it copies the present meaning
            stream.accept("=")
            body = stream.argument()
            self._table[name] = self._table.get(spelling(body[:1]), _Macro(body))
            return
        body = stream.argument()
        only_restyles = any(token.text == name or "old" in token.text for token in body)
        if (name in vocabulary.SYMBOLS and only_restyles) or not name.startswith("\\"):
            return
        if command == r"\DeclarePairedDelimiter":
            self._table[name] = _Macro([*body, Token("", "#2"), *stream.argument()], 2, [])
        elif command == r"\DeclareMathOperator":
            self._table[name] = _Macro([*split_tex(r"\operatorname{"), *body, Token("", "}")])
        else:
            self._table[name] = _Macro(body, arity, default)

    def _body(self, use: Token, stream: Stream) -> list[Token]:
        body, arity, default = self._table[use.text]
        arguments = []
        if default is not None:
            stream.accept("*")
            arguments.append(stream.until("]") if stream.accept("[") else default)
        arguments += [stream.argument() for _ in range(arity - len(arguments))]
        values = {f"#{number}": argument for number, argument in enumerate(arguments, 1)}
        written: list[Token] = []
        for token in body:
            written += values.get(token.text, [token._replace(at=use.at)])
            if len(written) > MAX_TOKENS:
                break
        return written


def _signature(stream: Stream) -> tuple[int, list[Token] | None]:
    """The number of a macro's arguments, from `#1#2` or `[2][default]`, and the default of the first."""
    arity = 0
    while stream.peek().startswith("#"):
        stream.take()
        arity += 1
    if not stream.accept("["):
        return arity, None
    digit = spelling(stream.until("]")).strip()
    arity = int(digit) if re.fullmatch("[0-9]", digit) else 0
    return arity, stream.until("]") if stream.accept("[") else None


def spelling(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)

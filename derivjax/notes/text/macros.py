r"""Splitting LaTeX into TeX's own tokens, and expanding `\newcommand` and its relatives."""

import itertools
import re
import unicodedata
from typing import NamedTuple

from derivjax.notes.errors import MAX_TOKENS, PAST_A_LIMIT, Unreadable
from derivjax.notes.text import vocabulary


class Token(NamedTuple):
    kind: str  # empty until the token is classified
    text: str
    line: int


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
        return self.peek() == text and bool(self.take())

    def before(self, closer: str) -> list[Token]:
        """The tokens before the next `closer` outside braces."""
        taken, depth = [], 0
        while self and (self._reversed[-1].text != closer or depth):
            taken.append(self.take())
            depth += (taken[-1].text == "{") - (taken[-1].text == "}")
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


_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|#\d|(?<!\d)%[^\n]*|\s+|.", re.DOTALL)
_SCRIPTS = re.compile("([⁰¹²³⁴-⁹⁺⁻⁽⁾ⁱⁿ]+)|[₀-₉₊₋ᵢⱼₖₙ]+")
_COMBINING = {"\u0302": r"\hat ", "\u0304": r"\bar ", "\u0303": r"\tilde "}
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": " ", "\\_": "_", "\\*": "*"}


def split_tex(text: str, line: int) -> list[Token]:
    """TeX's tokens of `text`, which starts on `line`. Unicode's variants of a character become the plain one."""
    text = re.sub(r"&(?:amp|lt|gt|nbsp);|(?<!\\)\\[_*]", lambda found: _ENTITIES[found.group()], text)
    text = re.sub(r"(?<=\d)(?:\\,|\{,\})(?=\d{3}(?!\d))", "", text)  # thousands
    text = _SCRIPTS.sub(lambda found: f"{'^' if found.group(1) else '_'}{{{found.group()}}}", text)
    text = unicodedata.normalize("NFKD", "".join(map(_spell_out, text)))
    text = re.sub("(.)([\u0302-\u0304])", lambda found: _COMBINING[found.group(2)] + found.group(1), text)
    tokens = []
    for found in itertools.islice(_TOKEN.finditer(unicodedata.normalize("NFC", text)), 2 * MAX_TOKENS):
        piece = found.group()
        if piece == "%" or piece[0] != "%":
            tokens.append(Token("", " " if piece.isspace() else piece, line))
        line += piece.count("\n")
    return tokens


def _spell_out(character: str) -> str:
    """A character whose meaning would be lost in normalising it, as LaTeX."""
    if character.isascii():
        return character
    if character in "ℓᵀ":
        return vocabulary.SYMBOLS[character][1] + " " if character == "ℓ" else r"^\top "
    name = unicodedata.name(character, "")
    if name.startswith("VULGAR FRACTION"):
        return r"\frac{" + unicodedata.normalize("NFKD", character).replace("⁄", "}{") + "}"
    for style, command in (("DOUBLE-STRUCK", "mathbb"), ("MATHEMATICAL BOLD", "mathbf"), ("SCRIPT CAPITAL", "mathcal")):
        if style in name:
            return f"\\{command}{{{character}}}"
    return "" if unicodedata.category(character) == "Cf" else character


class Macros:
    """The macros that a page has defined so far."""

    def __init__(self) -> None:
        # name: (number of arguments, default of the first, body)
        self._table: dict[str, tuple[int, list[Token] | None, list[Token]]] = {
            name: (count, None, split_tex(body, 0)) for name, (count, body) in vocabulary.MACROS.items()
        }

    def expand(self, tokens: list[Token]) -> list[Token]:
        """`tokens` with definitions recorded and removed, and with every use of a macro written out."""
        stream, expanded, count = Stream(tokens), [], len(tokens)
        while stream:
            if count > MAX_TOKENS:
                cause = "its macros expand to" if count > len(tokens) else "it has"
                raise Unreadable(f"{cause} more than the limit of {MAX_TOKENS:,} tokens", PAST_A_LIMIT)
            token = stream.take()
            if token.text in vocabulary.DEFINERS:
                self._define(token, stream)
            elif token.text in self._table:
                body = self._body(token, stream)
                count += len(body) + 1
                stream.push(body)
            else:
                expanded.append(token)
        return expanded

    def _define(self, command: Token, stream: Stream) -> None:
        stream.accept("*")
        name = "".join(token.text for token in stream.argument()).strip()
        count, default = 0, None
        while stream.peek().startswith("#"):
            count += bool(stream.take())
        if stream.accept("["):
            digit = "".join(token.text for token in stream.until("]")).strip()
            count = int(digit) if re.fullmatch("[0-9]", digit) else 0
            default = stream.until("]") if stream.accept("[") else None
        if command.text == r"\let":
            stream.accept("=")
        body = stream.argument()
        if command.text == r"\let":  # it copies the present meaning
            self._table[name] = self._table.get(body[0].text if body else "", (0, None, body))
            return
        if name in vocabulary.SYMBOLS and any(token.text == name or "old" in token.text for token in body):
            return  # it only restyles a standard symbol
        if command.text == r"\DeclarePairedDelimiter":
            count, default, body = 2, [], [*body, Token("", "#2", 0), *stream.argument()]
        elif command.text == r"\DeclareMathOperator":
            body = [*split_tex(r"\operatorname{", 0), *body, Token("", "}", 0)]
        if name.startswith("\\"):
            self._table[name] = count, default, body

    def _body(self, use: Token, stream: Stream) -> list[Token]:
        count, default, body = self._table[use.text]
        if default is not None:
            stream.accept("*")
        arguments = [] if default is None else [stream.until("]") if stream.accept("[") else default]
        arguments += [stream.argument() for _ in range(count - len(arguments))]
        values = {f"#{number}": argument for number, argument in enumerate(arguments, 1)}
        written: list[Token] = []
        for token in body:
            written += values.get(token.text, [token._replace(line=use.line)])
            if len(written) > MAX_TOKENS:
                break
        return written

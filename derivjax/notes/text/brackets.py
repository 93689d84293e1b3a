"""Pairing brackets and bars, and finding those that have no partner."""

from derivjax.notes.errors import MAX_NESTING, PAST_A_LIMIT, Cause, Trouble, Unreadable
from derivjax.notes.text.macros import Token

OPENERS = ("OPEN", "LBRACE", "BEGIN")
CLOSERS = ("CLOSE", "RBRACE", "END")
_ENDS_OPERAND = ("NAME", "WORD", "NUMBER", "POSTFIX", *CLOSERS)
_BARS = {"|": (r"\lvert", r"\rvert"), r"\|": (r"\lVert", r"\rVert"), "||": (r"\lVert", r"\rVert")}
_PARTNERS = {")": "(", "]": "["}
_UNCLOSED_BRACE, _UNOPENED_BRACE = "unclosed {", "unopened }"  # the texts of tokens that no page can spell


class _BarPairing:
    def __init__(self, tokens: list[Token]) -> None:
        self.pending = tokens[::-1]
        self.paired: list[Token] = []
        self.unclosed: list[int] = []  # places in `paired`

    def run(self) -> list[Token]:
        while self.pending:
            self._take(self.pending.pop())
        return self.paired

    @property
    def innermost(self) -> str:
        return self.paired[self.unclosed[-1]].text if self.unclosed else ""

    def _take(self, token: Token) -> None:
        token = self._mended(token)
        follows_operand = bool(self.paired) and self.paired[-1].kind in _ENDS_OPERAND
        if token.text == "||" and self.innermost == "|" and follows_operand:  # as in |a||b|
            self.pending += [token._replace(text="|"), token._replace(text="|")]
            return
        if token.kind == "BAR" and follows_operand and _BARS.get(self.innermost) == _BARS[token.text]:
            opener, closer = _BARS[token.text]
            start = self.unclosed.pop()
            self.paired[start] = Token("OPEN", opener, self.paired[start].at)
            token = Token("CLOSE", closer, token.at)
        elif self._is_evaluation(token):
            token = Token("AT", "|", token.at)
        elif token.kind in ("BAR", *OPENERS):
            self.unclosed.append(len(self.paired))
        elif token.kind in CLOSERS:
            self._close()
        self.paired.append(token)

    def _mended(self, token: Token) -> Token:
        r"""An opening or a closing bar that was typed for `\mid` becomes a plain one."""
        if token.text in _PARTNERS and self.innermost in (r"\lvert", r"\lVert"):
            self.paired[self.unclosed[-1]] = Token("BAR", "|", token.at)
        elif token.text in (r"\rvert", r"\rVert") and self.innermost == "(":
            return Token("BAR", "|", token.at)
        return token

    def _is_evaluation(self, token: Token) -> bool:
        has_subscript = bool(self.pending) and self.pending[-1].kind == "SUB"
        return token.text in ("|", r"\rvert") and self.innermost != r"\lvert" and has_subscript

    def _close(self) -> None:
        """The bars that are still open inside a bracket mean "given"."""
        while self.unclosed and self.paired[self.unclosed[-1]].kind == "BAR":
            place = self.unclosed.pop()
            self.paired[place] = Token("SEPARATOR", r"\mid", self.paired[place].at)
        del self.unclosed[-1:]


def pair_bars(tokens: list[Token]) -> list[Token]:
    """Decide for each bar whether it opens, closes, means "given" as in p(y|x), or means "evaluated at"."""
    paired: list[Token] = []
    for token in _BarPairing(tokens).run():
        is_doubled = token.text == r"\mid" and paired and paired[-1].text == r"\mid"  # as in KL(q \mid\mid p)
        if not is_doubled:
            paired.append(token)
    return paired


def require_shallow(tokens: list[Token]) -> None:
    depth = 0
    for token in tokens:
        if token.kind in OPENERS:
            depth += 1
        elif token.kind in CLOSERS:
            depth -= 1
        if depth > MAX_NESTING:
            raise Unreadable(f"its brackets nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT)


def mark_stray_braces(tokens: list[Token]) -> list[Token]:
    """TeX's tokens, with a mark for each brace that has no partner.

    An unclosed one is closed at once, so that the command before it does not take the rest of the formula as its
    argument. It is marked both inside and after that group, since a command may discard its argument.
    """
    unclosed: list[int] = []
    replacements: dict[int, tuple[str, ...]] = {}
    for place, token in enumerate(tokens):
        if token.text == "{":
            unclosed.append(place)
        elif token.text == "}" and unclosed:
            unclosed.pop()
        elif token.text == "}":
            replacements[place] = (_UNOPENED_BRACE,)
    replacements.update(dict.fromkeys(unclosed, ("{", _UNCLOSED_BRACE, "}", _UNCLOSED_BRACE)))
    marked = []
    for place, token in enumerate(tokens):
        marked += [token._replace(text=text) for text in replacements.get(place, (token.text,))]
    return marked


def require_no_stray_brace(tokens: list[Token]) -> None:
    for token in tokens:
        if token.text == _UNCLOSED_BRACE:
            raise _typo(token._replace(text="{"), "is never closed")
        if token.text == _UNOPENED_BRACE:
            raise _typo(token._replace(text="}"), "closes nothing")


def stray_bracket(tokens: list[Token]) -> Unreadable | None:
    """The first round or square bracket that has no partner within its braces. An interval may be half open."""
    groups: list[list[Token]] = [[]]  # the open brackets within each pair of braces
    for token in [*tokens, Token("RBRACE", "}")]:
        if token.kind == "LBRACE":
            groups.append([])
        elif token.kind == "RBRACE" and groups:
            unclosed = groups.pop()
            if unclosed:
                return _typo(unclosed[0], "is never closed")
        elif token.text in _PARTNERS.values() and groups:
            groups[-1].append(token)
        elif token.text in _PARTNERS and groups:
            if not groups[-1]:
                return _typo(token, "closes nothing")
            opener = groups[-1].pop()
            if opener.text != _PARTNERS[token.text]:
                return _mismatch(tokens, opener, token)
    return None


def _mismatch(tokens: list[Token], opener: Token, closer: Token) -> Unreadable | None:
    count = lambda text: sum(token.text == text for token in tokens)
    if count("(") + count("[") > count(")") + count("]"):
        return _typo(opener, "is never closed")
    if count("(") + count("[") < count(")") + count("]"):
        return _typo(closer, "closes nothing")
    inside = (token for token in tokens if opener.at < token.at < closer.at)
    return None if any(token.text == "," for token in inside) else _typo(opener, f"is closed by {closer.text}")


def _typo(bracket: Token, fault: str) -> Unreadable:
    message = f"the {bracket.text} at column {bracket.at.column + 1} {fault}"
    return Unreadable(message, Cause(Trouble.TYPO, line=bracket.line, column=bracket.at.column))

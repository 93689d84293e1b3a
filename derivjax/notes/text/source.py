"""LaTeX source, token by token.

pylatexenc gives the tokens. Its tree is not used: real preambles hold definitions such as
`\\newcommand{\\be}{\\begin{equation}}`, whose unpaired environments would swallow the rest of the file.
"""

import re
from collections.abc import Iterator

from pylatexenc.latexwalker import LatexToken, LatexWalker, LatexWalkerEndOfStream

from derivjax.notes.text.passages import Positions

_SPECIAL = re.compile(r"[\\%${}]")  # where a token of any interest starts


def end_of(token: LatexToken) -> int:
    return token.pos + token.len


def depth_change(token: LatexToken) -> int:
    return {"brace_open": 1, "brace_close": -1}.get(token.tok, 0)


class Source:
    def __init__(self, text: str, first_line: int) -> None:
        self.text = text
        self.at = Positions(text, first_line).at
        self._walker = LatexWalker(text)
        self._state = self._walker.make_parsing_state()

    def next(self, position: int) -> LatexToken | None:
        """The next token that is not a plain character."""
        found = _SPECIAL.search(self.text, position)
        if found is None:
            return None
        try:
            return self._walker.get_token(found.start(), parsing_state=self._state)
        except LatexWalkerEndOfStream:
            return None

    def tokens(self, position: int) -> Iterator[LatexToken]:
        while token := self.next(position):
            position = end_of(token)
            yield token

    def after(self, mark: str, position: int) -> int:
        found = self.text.find(mark, position)
        return found + len(mark) if found >= 0 else len(self.text)

    def after_arguments(self, position: int, count: int) -> int:
        """The end of `count` arguments, each a group in braces or a single command."""
        depth = 0
        for token in self.tokens(position):
            skipped = self.text[position : token.pos].strip(" \t\n*=")
            if count == 0 or (depth == 0 and skipped and not skipped.startswith("[")):
                break
            depth += depth_change(token)
            position = end_of(token)
            if depth <= 0 and token.tok != "comment":
                count -= 1
        return position

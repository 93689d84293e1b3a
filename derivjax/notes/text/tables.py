"""Tidying the tokens of matrices and cases, so that the grammar sees only cells and rows."""

from derivjax.notes.errors import Unreadable
from derivjax.notes.text.macros import Token

_RULES = ("-", "|", r"\mid", r"\leftarrow", r"\to", r"\longrightarrow", r"\uparrow", r"\downarrow")
_CELL_ENDS = ("AMP", "ROW", "END")


def without_rules(tokens: list[Token]) -> list[Token]:
    """Drop the dashes, bars and arrows with which a matrix shows that its entries are rows or columns."""
    kept: list[Token] = []
    starts: list[int] = []  # of the current cell, in each open matrix
    for token in tokens:
        if starts and token.kind in _CELL_ENDS:
            start = starts.pop()
            kept[start:] = _bare(kept[start:])
            if token.kind != "END":
                starts.append(len(kept) + 1)
        elif token.kind == "BEGIN":
            starts.append(len(kept) + 1)
        kept.append(token)
    return kept


def _bare(cell: list[Token]) -> list[Token]:
    solid = [place for place, token in enumerate(cell) if token.text not in _RULES]
    if not solid:
        return []
    return cell[solid[0] : solid[-1] + 1] if cell[-1].text == "-" else cell


def tidy_tables(tokens: list[Token]) -> list[Token]:
    r"""Drop alignment marks outside tables and words inside them, and read `\left\{ \begin{array}` as `cases`."""
    tidy = [Token("BEGIN", "")]
    tables: list[str] = []
    for token, following in zip(tokens, [*tokens[1:], Token("END", "")]):
        if token.kind == "BEGIN":
            if tidy[-1].text == r"\{":
                tidy.pop()
                token = token._replace(text="cases")
            tables.append(token.text)
            tidy.append(token)
        elif token.kind == "TEXT" and (tidy[-1].kind, following.kind) == ("LBRACE", "RBRACE"):
            tidy.append(Token("WORD", rf"\text{{{token.text}}}", token.at))  # a label, as in J_\text{训练}
        elif token.kind in ("TEXT", "WORD") and tables[-1:] == ["cases"] and following.text != "(":
            _add_word_of_case(tidy, token, following)
        elif token.kind in _CELL_ENDS and tables:
            _end_cell(tidy, token)
            if token.kind == "END":
                tables.pop()
        elif token.kind not in ("GAP", "STOP", "AMP", "ROW"):
            tidy.append(token)
    return tidy[1:]


def _add_word_of_case(tidy: list[Token], word: Token, following: Token) -> None:
    """A word such as "if" parts a value from its condition."""
    previous = tidy[-1]
    if word.text.strip() in ("and", "or"):
        raise Unreadable("a case with several conditions is not read")
    if word.kind == "WORD" and previous.kind != "AMP":
        tidy.append(word)
    elif previous.kind not in ("AMP", "ROW", "BEGIN") and following.kind not in ("ROW", "END"):
        if previous.kind == "SEPARATOR":
            tidy.pop()
        tidy.append(Token("AMP", "&", word.at))


def _end_cell(tidy: list[Token], mark: Token) -> None:
    """Empty cells and rows are dropped, and so is the punctuation after a cell."""
    is_empty_row = tidy[-1].kind in ("ROW", "BEGIN")
    idle = ("SEPARATOR", "AMP", "ROW") if mark.kind == "END" else ("SEPARATOR", "AMP")
    while tidy[-1].kind in idle:
        tidy.pop()
    if mark.kind == "END" or not is_empty_row:
        tidy.append(mark)

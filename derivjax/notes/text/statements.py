r"""Cutting a formula into statements: chains of sides, with a relation between each two.

A display may hold several statements, in rows or side by side, and one statement may run over many rows. Each side is
parsed on its own, so that one that cannot be read spoils only the claims next to it.
"""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from derivjax.notes.errors import Unreadable
from derivjax.notes.text.brackets import CLOSERS, OPENERS
from derivjax.notes.text.macros import Token
from derivjax.notes.text.parser import parse
from derivjax.notes.text.syntax import Node, unreadable

_JOINS = ("SIGN", "MUL", "REL")
_SYSTEMS = ("cases", "array", "matrix", "aligned")  # at the start of a row, these hold statements


class Statement(NamedTuple):
    sides: tuple[Node, ...]  # one of kind "unreadable" has the reason as its text; "previous" opens a formula with `=`
    relations: tuple[Token, ...]
    asides: tuple["Statement", ...] = ()  # what shares its rows, such as `i \ne j` or `\text{where } r = y - Xw`
    implied: bool = False  # it stands beside \Rightarrow


@dataclass
class _Piece:
    tokens: list[Token] = field(default_factory=list)
    implied: bool = False
    is_indented: bool = False  # its row begins with an alignment mark
    asides: list["_Piece"] = field(default_factory=list)


def split_statements(tokens: list[Token]) -> list[Statement]:
    chains: list[_Piece] = []
    rows = _split(_without_layout(tokens), "ROW")
    for row, next_row in zip(rows, [*rows[1:], []]):
        clauses = _split(_without_reason(row, next_row), "IMPLIES")
        for place, clause in enumerate(clauses):
            _add_clause(chains, clause, starts_row=place == 0, is_implied=len(clauses) > 1)
    return [_statement(chain, chain.implied) for chain in chains]


def _without_reason(row: list[Token], next_row: list[Token]) -> list[Token]:
    r"""A row may end in `= & \text{why}`, where the next one begins with the same sign."""
    next_start = next((token.text for token in next_row if token.kind != "AMP"), None)
    for place in reversed(range(1, len(row) - 1)):
        if row[place].kind == "AMP":
            sign, reason = row[place - 1], row[place + 1 :]
            is_prose = reason[0].kind == "TEXT" or [token.kind for token in reason] == ["WORD"]
            is_repeated = sign.kind == "REL" and sign.text == next_start and len(_relations(row)) > 1
            return row[: place - 1] if is_prose and is_repeated else row
    return row


def _add_clause(chains: list[_Piece], clause: list[Token], starts_row: bool, is_implied: bool) -> None:
    pieces = _pieces(clause)
    is_ellipsis = {token.kind for piece in pieces for token in piece.tokens} == {"DOTS"}
    if is_ellipsis and chains and chains[-1].tokens[-1].kind not in _JOINS:  # steps were left out
        return
    if not pieces:
        if starts_row and is_implied and chains:  # the row before is what this one follows from
            chains[-1].implied = True
        return
    main = next((piece for piece in pieces if _relations(piece.tokens)), pieces[0])
    main.is_indented = pieces[0].is_indented = clause[0].kind == "AMP"
    if starts_row and chains and _continues(chains[-1], pieces[0]):
        main = pieces[0]
        chains[-1].tokens += main.tokens
    else:
        chains.append(main)
    chains[-1].implied |= is_implied
    chains[-1].asides += [piece for piece in pieces if piece is not main]


def _top_level(tokens: list[Token]) -> list[int]:
    """The positions outside all brackets. A bracket that is never closed encloses nothing."""
    outside: list[int] = []
    unclosed: list[int] = []
    for n, token in enumerate(tokens):
        if token.kind in CLOSERS and unclosed and token.text != r"\rvert":
            del outside[unclosed.pop() + 1 :]
        elif token.kind in OPENERS and token.text != r"\lvert" and not _opens_cases(tokens, n):
            unclosed.append(len(outside))
        outside.append(n)
    return outside


def _opens_cases(tokens: list[Token], n: int) -> bool:
    return tokens[n].text == r"\{" and [token.kind for token in tokens[n + 1 : n + 2]] == ["BEGIN"]


def _split(tokens: list[Token], kind: str) -> list[list[Token]]:
    cuts = [n for n in _top_level(tokens) if tokens[n].kind == kind]
    return [tokens[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(tokens)])]


def _relations(tokens: list[Token]) -> list[int]:
    return [n for n in _top_level(tokens) if tokens[n].kind == "REL"]


def _without_layout(tokens: list[Token]) -> list[Token]:
    """Drop the environments that only arrange statements, and braces around a whole statement."""
    kept: list[Token] = []
    dropped: list[bool] = []  # for each open environment
    for place, token in enumerate(tokens):
        if token.kind == "BEGIN":
            is_braced = place > 0 and _opens_cases(tokens, place - 1)
            before = kept[:-1] if is_braced else kept
            is_table = is_braced or token.text.endswith(("cases", "matrix")) or token.text == "array"
            dropped.append(not is_table or _is_system(tokens, place, before))
            if dropped[-1]:
                kept = before
                continue
        elif token.kind == "END" and dropped and dropped.pop():
            continue
        kept.append(token)
    while len(kept) > 2 and kept[0].kind == "LBRACE" and len(_top_level(kept)) == 2:
        kept = kept[1:-1]
    return kept


def _is_system(tokens: list[Token], begin: int, before: list[Token]) -> bool:
    """Whether the table that opens at `begin` holds statements rather than values."""
    starts_row = not before or before[-1].kind in ("ROW", "IMPLIES", "TEXT", "GAP")
    if not starts_row or tokens[begin].text not in _SYSTEMS:
        return False
    if tokens[begin].text in ("cases", "aligned"):
        return True
    inside = itertools.takewhile(lambda token: token.kind != "END", tokens[begin:])
    return any(token.kind == "REL" for token in inside) or all(token.kind != "REL" for token in tokens)


def _pieces(tokens: list[Token]) -> list[_Piece]:
    """What stands side by side in a row, set apart by wide spaces, words or punctuation."""
    pieces: list[list[Token]] = [[]]
    outside = set(_top_level(tokens))
    solid = [n for n, token in enumerate(tokens) if n not in outside or token.kind not in ("AMP", "GAP")]
    has_relation = False  # after one, an alignment mark starts another column
    for before, place, after in zip([-1, *solid], solid, [*solid[1:], None]):
        token = tokens[place]
        if place not in outside:
            pieces[-1].append(token)
            continue
        following = "ROW" if after is None else tokens[after].kind
        _add_outer_token(pieces, token, following, _is_gap(tokens[before + 1 : place], has_relation))
        has_relation |= token.kind == "REL" and token.text != ":"
    return [_Piece(part) for piece in pieces for part in _split_commas(piece) if part]


def _is_gap(spacing: list[Token], has_relation: bool) -> bool:
    return len(spacing) > 1 or any(has_relation or token.kind == "GAP" for token in spacing)


def _add_outer_token(pieces: list[list[Token]], token: Token, following: str, follows_gap: bool) -> None:
    follows_join = bool(pieces[-1]) and pieces[-1][-1].kind in _JOINS
    is_apart = follows_gap and not follows_join
    is_remark = token.kind == "WORD" and is_apart and following in ("ROW", "NAME")
    is_colon = token.text == ":" and following != "NAME"
    if token.kind == "TEXT" and follows_join:
        pieces[-1].append(token._replace(kind="UNKNOWN", text=f'the text "{token.text}"'))
    elif token.kind in ("TEXT", "STOP") or is_remark or is_colon:
        pieces.append([])
    elif is_apart and token.kind not in (*_JOINS, *CLOSERS):
        pieces.append([token])
    else:
        pieces[-1].append(token)


def _split_commas(tokens: list[Token]) -> list[list[Token]]:
    r"""Commas part statements, but not those of `x, y \in S` or `i = 1, \dots, n`."""
    parts: list[list[Token]] = []
    waiting: list[Token] = []
    for part in map(_unbracketed, filter(None, _split(_unbracketed(tokens), "SEPARATOR"))):
        comma = Token("SEPARATOR", ",", part[0].at)
        relations = _relations(part)
        if relations:
            is_formula = any(token.kind in ("OPEN", "FRAC", "FUNCTION", "SIGN") for token in part[: relations[0]])
            parts += [waiting[:-1], part] if is_formula else [waiting + part]
            waiting = []
        elif parts and not waiting and (part[0].kind in ("NUMBER", "DOTS") or parts[-1][-1].kind == "DOTS"):
            parts[-1] += [comma, *part]
        else:
            waiting += [*part, comma]
    return [*parts, waiting[:-1]]


def _unbracketed(tokens: list[Token]) -> list[Token]:
    is_aside = tokens and tokens[0].text in "({" and len(_top_level(tokens)) == 2 and _relations(tokens[1:-1])
    return tokens[1:-1] if is_aside else tokens


def _continues(chain: _Piece, row: _Piece) -> bool:
    first = row.tokens[0].kind
    if chain.tokens[-1].kind in _JOINS or first in ("REL", "MUL"):
        return True
    if _relations(row.tokens):
        return first == "SIGN" and row.is_indented and not (chain.is_indented and _relations(chain.tokens))
    return first == "SIGN" or row.is_indented


def _statement(piece: _Piece, implied: bool) -> Statement:
    tokens = piece.tokens
    # A relation may be repeated where a row breaks, and so may a sign.
    tokens = [t for t, after in zip(tokens, [*tokens[1:], None]) if not (after and t.text == after.text in "=+")]
    cuts = _relations(tokens)
    buried = None if cuts else _buried_equals(tokens)
    if buried:
        unread = Node("unreadable", "its equals sign stands inside a bracket or an environment")
        return Statement((unread, unread), (buried,))
    sides = [tokens[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(tokens)])]
    nodes = [_side(side) if side or n else Node("previous") for n, side in enumerate(sides)]
    asides = tuple(_statement(aside, implied) for aside in piece.asides)
    return Statement(tuple(nodes), tuple(tokens[n] for n in cuts), asides, implied)


def _side(tokens: list[Token]) -> Node:
    try:
        return parse(tokens)
    except Unreadable as reason:
        names = tuple(Node("name", token.text) for token in tokens if token.kind == "NAME")
        return unreadable(reason, names)


def _buried_equals(tokens: list[Token]) -> Token | None:
    r"""One that is neither in a script, as in `\sum_{i=1}`, nor in an event or a set, as in `P(y = 1)`."""
    excuses: list[bool] = []
    for before, token in zip([tokens[0], *tokens], tokens) if tokens else ():
        if token.kind in OPENERS:
            is_event = token.kind == "OPEN" and (before is not token or token.text == r"\{")
            excuses.append(is_event or before.kind in ("SUB", "SUP") or token.text == "cases")
        elif token.kind in CLOSERS:
            del excuses[-1:]
        elif token.text == "=" and not any(excuses):
            return token
    return None

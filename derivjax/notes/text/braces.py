"""Braces are not brackets: `3 {a + b}` is shown as 3a + b. These are the ones that group nothing."""

from derivjax.notes.text.macros import Token

_CANNOT_START = ("SUP", "SUB", "MUL", "STOP")


def without_idle_braces(tokens: list[Token]) -> list[Token]:
    idle = _around_brackets(tokens)
    unclosed: list[tuple[int, list[str]]] = []  # each opener, with the kinds of the tokens directly inside it
    owners: dict[int, str] = {}  # for a closing brace, the kind of command that it is an argument of
    for place, token in enumerate(tokens):
        if place in idle:
            continue
        if token.kind in ("RBRACE", "CLOSE", "END") and unclosed:
            start, inside = unclosed.pop()
            owner = _owner(tokens, start, owners)
            is_group = tokens[start].kind == "LBRACE" and token.kind == "RBRACE"
            if owner:
                owners[place] = owner
            elif is_group and _is_loose(inside) and owners.get(start - 1) not in ("FRAC", "BIG"):
                idle |= {start, place}
        elif unclosed:
            unclosed[-1][1].append(token.kind)
        if token.kind in ("LBRACE", "OPEN", "BEGIN"):
            unclosed.append((place, []))
    return [token for place, token in enumerate(tokens) if place not in idle]


def _around_brackets(tokens: list[Token]) -> set[int]:
    """The braces of `{(}`."""
    idle = set()
    for place, (first, middle, last) in enumerate(zip(tokens, tokens[1:], tokens[2:])):
        if first.kind == "LBRACE" and middle.kind in ("OPEN", "CLOSE") and last.kind == "RBRACE":
            idle |= {place, place + 2}
    return idle


def _owner(tokens: list[Token], start: int, owners: dict[int, str]) -> str:
    """The kind of command whose first argument opens at `start`, if any. The limits of a sum belong to the sum."""
    before = tokens[start - 1].kind if start else ""
    if before in ("SUB", "SUP"):
        return "BIG" if "BIG" in (tokens[start - 2].kind, owners.get(start - 2)) else before
    return "FRAC" if before in ("FRAC", "SQRT") else ""


def _is_loose(inside: list[str]) -> bool:
    """Whether tokens of these kinds could not be one factor."""
    if "OVER" in inside:
        return False
    if inside in ([], ["BIG"]):
        return True
    return "SIGN" in inside[1:] or "REL" in inside or inside[0] in _CANNOT_START

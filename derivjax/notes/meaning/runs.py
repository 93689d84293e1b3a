r"""Ellipses: `a_1 + \dots + a_n`, `a_1 \cdots a_n` and `(a_1, \dots, a_n)` as loops over their general member."""

from collections.abc import Sequence

from derivjax.notes.pages.names import integer
from derivjax.notes.text.syntax import DOTS, Node, name, names_in, number, parenthesised, product, scripted, substitute

_COUNTERS = (r"\iota", r"\jmath", r"\imath")
_WIDEST = 4  # factors in one member of a product, as in p(x_1) \cdots p(x_n)


def with_runs(items: Sequence[Node]) -> list[Node]:
    """`items`, with a "run" node in place of the members around each ellipsis that shows how it goes on.

    The children of a run are its counter's first and last value and its general member. One of equal members has only
    that member.
    """
    done, rest = [], [part for item in items for part in _parted(item)]
    while rest:
        item = rest.pop(0)
        after = [found for found in rest if found != DOTS] if item == DOTS else []
        run = _run(done, after) if after and done and done[-1] != DOTS else None
        if run:
            item, rest = run, after
        done.append(item)
    return done


def _run(before: list[Node], after: list[Node]) -> Node | None:
    """Takes the members of the run out of the two lists."""
    first, last, ends = before[-1], after[0], set[tuple[Node, Node]]()
    counter = name(next(letter for letter in _COUNTERS if letter not in names_in(last)))
    member = _general(first, last, counter, ends)
    if member is None or len(ends) > 1:
        return None
    if not ends:
        before[:], after[:] = ([item for item in items if item != member] for items in (before, after))
        return Node("run", "", (member,))
    ((low, high),) = ends
    start, spelled = int(float(low.text)), lambda node: str(node).replace(" ", "")
    del before[-1], after[0]
    while before and spelled(before[-1]) == spelled(substitute(member, counter, number(start - 1))):
        before.pop()
        start -= 1
    if any(_general(item, last, counter, set()) == member for item in before[-1:]):  # 1, 3, ..., n steps by 2
        before.append(DOTS)
    return Node("run", counter.text, (number(start), high, member))


def _general(first: Node, last: Node, counter: Node, ends: set[tuple[Node, Node]]) -> Node | None:
    """What the two have in common, with `counter` where a number in the first has become something else."""
    if first == last:
        return first
    if first.kind == "number" and len(first.text) == 2 == len(last.args) and last.kind == "product":  # a_{11}, a_{1n}
        first = product(*map(number, map(int, first.text)))
    if first.kind == "number" and integer(first) is not None and "." not in first.text:
        ends.add((first, last))
        return counter
    if (first.kind, first.text, len(first.args)) != (last.kind, last.text, len(last.args)):
        return None
    children = [_general(a, b, counter, ends) for a, b in zip(first.args, last.args)]
    return first._replace(args=tuple(filter(None, children))) if all(children) else None


def as_loop(run: Node, operator: str) -> Node:
    r"""A run as the factors of a `\sum` or `\prod`."""
    low, high, member = run.args
    limits = Node("sub", "", (Node("relation", "=", (name(run.text), low)),)), Node("sup", "", (high,))
    return product(scripted(Node("operator", operator), limits), parenthesised(member))


def _parted(item: Node) -> list[Node]:
    """The plus or the comma beside the dots is often left out."""
    if item == Node("minus", "", (DOTS,)):
        return [DOTS]
    if item.kind != "product" or (item.args[0] == DOTS) == (item.args[-1] == DOTS):
        return [item]
    return [DOTS, product(*item.args[1:])] if item.args[0] == DOTS else [product(*item.args[:-1]), DOTS]


def terms_with_runs(terms: Sequence[Node]) -> list[Node]:
    written_out = lambda run: as_loop(run, r"\sum") if run.text else DOTS
    return [written_out(term) if term.kind == "run" else term for term in with_runs(terms)]


def factors_with_runs(factors: Sequence[Node]) -> Sequence[Node]:
    if DOTS not in factors[1:-1]:
        return factors
    plain = [factor for factor in factors if factor.text not in (r"\cdot", r"\times")]
    at = plain.index(DOTS)
    for width in range(1, min(at, len(plain) - at - 1, _WIDEST) + 1):
        start = at % width
        groups = [product(*plain[n : n + width]) for n in range(start, at, width)]
        *others, run = with_runs([*groups, DOTS, product(*plain[at + 1 : at + 1 + width])])
        if run.kind == "run" and run.text:
            return [
                *plain[: start + width * len(others)],
                parenthesised(as_loop(run, r"\prod")),
                *plain[at + 1 + width :],
            ]
    return factors

"""Conventions that hold for a whole page, written out so that later stages need not know them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable

from derivjax.notes.pages.chance import LETTERS
from derivjax.notes.pages.names import (
    LAYER_LETTERS,
    LAYERS,
    TRANSPOSES,
    integer,
    is_bold,
    is_capital,
    letter_of,
    shifted_letter,
    symbol_of,
)
from derivjax.notes.pages.survey import derivative_parts
from derivjax.notes.text.syntax import (
    DOTS,
    Node,
    base_of,
    name,
    parenthesised,
    parts,
    product,
    rewrite,
    script,
    scripted,
    split_scripts,
    substitute,
    walk,
)
from derivjax.notes.text.vocabulary import DIVERGENCE

EINSTEIN = re.compile(
    r"einstein(?:'s)?[ -]*(?:sum|notation|convention|index)|summation convention|repeated ind(?:ex|ices)[^.]{0,30}summ"
    r"|爱因斯坦求和|縮約記法|einsteinsche",
    re.IGNORECASE,
)


def with_einstein_sums(side: Node, kept: frozenset[str]) -> Node:
    """A sum before each product that holds an index twice. The `kept` letters are not summed."""
    return _summed(side, kept)[0]


def index_letters(node: Node) -> list[str]:
    symbol = symbol_of(node)
    return [item.text for item in (symbol.items if symbol else ()) if re.fullmatch(r"[a-z]|\\[a-z]+", item.text)]


def _summed(node: Node, kept: frozenset[str]) -> tuple[Node, Counter[str]]:
    """The node with its sums, and how often each index that is still free stands in it."""
    if node.kind in ("sub", "sup", "unreadable") or any(part.text == r"\sum" for part in walk(node)):
        return node, Counter(index_letters(scripted(name("x"), (node,)))) if node.kind == "sub" else Counter()
    children = [_summed(child, kept) for child in node.args]
    node, counts = node._replace(args=tuple(child for child, _ in children)), Counter[str]()
    for _, found in children:
        counts = counts + found if node.kind in ("product", "scripted", "fraction") else counts | found
    repeated = [letter for letter, count in counts.items() if count > 1 and letter not in kept]
    if not repeated:
        return node, counts
    sums = (scripted(Node("operator", r"\sum"), (Node("sub", "", (name(letter),)),)) for letter in repeated)
    return parenthesised(product(*sums, *parts(node, "product"))), counts - Counter(dict.fromkeys(repeated, 99))


def raised_labels(formulas: Iterable[Node]) -> set[tuple[str, str]]:
    r"""The letters whose bare superscript is no power, as in `x^k` and `W^1`, each with that index, or "" for digits.

    A power is not defined or differentiated by, a vector is not raised to one, and no one writes a first power.
    """
    found: set[tuple[str, str]] = set()
    for formula in formulas:
        named = {factor for _, variable in derivative_parts(formula) for factor in parts(variable, "product")}
        if formula.kind == "relation":
            named.add(formula.args[0])
        for part in walk(formula):
            stem, above = _raised(part)
            is_vector = is_bold(stem) and not is_capital(stem)
            if integer(above) == 1:
                found.add((stem, ""))
            elif shifted_letter(above) in set("ijkt") and (part in named or is_vector):
                found.add((stem, shifted_letter(above)))
    return found


def with_raised_labels(side: Node, labels: set[tuple[str, str]]) -> Node:
    """Such superscripts in brackets, as other authors write them."""
    letters = {letter for _, letter in labels if letter}

    def change(part: Node) -> Node | None:
        stem, above = _raised(part)
        index = shifted_letter(above)
        if not index and integer(above) not in range(10):
            return None
        if (stem, index) not in labels and not (index in letters and script(part, "sub")):
            return None
        old, new = Node("sup", "", (above,)), Node("sup", "", (parenthesised(above),))
        return part._replace(args=tuple(new if found == old else found for found in part.args))

    return rewrite(side, change) if labels else side


def _raised(node: Node) -> tuple[str, Node]:
    """The letter of a symbol, and the superscript that might be a label. Both are empty if it has none."""
    symbol = symbol_of(node)
    if symbol and symbol.stem != "e" and not symbol.tags and symbol.rest and symbol.rest[0].kind == "sup":
        above = symbol.rest[0].args[0]
        if above not in TRANSPOSES and above.text not in LAYERS:
            return symbol.stem, above
    return "", Node("any")


def depth_names(formulas: Iterable[Node]) -> set[Node]:
    """What a page calls its last layer, if not L: the n_l of `h^{(n_l)}` beside `h^{(l)}`."""
    layered, others = set(), []
    for node in (node for formula in formulas for node in walk(formula)):
        above = script(node, "sup")
        if symbol_of(node) and above and above.text in ("( )", "[ ]"):
            first = parts(above.args[0], "sum")[0]
            if first.text in LAYER_LETTERS:
                layered.add(base_of(node))
            elif symbol_of(first) and (first.kind == "scripted" or is_capital(first.text)):
                others.append((base_of(node), first))
    names = {depth for base, depth in others if base in layered and base_of(depth).text in set("nNKML")}
    return names if len(names) == 1 else set()


def with_last_layer(side: Node, depths: set[Node]) -> Node:
    def change(part: Node) -> Node | None:
        if part.kind == "sup" and part.args[0].text in ("( )", "[ ]"):
            return rewrite(part, lambda inner: name("L") if inner in depths else None)
        return None

    return rewrite(side, change) if depths else side


def with_sequences(node: Node) -> Node:
    r"""`p(x_{1:n})` for `p(x_1, \dots, x_n)`."""
    node = node._replace(args=tuple(map(with_sequences, node.args)))
    if node.kind != "product":
        return node
    factors = list(node.args)
    for place, (head, after) in enumerate(itertools.pairwise(node.args), 1):
        if letter_of(base_of(head).text) in LETTERS and after.text == "( )" and DOTS in parts(after.args[0], "list"):
            factors[place] = parenthesised(_abridged(after.args[0]))
    return product(*factors)


def _abridged(arguments: Node) -> Node:
    """The same list, with its first run of one symbol's members as a range."""
    items, marks = list(arguments.args), arguments.text.split()
    dots = items.index(DOTS)
    last = items[dots + 1] if dots + 1 < len(items) else DOTS
    is_member = lambda item: base_of(item) == base_of(last) and len(split_scripts(item)[1]) == 1
    start = dots
    while start > 0 and is_member(items[start - 1]) and marks[start - 1] == ",":
        start -= 1
    low, high = script(items[start], "sub"), script(last, "sub")
    if not (low and high and is_member(last)):
        return arguments
    items[start : dots + 2] = [substitute(last, high, Node("relation", ":", (low, high)))]
    del marks[start : dots + 1]
    return Node("list", " ".join(marks), tuple(items)) if marks else items[0]


def with_divergences(node: Node) -> Node:
    r"""One spelling, `\mathrm{KL}`, for `KL`, `D_{KL}`, `\mathbb{KL}` and the `D` of `D(q \| p)`."""
    node = node._replace(args=tuple(map(with_divergences, node.args)))
    if node.kind == "scripted" and _letters(node) == "DKL":
        return name(DIVERGENCE)
    if node.kind != "product":
        return node
    factors: list[Node] = []
    for factor in node.args:
        brackets = base_of(factor)
        if brackets.text in ("( )", "[ ]", r"\{ \}") and brackets.args[0].text in (r"\mid", ","):
            width = _width_of_divergence(factors, brackets.args[0])
            if width:
                factors[-width:] = [name(DIVERGENCE)]
                factor = scripted(brackets._replace(text="( )"), split_scripts(factor)[1])
        factors.append(factor)
    return product(*factors)


def _letters(node: Node) -> str:
    return re.sub(r"\\[a-z]+|[^A-Za-z]", "", str(node)) if symbol_of(node) else ""


def _width_of_divergence(before: list[Node], arguments: Node) -> int:
    """How many of the last factors spell the name of a divergence."""
    letters = [_letters(factor) for factor in before[-2:]]
    if letters == ["K", "L"]:
        return 2
    if letters and letters[-1].upper() in ("KL", "DKL"):
        return 1
    heads = {letter_of(base_of(parts(item, "product")[0]).text) for item in arguments.args}
    return 1 if letters[-1:] == ["D"] and arguments.text == r"\mid" and heads <= LETTERS else 0

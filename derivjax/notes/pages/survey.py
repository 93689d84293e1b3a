"""How a page uses its letters. Real notes declare little, so this is the evidence for what they leave out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from derivjax.notes.pages.chance import Chance, summed_symbols, variable_letter
from derivjax.notes.pages.declarations import bounds_in, range_in, size_names
from derivjax.notes.pages.names import (
    LAYER_LETTERS,
    TRANSPOSES,
    Symbol,
    integer,
    is_bold,
    is_capital,
    shifted_letter,
    symbol_of,
)
from derivjax.notes.text.syntax import (
    Node,
    base_of,
    names_in,
    parts,
    plain,
    script,
    split_scripts,
    unsigned,
    unwrapped,
    walk,
)
from derivjax.notes.text.vocabulary import DIFFERENTIALS, MOMENTS

_SPACES = (r"\mathbb{R}", "R", r"\mathbf{R}", r"\{ \}")


class Survey:
    """Facts about a whole page. Names are kept without bold face, tags or subscripts, but for `sizes`."""

    def __init__(self, formulas: Iterable[Node], chance: Chance, index_letters: Iterable[str] = "ij") -> None:
        self.chance = chance
        self.index_letters = set(index_letters)
        self.sizes: set[str] = set()
        self.axes: set[str] = set()  # the sizes that are declared for some array
        self.usual_bound: dict[str, Node] = {}  # index letter: what sums over it run up to
        self.smaller: set[tuple[str, str]] = set()  # from k < n
        self.stems: set[str] = set()
        self.indexed: dict[str, int] = {}  # the most indices seen in a subscript
        self.tagged: set[str] = set()  # seen as x^{(i)}
        self.from_zero: set[tuple[str, int]] = set()  # with the position in the subscript
        self.arrays: set[tuple[str, int]] = set()  # not a number, when written with that many indices
        self.bold: set[tuple[str, int]] = set()  # likewise
        self.called: set[str] = set()  # seen in what can only be a call
        self.uncalled: set[str] = set()  # seen in a formula with no round bracket after it
        self.bare: set[str] = set()  # seen with no bracket of any kind after it, and no subscript
        self.wholes: set[str] = set()  # seen bare, as an array or as an argument
        self.numbered: set[str] = set()  # seen as x_1
        self.differentials: set[str] = set()  # seen as in dX
        self.derivatives: set[tuple[str, str]] = set()  # the letters of y and x, from each dy/dx
        self.residuals: dict[str, list[frozenset[str]]] = defaultdict(list)  # for a target y: the letters of y - Xw
        self.sets: set[str] = set()  # that are summed over
        self.random: set[str] = set()  # letters that follow a distribution
        self.averaged: set[str] = set()  # seen in an expectation
        self.has_transposes = False
        self._bounds: dict[str, list[tuple[float, float]]] = defaultdict(list)
        formulas = [formula for formula in formulas if formula.kind != "name"]
        nodes = [node for formula in formulas for node in walk(formula)]
        self._scripts = {item.text for symbol in filter(None, map(symbol_of, nodes)) for item in symbol.scripts}
        for node in nodes:
            self._note_ranges(node)
        for formula in formulas:
            self._note_running_total(formula)
        for formula in formulas:
            self._note_formula(formula)

    def splits_cases(self, label: str) -> bool:
        """Whether the page bounds a symbol in ways that exclude each other, as in "if z > 0 ..., if z < 0 ..."."""
        lows, highs = zip((-math.inf, math.inf), *self._bounds.get(label, ()))
        return max(lows) >= min(highs)

    def index_count(self, symbol: Symbol) -> int:
        return len(self._index_tags(symbol)) + sum(map(self.is_index, symbol.items))

    def is_index(self, node: Node) -> bool:
        return shifted_letter(node) in self.index_letters

    def is_outcome(self, node: Node) -> bool:
        r"""Whether `\sum` over this symbol runs over the values of a random variable, and not over an index."""
        return variable_letter(node) in self.chance.outcomes and node.text not in self._scripts | set("ijk")

    def _index_tags(self, symbol: Symbol) -> list[Node]:
        return [tag for tag in symbol.tags if self.is_index(tag) and shifted_letter(tag) not in LAYER_LETTERS]

    def _note_ranges(self, node: Node) -> None:
        base, below, above = base_of(node).text, script(node, "sub"), script(node, "sup")
        symbol = symbol_of(node)
        if base == r"\delta" and symbol and len(symbol.items) == 2:  # Kronecker's
            self.index_letters |= {item.text for item in symbol.items if item.text in set("ijklmnpqrs")} - self.sizes
        elif base in ("max", "min") and below and below.text in self._scripts & set("kcl"):
            self.index_letters.add(below.text)
        elif base in (r"\sum", r"\prod") and below:
            self._note_sum(below, above)
        elif base in _SPACES and above:
            self.axes |= size_names(above) - {"T", r"\top"}
            self.sizes |= self.axes
        elif node.kind == "relation":
            self._note_relation(node)

    def _note_sum(self, below: Node, above: Node | None) -> None:
        if above:
            self.sizes |= size_names(above) - {"i", "j"}
        if all(map(self.is_outcome, summed_symbols(below))):
            return
        for item in parts(below, "list"):
            if item.text == r"\in" and not range_in(item):
                self.sets.add(next((plain(part.text) for part in walk(item.args[1]) if part.kind == "name"), ""))
                self.index_letters |= names_in(item.args[0]) & self._scripts
                continue
            for letter in parts(parts(item, "relation")[0], "product"):
                if letter.kind == "name":
                    self.index_letters.add(letter.text)
                    if above:
                        self.usual_bound.setdefault(letter.text, above)

    def _note_relation(self, relation: Node) -> None:
        span = range_in(relation)
        if relation.text == r"\sim":
            self.random |= {variable_letter(item) for item in parts(unwrapped(relation.args[0]), "list")}
        elif span:
            self.index_letters |= {head.text for head in span.heads if head.kind == "name"}
            self.sizes |= size_names(span.high)
        elif relation.text == r"\in" and base_of(relation.args[1]).text in (r"\mathbb{N}", r"\mathbb{Z}"):
            self.sizes |= size_names(relation.args[0]) - self.index_letters
        elif all(side.kind == "name" for side in relation.args):
            first, second = relation.args[0].text, relation.args[1].text
            if relation.text in ("<", r"\le"):
                self.smaller.add((first, second))
            elif relation.text in (">", r"\ge"):
                self.smaller.add((second, first))

    def _note_running_total(self, formula: Node) -> None:
        r"""In `g_t = \prod_{i=1}^t r_i`, the bound t is an index and no size."""
        head = symbol_of(formula.args[0]) if formula.kind == "relation" else None
        if head is None or len(head.items) != 1 or head.items[0].text in self.axes:
            return
        letter = head.items[0]
        for node in walk(formula):
            if base_of(node).text in (r"\sum", r"\prod") and script(node, "sup") == letter and letter.text in set("tk"):
                self.index_letters.add(letter.text)
                self.sizes.discard(letter.text)

    def _note_formula(self, formula: Node) -> None:
        bounded = bounds_in(formula)
        if bounded:
            for symbol in filter(None, map(symbol_of, bounded.heads)):
                self._bounds[symbol.label()].append((bounded.domain.low, bounded.domain.high))
        for body, variable in derivative_parts(formula):
            self.derivatives |= set(itertools.product(names_in(body), names_in(variable)))
        if any(side.kind == "product" and side.args[0].text in DIFFERENTIALS for side in parts(formula, "relation")):
            self.differentials.add("d")
        zeros = _counted_from_zero(formula)
        pending = [formula]
        while pending:
            node = pending.pop()
            if node.kind == "sum":
                self._note_terms(node)
            factors = parts(node, "product")
            for before, factor, after in zip((None, *factors), factors, (*factors[1:], None)):
                self._note_factor(factor, zeros, before, after)
                pending += _operands(factor)

    def _note_terms(self, total: Node) -> None:
        if any(term.kind == "minus" for term in total.args):
            for symbol in filter(None, (symbol_of(unsigned(term)) for term in total.args)):
                if plain(symbol.stem) in ("y", "t", "Y"):
                    self.residuals[plain(symbol.stem)].append(names_in(total))
        if any(map(self._is_matrix_product, total.args)):  # the b of Wx + b
            self._note_arrays(total.args)

    def _note_factor(self, factor: Node, zeros: set[Node], before: Node | None, after: Node | None) -> None:
        base, symbol = base_of(factor), symbol_of(factor)
        if symbol:
            self._note_scripts(symbol, zeros)
            self._note_brackets_after(symbol, after)
            self._note_neighbours(factor, symbol, before, after)
        elif base.text in (r"\lVert \rVert", r"\langle \rangle"):
            self._note_arrays(term for item in parts(base.args[0], "list") for term in parts(item, "sum"))
        elif is_transposed(factor) or (
            base.text == "( )" and script(factor, "sub") and symbol_of(base.args[0])
        ):  # (x_i)_j
            self._note_arrays(parts(unwrapped(base), "sum"))
        self.has_transposes |= is_transposed(factor)

    def _is_matrix_product(self, term: Node) -> bool:
        symbols = [symbol_of(factor) for factor in parts(term, "product") if factor.kind != "times"]
        return len(symbols) == 2 and all(symbols) and self._is_matrix(symbols[0]) and "e" not in names_in(term)

    def _is_matrix(self, symbol: Symbol | None) -> bool:
        if symbol is None or symbol.stem in self.sizes:
            return False
        return is_capital(symbol.stem) and not self.index_count(symbol)

    def _note_arrays(self, terms: Iterable[Node]) -> None:
        for symbol in filter(None, (symbol_of(unsigned(term)) for term in terms)):
            self.arrays.add((plain(symbol.stem), self.index_count(symbol)))
            if not symbol.items and not is_capital(symbol.stem):
                self.wholes.add(plain(symbol.stem))

    def _note_scripts(self, symbol: Symbol, zeros: set[Node]) -> None:
        stem = plain(symbol.stem)
        self.stems.add(stem)
        if any(map(self.is_index, symbol.items)):
            self.indexed[stem] = max(self.indexed.get(stem, 0), len(symbol.items))
        if any(integer(item) is not None for item in symbol.items):
            self.numbered.add(stem)
        if self._index_tags(symbol):
            self.tagged.add(stem)
        self.from_zero |= {(stem, n) for n, item in enumerate(symbol.items) if item in zeros or item.text == "0"}

    def _note_brackets_after(self, symbol: Symbol, after: Node | None) -> None:
        stem, brackets = plain(symbol.stem), base_of(after or Node("any"))
        if stem in MOMENTS:
            self.averaged |= names_in(brackets)
        if brackets.kind != "brackets" and not symbol.items:
            self.bare.add(stem)
        if brackets.text != "( )":
            self.uncalled.add(stem)
            return
        inner = brackets.args[0]
        argument = symbol_of(inner)
        is_single = argument and not argument.rest and (after is brackets or inner.kind == "name")
        if inner.kind == "list" or is_single or (symbol.primes and not is_capital(stem)):
            self.called.add(stem)
            self.wholes |= {plain(item.text) for item in (*parts(inner, "list"), *symbol.items)}

    def _note_neighbours(self, factor: Node, symbol: Symbol, before: Node | None, after: Node | None) -> None:
        before, after = before or Node("any"), after or Node("any")
        if before.text in DIFFERENTIALS:
            self.differentials.add(plain(symbol.stem))
        if is_bold(symbol.stem):
            self.bold.add((plain(symbol.stem), self.index_count(symbol)))
        follows_array = self._is_matrix(symbol_of(before)) or is_transposed(before)
        if is_bold(symbol.stem) or is_transposed(factor) or follows_array or r"\odot" in (before.text, after.text):
            self._note_arrays([factor])


def _counted_from_zero(formula: Node) -> set[Node]:
    starts = (script(node, "sub") for node in walk(formula) if base_of(node).text == r"\sum")
    return {start.args[0] for start in starts if start and start.text == "=" and integer(start.args[1]) == 0}


def _operands(factor: Node) -> list[Node]:
    r"""What stands inside a factor and in its exponent. A subscript is no formula, except that of `\nabla`."""
    base, scripts = split_scripts(factor)
    kinds = ("sup", "sub") if base.text == r"\nabla" else ("sup",)
    return [*base.args, *(found.args[0] for found in scripts if found.kind in kinds)]


def is_transposed(factor: Node) -> bool:
    symbol = symbol_of(factor)
    scripts = symbol.rest if symbol else split_scripts(factor)[1]
    return any(found.kind == "sup" and found.args[0] in TRANSPOSES for found in scripts)


def derivative_parts(formula: Node) -> Iterator[tuple[Node, Node]]:
    r"""The top and the bottom of each derivative written as a fraction, and each `\nabla` with its subscript."""
    for part in walk(formula):
        below = script(part, "sub")
        if part.kind == "fraction" and parts(part.args[1], "product")[0].text in (r"\partial", *DIFFERENTIALS):
            yield part.args[0], part.args[1]
        elif below and base_of(part).text == r"\nabla":
            yield part.args[0], below

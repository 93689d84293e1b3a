"""How a page uses its letters. Real notes declare little, so this is the evidence for what they leave out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from derivjax.notes.pages.declarations import bounds_in, range_in, size_names
from derivjax.notes.pages.names import (
    LAYER_LETTERS,
    TRANSPOSES,
    Symbol,
    integer,
    is_bold,
    is_capital,
    shifted,
    symbol_of,
)
from derivjax.notes.text.syntax import Node, names_in, parts, plain, script, split_scripts, unwrapped, walk
from derivjax.notes.text.vocabulary import MOMENTS

_ORDERS = {"<": 1, r"\le": 1, ">": -1, r"\ge": -1}


class Survey:
    """Facts about a whole page. Names are kept without bold face, tags or subscripts, but for `sizes`."""

    def __init__(self, formulas: Iterable[Node], index_letters: Iterable[str] = "ij") -> None:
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
        self.uncalled: set[str] = set()  # seen in a formula with no bracket after it
        self.wholes: set[str] = set()  # seen bare, as an array or as an argument
        self.numbered: set[str] = set()  # seen as x_1
        self.differentials: set[str] = set()  # seen as in dX
        self.derivatives: set[tuple[str, str]] = set()  # the letters of y and x, from each dy/dx
        self.residuals: dict[str, list[frozenset[str]]] = defaultdict(
            list
        )  # for a target: the letters of what it is less
        self.sets: set[str] = set()  # that are summed over
        self.random: set[str] = set()  # letters that follow a distribution
        self.averaged: set[str] = set()  # seen in an expectation
        self.centred: dict[Node, Node] = {}  # for the c of x_i - c: the x_i
        self.has_transposes = False
        self._bounds: dict[str, list[tuple[float, float]]] = defaultdict(list)
        formulas = [formula for formula in formulas if formula.kind != "name"]
        symbols = (symbol for formula in formulas for symbol in map(symbol_of, walk(formula)) if symbol)
        self._scripts = {item.text for symbol in symbols for item in (*symbol.tags, *symbol.items)}
        for formula in formulas:
            for node in walk(formula):
                self._note_ranges(node)
        for formula in formulas:
            self._note_symbols(formula)
            for body, variable in derivative_parts(formula):
                self.derivatives |= set(itertools.product(names_in(body), names_in(variable)))

    def splits_cases(self, label: str) -> bool:
        """Whether the page bounds a symbol in ways that exclude each other, as in "if z > 0 ..., if z < 0 ..."."""
        lows, highs = zip((-math.inf, math.inf), *self._bounds.get(label, ()))
        return max(lows) >= min(highs)

    def index_count(self, symbol: Symbol) -> int:
        return len(self._index_tags(symbol)) + sum(map(self._is_index, symbol.items))

    def _is_index(self, node: Node) -> bool:
        return (found := shifted(node)) is not None and found[0] in self.index_letters

    def _index_tags(self, symbol: Symbol) -> list[Node]:
        return [tag for tag in symbol.tags if self._is_index(tag) and (shifted(tag) or "?")[0] not in LAYER_LETTERS]

    def _note_ranges(self, node: Node) -> None:
        base = split_scripts(node)[0]
        if base.text == r"\delta" and (symbol := symbol_of(node)) and len(symbol.items) == 2:  # Kronecker's
            self.index_letters |= {item.text for item in symbol.items if item.text in set("ijklmnpqrs")} - self.sizes
        elif (
            base.text in ("max", "min") and (below := script(node, "sub")) and below.text in self._scripts & set("kcl")
        ):
            self.index_letters.add(below.text)
        elif base.text in (r"\sum", r"\prod") and (below := script(node, "sub")):
            above = script(node, "sup")
            for item in parts(below, "list"):
                if item.text == r"\in" and not range_in(item):
                    self.sets.add(next((plain(part.text) for part in walk(item.args[1]) if part.kind == "name"), ""))
                    self.index_letters |= names_in(item.args[0]) & self._scripts
                    continue
                for letter in parts(parts(item, "relation")[0], "product"):
                    self.index_letters.add(letter.text)
                    if above:
                        self.usual_bound.setdefault(letter.text, above)
            self.sizes |= size_names(above) - {"i", "j"} if above else set()
        elif base.text in (r"\mathbb{R}", "R", r"\mathbf{R}") or (base.kind == "brackets" and base.text == r"\{ \}"):
            self.axes |= size_names(above) - {"T", r"\top"} if (above := script(node, "sup")) else set()
            self.sizes |= self.axes
        elif node.kind == "sum" and len(node.args) == 2 and node.args[1].kind == "minus":
            if (symbol := symbol_of(node.args[0])) and len(symbol.items + symbol.tags) == 1 and not symbol.rest:
                self.centred.setdefault(node.args[1].args[0], node.args[0])
        elif node.kind == "relation":
            if node.text == r"\sim":
                self.random |= names_in(split_scripts(node.args[0])[0])
            elif found := range_in(node):
                self.index_letters |= {head.text for head in found.heads}
                self.sizes |= size_names(found.high)
            elif node.text == r"\in" and split_scripts(node.args[1])[0].text in (r"\mathbb{N}", r"\mathbb{Z}"):
                self.sizes |= size_names(node.args[0]) - self.index_letters
            elif node.text in _ORDERS and all(side.kind == "name" for side in node.args):
                small, large = node.args[:: _ORDERS[node.text]]
                self.smaller.add((small.text, large.text))

    def _note_symbols(self, formula: Node) -> None:
        if found := bounds_in(formula):
            for symbol in filter(None, map(symbol_of, found[0])):
                self._bounds[symbol.label()].append((found[1].low, found[1].high))
        starts = (script(node, "sub") for node in walk(formula) if split_scripts(node)[0].text == r"\sum")
        zeros = {start.args[0] for start in starts if start and start.text == "=" and integer(start.args[1]) == 0}
        pending = [formula]
        while pending:
            node = pending.pop()
            factors = parts(node, "product")
            if node.kind == "sum" and any(term.kind == "minus" for term in node.args):
                for symbol in (symbol_of(term.args[0] if term.kind == "minus" else term) for term in node.args):
                    if symbol and plain(symbol.stem) in ("y", "t", "Y"):
                        self.residuals[plain(symbol.stem)].append(names_in(node))
            if node.kind == "sum" and any(map(self._is_matrix_product, node.args)):  # the b of Wx + b
                self._note_arrays(node.args)
            for before, factor, after in zip((None, *factors), factors, (*factors[1:], None)):
                base, scripts = split_scripts(factor)
                if symbol := symbol_of(factor):
                    self._note_symbol(factor, zeros, before, after)
                elif base.text in (r"\lVert \rVert", r"\langle \rangle"):
                    self._note_arrays(term for item in parts(base.args[0], "list") for term in parts(item, "sum"))
                elif _is_transposed(scripts):
                    self._note_arrays(parts(unwrapped(base), "sum"))
                self.has_transposes |= _is_transposed(symbol.rest if symbol else scripts)
                pending += [*base.args, *(part for found in scripts if found.kind == "sup" for part in found.args)]
                if base.text == r"\nabla" and (below := script(factor, "sub")):
                    pending.append(below)
        for side in parts(formula, "relation"):
            if side.kind == "product" and side.args[0].text in ("d", r"\mathrm{d}"):
                self.differentials.add("d")

    def _is_matrix_product(self, term: Node) -> bool:
        symbols = [symbol_of(factor) for factor in parts(term, "product") if factor.kind != "times"]
        return len(symbols) == 2 and all(symbols) and self._is_matrix(symbols[0]) and "e" not in names_in(term)

    def _is_matrix(self, symbol: Symbol | None) -> bool:
        return bool(
            symbol and is_capital(symbol.stem) and symbol.stem not in self.sizes and not self.index_count(symbol)
        )

    def _note_arrays(self, terms: Iterable[Node]) -> None:
        for term in terms:
            if symbol := symbol_of(term.args[0] if term.kind == "minus" else term):
                self.arrays.add((plain(symbol.stem), self.index_count(symbol)))
                self.wholes |= {plain(symbol.stem)} if not symbol.items and not is_capital(symbol.stem) else set()

    def _note_symbol(self, factor: Node, zeros: set[Node], before: Node | None, after: Node | None) -> None:
        symbol = symbol_of(factor)
        assert symbol
        stem = plain(symbol.stem)
        self.stems.add(stem)
        if any(map(self._is_index, symbol.items)):
            self.indexed[stem] = max(self.indexed.get(stem, 0), len(symbol.items))
        if any(integer(item) is not None for item in symbol.items):
            self.numbered.add(stem)
        if self._index_tags(symbol):
            self.tagged.add(stem)
        self.from_zero |= {(stem, n) for n, item in enumerate(symbol.items) if item in zeros or item.text == "0"}
        if before and before.text in ("d", r"\mathrm{d}"):
            self.differentials.add(stem)
        brackets = split_scripts(after)[0] if after else None
        if brackets and stem in MOMENTS:
            self.averaged |= names_in(brackets)
        if brackets and brackets.text == "( )":
            inner = symbol_of(brackets.args[0])
            is_single = inner and not inner.rest and (after is brackets or brackets.args[0].kind == "name")
            if brackets.args[0].kind == "list" or (symbol.primes and not is_capital(stem)) or is_single:
                self.called.add(stem)
                self.wholes |= {plain(item.text) for item in parts(brackets.args[0], "list")}
                self.wholes |= {plain(item.text) for item in symbol.items}
        else:
            self.uncalled.add(stem)
        left = symbol_of(before) if before else None
        follows_matrix = self._is_matrix(left)
        follows_row = before and _is_transposed(left.rest if left else split_scripts(before)[1])
        is_odot = r"\odot" in (before and before.text, after and after.text)
        if is_bold(symbol.stem):
            self.bold.add((stem, self.index_count(symbol)))
        if is_bold(symbol.stem) or _is_transposed(symbol.rest) or follows_row or is_odot or follows_matrix:
            self._note_arrays([factor])


def _is_transposed(scripts: tuple[Node, ...]) -> bool:
    return any(found.kind == "sup" and found.args[0] in TRANSPOSES for found in scripts)


def derivative_parts(formula: Node) -> Iterator[tuple[Node, Node]]:
    r"""The top and the bottom of each derivative written as a fraction, and each `\nabla` with its subscript."""
    for part in walk(formula):
        if part.kind == "fraction" and parts(part.args[1], "product")[0].text in (r"\partial", "d", r"\mathrm{d}"):
            yield part.args[0], part.args[1]
        elif split_scripts(part)[0].text == r"\nabla" and (below := script(part, "sub")):
            yield part.args[0], below

r"""Giving a flat product its structure: calls, and how far `\sum`, `\log`, `\nabla` and `/` reach."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from derivjax.notes.errors import Unreadable, unsupported
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.runs import factors_with_runs, terms_with_runs
from derivjax.notes.pages.names import integer, join_increments, symbol_of
from derivjax.notes.text.syntax import (
    DOTS,
    Node,
    name,
    names_in,
    number,
    parenthesised,
    parts,
    product,
    script,
    scripted,
    split_scripts,
    unwrapped,
    walk,
)
from derivjax.notes.text.vocabulary import FUNCTIONALS, MOMENTS

Factors = Sequence[Node]
ANY = Node("any")  # the variable of a \nabla without a subscript
_D = ("d", r"\mathrm{d}")
_INDICATORS = ("1", "I", r"\mathbb{1}", r"\mathbf{1}", r"\mathbb{I}", r"\mathbf{I}", r"\delta", r"\chi")
_ENCLOSING = ("", "( )", "[ ]", r"\{ \}")


@dataclass
class Phraser:
    is_call: Callable[[Node, Node], bool]  # whether a name, before these arguments, is a function
    is_moment: Callable[[Node, Node], bool]  # or an expectation or a variance
    has_differentials: bool
    has_increments: bool  # whether \Delta w is one name
    choices: Choices

    def phrase(self, node: Node) -> Node:
        if node.kind == "unreadable":
            raise Unreadable(node.text, node.cause)
        if node == DOTS:
            return node
        if node.kind == "product" and DOTS in (ends := (node.args[0], node.args[-1])) and len(set(ends)) > 1:
            return node._replace(
                args=tuple(
                    DOTS if at else self.phrase(product(*run)) for at, run in itertools.groupby(node.args, DOTS.__eq__)
                )
            )
        if node.kind == "sum":
            terms = [self.phrase(term) for term in self._summands(terms_with_runs(_join_dangling(node.args)))]
            return terms[0] if len(terms) == 1 else node._replace(args=tuple(terms))
        factors = join_increments(parts(node, "product")) if self.has_increments else parts(node, "product")
        return product(*self._factors(_slashed_derivatives(factors_with_runs(factors))))

    def _summands(self, terms: list[Node]) -> list[Node]:
        r"""A sum ends at the next plus or minus. But in `\sum_i a_i - b_i`, the second i may belong to it."""
        for n, term in enumerate(terms[:-1]):
            factors = parts(term.args[0] if term.kind == "minus" else term, "product")
            at = max(
                (m for m, factor in enumerate(factors[:-1]) if split_scripts(factor)[0].text == r"\sum"), default=-1
            )
            below = script(factors[at], "sub") if at >= 0 else None
            letters = names_in(parts(below, "relation")[0]) if below else set()
            loose = [m for m in range(n + 1, len(terms)) if letters & _loose_letters(terms[m])]
            question = "whether a sum reaches past a plus or minus"
            if loose and self.choices.choose("sum reaches on", (True, False), Weight.EITHER, question):
                body = Node("sum", "", (product(*factors[at + 1 :]), *terms[n + 1 : loose[-1] + 1]))
                whole = product(*factors[: at + 1], parenthesised(body))
                first = term._replace(args=(whole,)) if term.kind == "minus" else whole
                return [*terms[:n], first, *self._summands(terms[loose[-1] + 1 :])]
        return terms

    def _inside(self, node: Node) -> Node:
        """`node` with its children phrased. Subscripts are left as written, since they may be labels."""
        if node.kind == "sub" and not any(part.kind == "relation" for part in walk(node)):
            return node
        return node._replace(
            args=tuple(self._inside(c) if node.kind == "scripted" else self.phrase(c) for c in node.args)
        )

    def _factors(self, rest: Factors) -> list[Node]:
        done: list[Node] = []
        for n, factor in reversed(list(enumerate(rest))):
            if n and split_scripts(factor)[0] == Node("operator", "|"):
                done, rest = [Node("at", "", (self._all(rest[:n]), self.phrase(factor.args[1].args[0])))], rest[n + 1 :]
                break
        while rest:
            if rest[0] == Node("times", "/") and len(rest) > 1:
                below, after = self._run(rest[1:], "/")
                done += [rest[0], below if below.kind != "product" else parenthesised(below)]
                done += [Node("times", r"\cdot")] * bool(after and after[0].kind != "times")
                rest = after
            else:
                unit, rest = self._unit(rest)
                done.append(unit)
        return done

    def _run(self, factors: Factors, after: str) -> tuple[Node, Factors]:
        r"""The operand of `\log` or `/` without brackets: `\log 2\pi x` takes all that is simple."""
        first, rest = self._unit(factors)
        run = [first]
        if split_scripts(factors[0])[0].kind in ("name", "number"):
            while rest and split_scripts(rest[0])[0].kind in ("name", "number"):
                key, question = ("run", after, first.kind == "number"), f"how far {after} reaches without brackets"
                if len(run) == 1 and self.choices.choose(key, (False, True), Weight.EITHER, question):
                    break
                unit, rest = self._unit(rest)
                run.append(unit)
        return product(*run), rest

    def _unit(self, factors: Factors) -> tuple[Node, Factors]:
        """The first thing in `factors` that has a value, and the factors after it."""
        if not factors:
            raise Unreadable("an operator or a function has nothing to act on")
        head, rest = factors[0], factors[1:]
        base = split_scripts(head)[0]
        brackets, after = split_scripts(rest[0]) if rest else (None, ())
        is_enclosed = brackets is not None and brackets.kind == "brackets" and brackets.text in _ENCLOSING
        if base.text == r"\int":
            end = max((n for n, factor in enumerate(rest[:-1]) if factor.text in _D), default=None)
            if end is None:
                raise unsupported("integrals", r"\int")
            return Node("reduce", "", (head, self._all(rest[:end] or [number(1)]), rest[end + 1])), rest[end + 2 :]
        if base.text in MOMENTS and brackets and is_enclosed and self.is_moment(head, brackets):
            return self._with_scripts(Node("moment", base.text, (self.phrase(brackets.args[0]),)), after), rest[1:]
        if base.text in (r"\sum", r"\prod") or (
            base.text in FUNCTIONALS and (base.kind == "operator" or script(head, "sub"))
        ):
            return Node("reduce", "", (head, self._all(rest))), ()
        if operator := _derivative_operator(head):
            return self._derivative(*operator, rest)
        if base.kind == "fraction" and (parted := _derivative_fraction(base)):
            above, variables = parted[0], [self.phrase(variable) for variable in parted[1]]
            if brackets and len(above) == 1 and self._is_point(above[0], brackets, parted[1]):
                above, rest = [*above, *[brackets] * self.is_call(above[0], brackets)], rest[1:]
                head = scripted(base, after) if head is base else head
            body = self._all(above)
            return scripted(
                Node("derivative", r"\partial", (body, *variables)), split_scripts(self._scripts(head))[1]
            ), rest
        if base.kind == "function":
            return self._application(head, rest, is_enclosed)
        if brackets and is_enclosed:
            if base.text in _INDICATORS and head is base and brackets.args[0].kind == "relation":
                return self._inside(scripted(brackets._replace(text="[ ]"), after)), rest[1:]
            if base.kind == "name" and brackets.text in ("( )", "[ ]") and self.is_call(head, brackets):
                call = Node("call", "", (self._inside(head), self.phrase(brackets.args[0])))
                return self._with_scripts(call, after), rest[1:]
        if head.text in _D and rest and rest[0].kind != "times" and (self.has_differentials or head.text != "d"):
            body, rest = self._unit(rest)
            return Node("differential", "", (body,)), rest
        if base.kind in ("operator", "dots"):
            raise Unreadable(f"{base.text} is not understood here")
        return self._inside(head), rest

    def _is_point(self, function: Node, brackets: Node, variables: list[Node]) -> bool:
        r"""Whether the brackets in `\frac{du}{dt}(t)` say where the derivative is taken."""
        if brackets.text != "( )" or not symbol_of(function):
            return False
        inner, stems = brackets.args[0], {split_scripts(variable)[0] for variable in variables}
        is_simple = inner.kind in ("list", "number") or symbol_of(inner) is not None
        return inner in stems or (is_simple and self.is_call(function, brackets))

    def _scripts(self, node: Node) -> Node:
        return self._with_scripts(ANY, split_scripts(node)[1])

    def _with_scripts(self, node: Node, scripts: tuple[Node, ...]) -> Node:
        return scripted(node, tuple(map(self._inside, scripts)))

    def _all(self, factors: Factors) -> Node:
        factors = factors[1:] if factors and factors[0].kind == "times" else factors
        if not factors:
            raise Unreadable("an operator or a function has nothing to act on")
        return product(*self._factors(factors))

    def _application(self, head: Node, rest: Factors, is_enclosed: bool) -> tuple[Node, Factors]:
        function = split_scripts(head)[0].text
        if is_enclosed:
            brackets, after = split_scripts(rest[0])
            # \log (2\pi)^n and \det (A)^{-1} are written with either meaning, and tr (AB)^T C reaches on.
            is_open = (function in ("log", "ln") and after) or (function == "tr" and (after or rest[1:]))
            if not is_open or not self.choices.choose(
                ("applies", function), (False, True), Weight.EITHER, f"how far {function} reaches"
            ):
                applied = Node("apply", "", (self._inside(head), self.phrase(brackets.args[0])))
                return self._with_scripts(applied, after), rest[1:]
        argument, rest = (self._all(rest), ()) if function == "tr" else self._run(rest, "a function")
        return Node("apply", "", (self._inside(head), argument)), rest

    def _derivative(self, mark: str, variables: list[Node], rest: Factors) -> tuple[Node, Factors]:
        r"""An operator reaches to the end of its term, but `\nabla f(x)^T v` is the gradient of `f` alone."""
        targets = tuple(variable if variable is ANY else self.phrase(variable) for variable in variables)
        first, after = self._unit(rest[1:] if rest and rest[0].kind == "times" else rest)
        core, scripts = split_scripts(first)
        is_named = core.kind == "call" or (core.kind == "name" and core.text[-2:].strip("{}")[-1:] in "JLEfF")
        is_transposed = any(str(found) in ("^T", r"^{\top}") for found in scripts)
        if is_named and is_transposed and mark == r"\nabla":
            if self.choices.choose("transposed gradient", (True, False), Weight.EITHER, "what is transposed"):
                inner = scripted(core, tuple(found for found in scripts if found.kind == "sub"))
                return scripted(Node("derivative", mark, (inner, *targets)), scripts[-1:]), after
        elif after and (is_named or core.kind in ("brackets", "apply") or after[0].kind == "times"):
            stops = any(_derivative_operator(f) or _derivative_fraction(f) for f in after) or (
                is_named and ANY in targets
            )
            weight = Weight.EITHER if stops or after[0].kind == "times" else Weight.UNSURE
            question = f"whether the derivative acts on {first} alone or on the whole term; brackets would say"
            if self.choices.choose(
                ("reach", core.kind, stops, after[0].kind == "times"), (stops, not stops), weight, question
            ):
                return Node("derivative", mark, (first, *targets)), after
        return Node("derivative", mark, (product(first, *self._factors(after)), *targets)), ()


def _loose_letters(term: Node) -> frozenset[str]:
    """Those that no sum within the term binds."""
    sums = (script(part, "sub") for part in walk(term) if split_scripts(part)[0].text in (r"\sum", r"\prod", "max"))
    return names_in(term).difference(*(names_in(below) for below in sums if below))


def _is_d(node: Node) -> bool:
    return split_scripts(node)[0].text in (r"\partial", *_D)


def _derivative_fraction(node: Node) -> tuple[Factors, list[Node]] | None:
    r"""What `\frac{\partial^2 f}{\partial x \partial y}` differentiates (nothing, in an operator), and by what."""
    if node.kind != "fraction":
        return None
    above, below = (
        parts(part.args[0] if part.kind == "brackets" and not part.text else part, "product") for part in node.args
    )
    below = [
        inner for factor in below for inner in (parts(factor.args[0], "product") if _is_group(factor) else [factor])
    ]
    if above[0] == below[0] == name(r"\delta") and len(below) > 1:  # typed for \partial
        above, below = ([Node("operator", r"\partial"), *part[1:]] for part in (above, below))
    if above[0].text == r"\partial" and len(below) == 1 and symbol_of(below[0]):  # the second \partial was left out
        below = [above[0], *below]
    if not (_is_d(above[0]) and _is_d(below[0]) and len(below) > 1):
        return None
    starts = [n for n, factor in enumerate(below) if _is_d(factor)]
    order = integer(script(above[0], "sup") or number(len(starts)))
    pieces = [below[start + 1 : end] for start, end in zip(starts, [*starts[1:], len(below)])]
    if not all(pieces) or order is None or order > 9:
        raise Unreadable(f"{node} is not a derivative that can be read")
    variables = [product(*piece) for piece in pieces]
    if len(variables) == 1 and order > 1:
        base, scripts = split_scripts(unwrapped(variables[0]))
        kept = list(scripts)
        if (power := Node("sup", "", (number(order),))) in kept:
            kept.remove(power)
        variables = [scripted(base, tuple(kept))] * order
    if len(variables) != order:
        raise Unreadable(f"the two orders of {node} differ")
    return above[1:], variables


def _is_group(node: Node) -> bool:
    return node.kind == "brackets" and not node.text and _is_d(parts(node.args[0], "product")[0])


def _derivative_operator(node: Node) -> tuple[str, list[Node]] | None:
    r"""The mark and the variables of `\frac{d}{dt}`, `\partial_x` or `\nabla^2_w`."""
    if parted := _derivative_fraction(node):
        return None if parted[0] else (r"\partial", parted[1])
    mark, below, above = split_scripts(node)[0].text, script(node, "sub"), script(node, "sup")
    if mark != r"\nabla" and not (mark == r"\partial" and below):
        return None
    order = integer(above) if above else 1
    if order not in (1, 2) or (below and below.kind == "list"):
        raise Unreadable(f"{node} is not a derivative that can be read")
    variables = list(parts(below, "product")) if below else [ANY]
    return mark, variables * (order if len(variables) == 1 else 1)


def _slashed_derivatives(factors: Factors) -> Factors:
    r"""Write `\partial L / \partial w` as a fraction."""
    for slash, factor in enumerate(factors[:-2]):
        starts = [n for n in range(slash) if _is_d(factors[n])] if factor.text == "/" else []
        if starts and _is_d(factors[slash + 1]):
            end = slash + 3
            while end + 1 < len(factors) and _is_d(factors[end]) and script(factors[starts[-1]], "sup"):
                end += 2
            fraction = Node("fraction", "", (product(*factors[starts[-1] : slash]), product(*factors[slash + 1 : end])))
            return [*factors[: starts[-1]], fraction, *_slashed_derivatives(factors[end:])]
    return factors


def _join_dangling(terms: Factors) -> list[Node]:
    r"""In `\sum_i -y_i` the minus sign is not a subtraction."""
    joined: list[Node] = []
    for term in reversed(terms):
        is_negative = term.kind == "minus"
        factors = parts(term.args[0] if is_negative else term, "product")
        last = split_scripts(factors[-1])[0]
        if joined and last.text != "|" and (last.kind in ("operator", "function") or _derivative_operator(factors[-1])):
            whole = product(*factors, parenthesised(joined.pop()))
            term = Node("minus", "", (whole,)) if is_negative else whole
        joined.append(term)
    return joined[::-1]

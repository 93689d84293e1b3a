r"""Giving a flat product its structure: calls, and how far `\sum`, `\int`, `\log`, `\nabla` and `/` reach."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.operators import (
    ANY,
    Factors,
    Operator,
    Quotient,
    derivative_operator,
    derivative_quotient,
    open_integrals,
    split_integral,
    with_slashed_derivatives,
)
from derivjax.notes.meaning.runs import factors_with_runs, terms_with_runs
from derivjax.notes.pages.chance import LETTERS
from derivjax.notes.pages.names import join_increments, letter_of, symbol_of
from derivjax.notes.pages.survey import is_transposed
from derivjax.notes.text.syntax import (
    DOTS,
    Node,
    base_of,
    names_in,
    negated,
    number,
    parenthesised,
    parts,
    product,
    script,
    scripted,
    split_scripts,
    unsigned,
    walk,
)
from derivjax.notes.text.vocabulary import DIFFERENTIALS, FUNCTIONALS, MOMENTS

Parsed = tuple[Node, Factors]  # a value, and the factors after it
_INDICATORS = ("1", "I", r"\mathbb{1}", r"\mathbf{1}", r"\mathbb{I}", r"\mathbf{I}", r"\delta", r"\chi")
_ENCLOSING = ("", "( )", "[ ]", r"\{ \}")
_FACTORIAL = Node("postfix", "!")


@dataclass
class Phraser:
    is_call: Callable[[Node, Node], bool]  # whether a name, before these brackets, is a function
    is_moment: Callable[[Node, Node | None], bool]  # or, before any brackets, an expectation or a variance
    has_differentials: bool
    has_increments: bool  # whether \Delta w is one name
    choices: Choices

    def phrase(self, node: Node) -> Node:
        if node.kind == "unreadable":
            raise Unreadable(node.text, node.cause)
        if node == DOTS:
            return node
        if node.kind == "product" and (node.args[0] == DOTS) != (node.args[-1] == DOTS):
            groups = itertools.groupby(node.args, lambda factor: factor == DOTS)
            return node._replace(args=tuple(DOTS if is_dots else self.phrase(product(*run)) for is_dots, run in groups))
        if node.kind == "sum":
            terms = terms_with_runs(_join_integrands(_join_dangling(node.args)))
            terms = [self.phrase(term) for term in self._summands(terms)]
            return terms[0] if len(terms) == 1 else node._replace(args=tuple(terms))
        factors = parts(node, "product")
        if self.has_increments:
            factors = join_increments(factors)
        return product(*self._factors(with_slashed_derivatives(factors_with_runs(factors))))

    def _either(self, key: object, first: bool, question: str, weight: Weight = Weight.EITHER) -> bool:
        return self.choices.choose(key, (first, not first), weight, question)

    def _summands(self, terms: list[Node]) -> list[Node]:
        r"""A sum ends at the next plus or minus. But in `\sum_i a_i - b_i`, the second i may belong to it."""
        for place, term in enumerate(terms[:-1]):
            factors = parts(unsigned(term), "product")
            sums = [at for at, factor in enumerate(factors[:-1]) if base_of(factor).text == r"\sum"]
            below = script(factors[sums[-1]], "sub") if sums else None
            if below is None:
                continue
            letters = names_in(parts(below, "relation")[0])
            loose = [later for later in range(place + 1, len(terms)) if letters & _loose_letters(terms[later])]
            if loose and self._either("sum reaches on", True, "whether a sum reaches past a plus or minus"):
                start, end = sums[-1] + 1, loose[-1] + 1
                body = Node("sum", "", (product(*factors[start:]), *terms[place + 1 : end]))
                whole = _signed_like(term, product(*factors[:start], parenthesised(body)))
                return [*terms[:place], whole, *self._summands(terms[end:])]
        return terms

    def _inside(self, node: Node) -> Node:
        """`node` with its children phrased. Subscripts are left as written, since they may be labels."""
        if node.kind == "sub" and not any(part.kind == "relation" for part in walk(node)):
            return node
        phrase = self._inside if node.kind == "scripted" else self.phrase
        return node._replace(args=tuple(map(phrase, node.args)))

    def _with_scripts(self, node: Node, scripts: tuple[Node, ...]) -> Node:
        return scripted(node, tuple(map(self._inside, scripts)))

    def _all(self, factors: Factors) -> Node:
        factors = _without_leading_sign(factors)
        if not factors:
            raise Unreadable("an operator or a function has nothing to act on")
        return product(*self._factors(factors))

    def _factors(self, rest: Factors) -> list[Node]:
        done: list[Node] = []
        bar = max((place for place, factor in enumerate(rest) if base_of(factor) == Node("operator", "|")), default=0)
        if bar:
            done.append(Node("at", "", (self._all(rest[:bar]), self.phrase(rest[bar].args[1].args[0]))))
            rest = rest[bar + 1 :]
        while rest:
            if rest[0] == Node("times", "/") and len(rest) > 1:
                done.append(rest[0])
                below, rest = self._run(rest[1:], "/")
                done.append(parenthesised(below) if below.kind == "product" else below)
                if rest and rest[0].kind != "times":
                    done.append(Node("times", r"\cdot"))
            else:
                unit, rest = self._unit(rest)
                done.append(unit)
        return done

    def _run(self, factors: Factors, after: str) -> Parsed:
        r"""The operand of `\log` or `/` without brackets: `\log 2\pi x` takes all that is simple."""
        is_simple = lambda rest: bool(rest) and base_of(rest[0]).kind in ("name", "number")
        first, rest = self._unit(factors)
        if not (is_simple(factors) and is_simple(rest)):
            return first, rest
        if self._stops_at_first(first, rest[0], after):
            return first, rest
        run = [first]
        while is_simple(rest):
            unit, rest = self._unit(rest)
            run.append(unit)
        return product(*run), rest

    def _stops_at_first(self, first: Node, second: Node, after: str) -> bool:
        r"""One page has both `\log p(x \mid z) p(z)` and `\log p(x) r(x)`, so there each claim decides for itself."""
        question = f"how far {after} reaches without brackets"
        if first.kind == "call" and _is_probability(first):
            is_weight = not _is_probability(second)
            return self._either(("run of probabilities", is_weight), is_weight, question, Weight.ANY)
        return self._either(("run", after, first.kind == "number"), False, question)

    def _unit(self, factors: Factors) -> Parsed:
        """The first thing in `factors` that has a value."""
        if not factors:
            raise Unreadable("an operator or a function has nothing to act on")
        head, rest = factors[0], factors[1:]
        found = self._operation(head, rest) or self._call(head, rest)
        if found:
            return found
        is_d = head.text in DIFFERENTIALS and (self.has_differentials or head.text != "d")
        if is_d and rest and rest[0].kind != "times":
            body, rest = self._unit(rest)
            return Node("differential", "", (body,)), rest
        if base_of(head).kind in ("operator", "dots"):
            raise Unreadable(f"{base_of(head).text} is not understood here")
        return self._inside(head), rest

    def _operation(self, head: Node, rest: Factors) -> Parsed | None:
        base = base_of(head)
        if base.text == r"\int":
            integrand, variables, after = split_integral(head, rest)
            return Node("reduce", "", (head, self._all(integrand), *variables)), after
        if base.text in MOMENTS and rest and self.is_moment(head, _brackets(rest)):
            return self._moment(head, rest)
        is_functional = base.text in FUNCTIONALS and (base.kind == "operator" or script(head, "sub"))
        if is_functional or base.text in (r"\sum", r"\prod"):
            return Node("reduce", "", (head, self._all(rest))), ()
        operator, quotient = derivative_operator(head), derivative_quotient(base)
        if operator:
            return self._derivative(operator, rest)
        if quotient:
            return self._quotient(quotient, split_scripts(head)[1], rest)
        return self._application(head, rest) if base.kind == "function" else None

    def _call(self, head: Node, rest: Factors) -> Parsed | None:
        brackets = _brackets(rest)
        if brackets is None:
            return None
        scripts = split_scripts(rest[0])[1]
        if head.text in _INDICATORS and brackets.args[0].kind == "relation":
            return self._inside(scripted(brackets._replace(text="[ ]"), scripts)), rest[1:]
        if base_of(head).kind == "name" and brackets.text in ("( )", "[ ]") and self.is_call(head, brackets):
            call = Node("call", "", (self._inside(head), self.phrase(brackets.args[0])))
            return self._with_scripts(call, scripts), rest[1:]
        return None

    def _moment(self, head: Node, rest: Factors) -> Parsed:
        """Without brackets it reaches to the end of its term. A power on its letter acts on its value."""
        base, scripts = split_scripts(head)
        letter = scripted(base, tuple(found for found in scripts if found.kind == "sub"))
        powers = tuple(found for found in scripts if found.kind != "sub")
        brackets = _brackets(rest)
        if brackets is None:
            return self._with_scripts(Node("moment", "", (letter, self._all(rest))), powers), ()
        moment = Node("moment", "", (letter, self.phrase(brackets.args[0])))
        return self._with_scripts(moment, powers + split_scripts(rest[0])[1]), rest[1:]

    def _quotient(self, quotient: Quotient, scripts: tuple[Node, ...], rest: Factors) -> Parsed:
        body, brackets = quotient.body, _brackets(rest)
        if brackets and len(body) == 1 and self._is_point(body[0], brackets, quotient.variables):
            if self.is_call(body[0], brackets):
                body = [*body, brackets]
            scripts, rest = scripts or split_scripts(rest[0])[1], rest[1:]
        derivative = Node("derivative", r"\partial", (self._all(body), *map(self.phrase, quotient.variables)))
        return self._with_scripts(derivative, scripts), rest

    def _is_point(self, function: Node, brackets: Node, variables: list[Node]) -> bool:
        r"""Whether the brackets in `\frac{du}{dt}(t)` say where the derivative is taken."""
        if brackets.text != "( )" or not symbol_of(function):
            return False
        inner = brackets.args[0]
        is_simple = inner.kind in ("list", "number") or symbol_of(inner) is not None
        return inner in map(base_of, variables) or (is_simple and self.is_call(function, brackets))

    def _application(self, head: Node, rest: Factors) -> Parsed:
        function, brackets = base_of(head).text, _brackets(rest)
        if brackets and not self._reaches_on(function, rest):
            applied = Node("apply", "", (self._inside(head), self.phrase(brackets.args[0])))
            return self._with_scripts(applied, split_scripts(rest[0])[1]), rest[1:]
        argument, rest = (self._all(rest), ()) if function == "tr" else self._run(rest, "a function")
        return Node("apply", "", (self._inside(head), argument)), rest

    def _reaches_on(self, function: str, rest: Factors) -> bool:
        r"""Whether a function takes more than its brackets, as in `\log (2\pi)^n` and `tr (AB)^T C` it may."""
        scripts = split_scripts(rest[0])[1]
        is_logarithm = function in ("log", "ln")
        if is_logarithm and _FACTORIAL in scripts:
            return True
        is_open = (is_logarithm and scripts) or (function == "tr" and (scripts or rest[1:]))
        return bool(is_open) and self._either(("applies", function), False, f"how far {function} reaches")

    def _derivative(self, operator: Operator, rest: Factors) -> Parsed:
        r"""An operator reaches to the end of its term, but `\nabla f(x)^T v` is the gradient of `f` alone."""
        targets = tuple(variable if variable is ANY else self.phrase(variable) for variable in operator.variables)
        derivative = lambda body: Node("derivative", operator.mark, (body, *targets))
        first, after = self._unit(_without_leading_sign(rest))
        core, scripts = split_scripts(first)
        if _is_named(core) and is_transposed(first) and operator.mark == r"\nabla":
            if self._either("transposed gradient", True, "what is transposed"):
                inner = scripted(core, tuple(found for found in scripts if found.kind == "sub"))
                return scripted(derivative(inner), scripts[-1:]), after
        elif after and self._acts_on_first_alone(first, after, ANY in targets):
            return derivative(first), after
        return derivative(product(first, *self._factors(after))), ()

    def _acts_on_first_alone(self, first: Node, after: Factors, is_bare_nabla: bool) -> bool:
        core, has_sign = base_of(first), after[0].kind == "times"
        if not (_is_named(core) or core.kind in ("brackets", "apply") or has_sign):
            return False
        has_another = any(derivative_operator(factor) or derivative_quotient(factor) for factor in after)
        stops = has_another or (_is_named(core) and is_bare_nabla)
        question = f"whether the derivative acts on {first} alone or on the whole term; brackets would say"
        if (
            core.kind == "apply" and core.args[1].kind == "call" and _is_probability(core.args[1])
        ):  # a score, as in \nabla \log p(x) r(x)
            return self._either("reach of a score", True, question, Weight.ANY)
        weight = Weight.EITHER if stops or has_sign else Weight.UNSURE
        return self._either(("reach", core.kind, stops, has_sign), stops, question, weight)


def _brackets(rest: Factors) -> Node | None:
    """Those that come next, if they could hold an argument."""
    if rest and base_of(rest[0]).kind == "brackets" and base_of(rest[0]).text in _ENCLOSING:
        return base_of(rest[0])
    return None


def _is_probability(node: Node) -> bool:
    """Whether it is a call of p, q or their like, or one of those letters."""
    symbol = symbol_of(node.args[0] if node.kind == "call" else node)
    return symbol is not None and letter_of(symbol.stem) in LETTERS


def _is_named(core: Node) -> bool:
    return core.kind == "call" or (core.kind == "name" and core.text.rstrip("}")[-1:] in set("JLEfF"))


def _without_leading_sign(factors: Factors) -> Factors:
    return factors[1:] if factors and factors[0].kind == "times" else factors


def _signed_like(term: Node, new: Node) -> Node:
    return negated(new) if term.kind == "minus" else new


def _loose_letters(term: Node) -> frozenset[str]:
    """Those that no sum within the term binds."""
    sums = (script(part, "sub") for part in walk(term) if base_of(part).text in (r"\sum", r"\prod", "max"))
    return names_in(term).difference(*(names_in(below) for below in sums if below))


def _join_dangling(terms: Factors) -> list[Node]:
    r"""In `\sum_i -y_i` the minus sign is not a subtraction."""
    joined: list[Node] = []
    for term in reversed(terms):
        factors = parts(unsigned(term), "product")
        last = base_of(factors[-1])
        is_dangling = last.kind in ("operator", "function") or derivative_operator(factors[-1])
        if joined and last.text != "|" and is_dangling:
            operand = joined.pop()
            if last.text == r"\int":  # its differential stays outside the brackets
                operands = parenthesised(_signed_like(operand, number(1))), *parts(unsigned(operand), "product")
            else:
                operands = (parenthesised(operand),)
            term = _signed_like(term, product(*factors, *operands))
        joined.append(term)
    return joined[::-1]


def _join_integrands(terms: list[Node]) -> list[Node]:
    r"""`\int a + b \, dx` is one integral."""
    factors = [parts(unsigned(term), "product") for term in terms]
    balances = [open_integrals(found) for found in factors]
    if 1 not in balances or -1 not in balances[balances.index(1) :]:
        return terms
    first = balances.index(1)
    last = balances.index(-1, first)
    start = max(place for place, factor in enumerate(factors[first]) if base_of(factor).text == r"\int") + 1
    if not factors[first][start:] or not factors[last][:-2]:
        return terms
    inner = (
        product(*factors[first][start:]),
        *terms[first + 1 : last],
        _signed_like(terms[last], product(*factors[last][:-2])),
    )
    whole = product(*factors[first][:start], parenthesised(Node("sum", "", inner)), *factors[last][-2:])
    return [*terms[:first], _signed_like(terms[first], whole), *_join_integrands(terms[last + 1 :])]

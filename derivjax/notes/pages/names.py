r"""Telling the scripts of a symbol apart: those that belong to its name, those that index it, and those that act on it.

In `\Theta^{(2)T}_{ij}` the name is `\Theta^{(2)}`, the indices are i and j, and the transpose acts on the result.
"""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from derivjax.notes.text.syntax import (
    Node,
    name,
    parenthesised,
    parts,
    plain,
    product,
    remembered,
    scripted,
    split_scripts,
    unwrapped,
)

# A page that speaks of "layer l of L" is checked on a network of three layers, at the middle one.
LAYERS = {"l": 2, r"\ell": 2, "L": 3}
LAYER_LETTERS = ("l", r"\ell")
TRANSPOSES = (name("T"), name(r"\top"))
_MARKS = ("*", "+", "-", r"\dagger")


class Symbol(NamedTuple):
    stem: str  # the letter with its font and accent, and any mark such as ^{*}
    tags: tuple[Node, ...]  # what stands in ^{(...)} or ^{[...]}
    subscripts: tuple[Node, ...]
    primes: int
    rest: tuple[Node, ...]  # powers and transposes

    @property
    def items(self) -> tuple[Node, ...]:
        """The subscripts one by one: `ij` and `i,j` are both two."""
        return tuple(f for sub in self.subscripts for item in parts(sub, "list") for f in parts(item, "product"))

    @property
    def scripts(self) -> tuple[Node, ...]:
        """All that could be an index."""
        return (*self.tags, *self.items)

    def label(self, layers: Mapping[str, int] = LAYERS) -> str:
        """The name that this is if none of its scripts is an index."""
        return spell(self.stem, self.tags, self.items, layers)


@remembered
def symbol_of(node: Node) -> Symbol | None:
    """`node` taken apart, if it is a name with scripts."""
    base, scripts = split_scripts(node)
    if base.kind != "name":
        return None
    subscripts = tuple(script.args[0] for script in scripts if script.kind == "sub")
    stem, tags, primes, rest = base.text, [], 0, []
    for script in scripts:
        if script.kind == "sub":
            continue
        if script.text == "'" and not rest:
            primes += 1
        elif script.kind == "postfix" or rest or _is_exponential(stem, script.args[0], subscripts):
            rest.append(script)
        else:
            new_tags, mark, rest = _superscript_parts(script.args[0])
            tags += new_tags
            stem += mark
    return Symbol(stem, tuple(tags), subscripts, primes, tuple(rest))


def _is_exponential(stem: str, above: Node, subscripts: tuple[Node, ...]) -> bool:
    return stem == "e" and not subscripts and above.text not in _MARKS


def _superscript_parts(above: Node) -> tuple[list[Node], str, list[Node]]:
    """Its tags, the mark that is part of the name, and the scripts that act on the value."""
    factors = list(parts(above, "product"))
    word = "".join(factor.text for factor in factors)
    if word in ("new", "old"):
        return [], rf"^{{\mathrm{{{word}}}}}", []
    if factors[0].text == "( )":  # ^{(i, 2)} is two tags
        items = parts(factors[0].args[0], "list")
        if all(map(_is_tag, items)):
            factors[:1] = map(parenthesised, items)
    tags, mark, rest = [], "", []
    while factors:
        base, scripts = split_scripts(factors[0])
        tag = _tag(base, alone=len(factors) == 1)
        if tag is None:
            break
        tags.append(tag)
        rest += scripts
        del factors[0]
    if factors and (factors[0].text in _MARKS or factors[0].text.startswith((r"\mathrm", r"\text"))):
        mark = f"^{{{factors.pop(0).text}}}"
    if factors:
        rest.append(Node("sup", "", (product(*factors),)))
    return tags, mark, rest


def _is_tag(node: Node) -> bool:
    return node.kind == "number" or shifted(node) is not None


def _tag(node: Node, alone: bool) -> Node | None:
    """The content of `(i)`, `[2]` or `(t+1)`, or of a bare `l+1` as some authors number layers."""
    if node.kind == "brackets" and node.text in ("( )", "[ ]"):
        return node.args[0] if _is_tag(node.args[0]) else None
    found = shifted(node)
    return node if found and found[0] in LAYERS and (alone or node.kind == "name") else None


def join_increments(factors: Sequence[Node]) -> list[Node]:
    r"""The factors of a product, with `\Delta w` as one name."""
    joined: list[Node] = []
    for factor in factors:
        base, scripts = split_scripts(factor)
        if joined[-1:] == [name(r"\Delta")] and base.kind == "name":
            factor = scripted(name(rf"\Delta{{{base.text}}}"), scripts)
            joined.pop()
        joined.append(factor)
    return joined


def shifted(node: Node) -> tuple[str, int] | None:
    """The letter and the shift of `i`, `i + 1` or `i - 2`."""
    match node:
        case Node("name", letter):
            return letter, 0
        case Node("sum", _, (Node("name", letter), step)):
            shift = integer(step)
            return None if shift is None else (letter, shift)
    return None


def shifted_letter(node: Node) -> str:
    """The i of `i + 1`, and nothing for a formula of another form."""
    found = shifted(node)
    return found[0] if found else ""


def integer(node: Node) -> int | None:
    value = literal(node)
    return int(value) if value is not None and value.is_integer() else None


def is_zero(node: Node) -> bool:
    return split_scripts(unwrapped(node))[0].text in ("0", r"\mathbf{0}")


def literal(node: Node) -> float | None:
    match node:
        case Node("number", text):
            return float(text)
        case Node("name", r"\infty"):
            return float("inf")
        case Node("minus", _, (inner,)):
            value = literal(inner)
            return None if value is None else -value
    return None


def layer_of(node: Node, layers: Mapping[str, int]) -> int | None:
    found = shifted(node)
    return layers[found[0]] + found[1] if found and found[0] in layers else integer(node)


def spell(stem: str, tags: tuple[Node, ...], items: tuple[Node, ...], layers: Mapping[str, int]) -> str:
    """One spelling for a name, with the layers that it mentions numbered."""

    def text(node: Node) -> str:
        layer = layer_of(node, layers)
        return str(node if layer is None else layer)

    below = " ".join(text(item) if len(items) == 1 else str(item) for item in items)
    below = re.sub(r"(?<=\b[A-Za-z]) (?=[A-Za-z]\b)|\\mathrm\{(\w+)\}", lambda found: found.group(1) or "", below)
    return stem + "".join(f"^{{({text(tag)})}}" for tag in tags) + (f"_{{{below}}}" if items else "")


@remembered
def letter_of(text: str) -> str:
    """A name without bold face, scripts, primes or a signature."""
    return plain(re.sub(r"[_^'(].*", "", text))


def is_bold(text: str) -> bool:
    return text.startswith(r"\mathbf")


@remembered
def other_weight(text: str) -> str:
    """The same name with bold face taken off, or put on."""
    return plain(text) if is_bold(text) else re.sub(r"^[^_^]+", lambda found: rf"\mathbf{{{found.group()}}}", text)


@remembered
def is_capital(text: str) -> bool:
    return bool(re.match(r"(?:\\(?!mathrm|mathcal)(?:[a-z]+|Delta)\{)*+\\?[A-Z]", text))


def identifier(text: str) -> str:
    r"""A name in plain letters, for Python: `\lambda` is `lambda_`, `\hat{y}` is `y_hat`, and `W^{(1)}` is `W1`."""
    text = re.sub(r"\\(?:math[a-z]+|text)\{", "{", text)
    text = re.sub(r"\\([a-z]+)\{([^{}]*)\}", r"\2_\1", text)
    text = re.sub(r"\^\{\((\d+)\)\}", r"\1", text).replace("*", "star").replace("'", "_prime")
    text = re.sub(r"[\W_]+", "_", re.sub(r"[\\{}]", "", text)).strip("_")
    return text + "_" if keyword.iskeyword(text) else text

"""Phrasing a formula in the light of its page: which names are functions, and which letters are operators."""

import functools
from typing import NamedTuple

from derivjax.notes.meaning.choices import Choices
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.phrases import Phraser
from derivjax.notes.pages.chance import Call
from derivjax.notes.pages.names import Symbol, is_capital, symbol_of
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import Node, base_of, plain, script, walk
from derivjax.notes.text.vocabulary import DIVERGENCE, MOMENTS, usual_function

_FUNCTION_LETTERS = {*"fghpqPFJLOo", r"\ell", r"\sigma", r"\phi", r"\varphi", r"\psi", r"\Psi", r"\Gamma"}


class _Phrased(NamedTuple):
    choices: Choices
    node: Node


def phrased(ctx: Context, node: Node, local: frozenset[str] = frozenset()) -> Node:
    """`node` with its calls and the reach of its operators made explicit. `local` names are arguments."""
    choices = ctx.reading.choices
    known: list[_Phrased] = ctx.scope.history.memory.setdefault((ctx.scope, node, local, *ctx.indices, *ctx.bound), [])
    for earlier in known:
        if all(choices.picks.get(key, 0) == option for key, option in earlier.choices.taken().items()):
            choices.forks |= earlier.choices.forks
            return earlier.node
    own = ctx.reading.choices = Choices(choices.picks)
    try:
        known.append(_Phrased(own, _phraser(ctx, local).phrase(node)))
    finally:
        choices.forks |= own.forks
        ctx.reading.choices = choices
    return known[-1].node


def _phraser(ctx: Context, local: frozenset[str]) -> Phraser:
    return Phraser(
        is_call=functools.partial(_is_call, ctx, local),
        is_moment=functools.partial(_is_moment, ctx),
        has_differentials="d" in ctx.survey.differentials and not ctx.scope.entries("d"),
        has_increments=not ctx.scope.entries(r"\Delta"),
        choices=ctx.reading.choices,
    )


def _is_call(ctx: Context, local: frozenset[str], head: Node, brackets: Node) -> bool:
    symbol, inner, chance = symbol_of(head), brackets.args[0], ctx.survey.chance
    assert symbol
    letter = plain(symbol.stem)
    is_event = inner.kind == "relation" and letter in ("p", "P", r"\mathbb{P}")
    if inner.kind == "list" or is_event or letter == DIVERGENCE or chance.is_entropy(Call(head, inner)):
        return True
    if chance.is_distribution(head) and symbol_of(inner) and inner not in symbol.items and not symbol.rest:
        return True
    if letter in local or _is_plainly_a_factor(ctx, head, symbol, inner):
        return False
    if ctx.scope.function(ctx.refer(symbol).name) or ctx.scope.function(symbol.stem):
        return True
    return brackets.text == "( )" and _is_used_as_function(ctx, symbol, inner)


def _is_plainly_a_factor(ctx: Context, head: Node, symbol: Symbol, inner: Node) -> bool:
    r"""As in `\sigma(1 - \sigma)` and `A^T(x)`."""
    if any(part.kind in ("sum", "minus") and head in part.args for part in walk(inner)):
        return True
    return bool(symbol.rest) and is_capital(symbol.stem) and not ctx.scope.function(symbol.stem)


def _is_used_as_function(ctx: Context, symbol: Symbol, inner: Node) -> bool:
    """For a name that the page does not define as one."""
    letter, survey = plain(symbol.stem), ctx.survey
    is_called, is_always_called = letter in survey.called, letter not in survey.uncalled
    entries = ctx.scope.entries(ctx.refer(symbol).name) or ctx.scope.entries(symbol.stem)
    if entries:
        return is_called and isinstance(entries[0], Definition) and (inner.kind == "name" or letter in "JLf")
    if letter in ("d", r"\mathrm{d}"):
        return False
    if letter.startswith((r"\mathrm{", r"\mathcal{")) or letter in _FUNCTION_LETTERS:
        return is_called or is_always_called or bool(usual_function(letter))
    is_size = letter in survey.sizes - {"K", "k"}
    return is_called and not is_size and (is_always_called or symbol_of(inner) is not None)


def _is_moment(ctx: Context, head: Node, brackets: Node | None) -> bool:
    """A plain or bold E may as well be a matrix or an error. It is one if the page defines it or writes it alone."""
    letter, below, survey = base_of(head).text, script(head, "sub"), ctx.scope.history.survey
    if plain(letter) != "E":
        return brackets is not None or (letter == r"\mathbb{E}" and not ctx.scope.entries(letter))
    if below and any(part.text == r"\sim" or survey.chance.is_distribution(part) for part in walk(below)):
        return True
    if brackets is None or ctx.scope.entries(letter):
        return False
    if brackets.text in ("[ ]", r"\{ \}"):
        return "E" not in survey.bare or _is_about_chance(ctx)
    return "E" not in survey.bare and _is_about_chance(ctx)


def _is_about_chance(ctx: Context) -> bool:
    survey = ctx.scope.history.survey
    return bool(survey.random or survey.chance.letters or MOMENTS & (survey.stems - {"E"}))

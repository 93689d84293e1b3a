r"""Free symbols and their shapes: from declarations where there are some, else from convention and use."""

import re
from collections.abc import Sequence
from dataclasses import replace

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import ROW, Shape
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import is_bold, is_capital, letter_of, shifted
from derivjax.notes.pages.scope import Declaration, Reference
from derivjax.notes.text.syntax import plain

_POSITIVE = (r"\sigma", r"\epsilon", r"\varepsilon", r"\tau")  # unless declared otherwise


def variable(ctx: Context, ref: Reference, like: str = "") -> Term:
    """The whole array that `ref` is an entry of. Without declarations of its own, it takes those of `like`."""
    own = ctx.scope.declarations(ref.name)
    declared = own or ctx.scope.declarations(like)
    count, source = _layout(ctx, ref, [found for found in declared if found.sizes is not None])
    if source is None or not own:
        rank = _guess_rank(ctx, ref, declared, len(_shape(ctx, source)) + count - len(ref.indices) if source else None)
        if source is None or rank + len(ref.indices) != count + len(_shape(ctx, source)):
            count, source = len(ref.indices) + rank, None
    shape = tuple(ctx.graph.sizes.fresh() for _ in range(count)) + (_shape(ctx, source) if source else ())
    name = own[0].name if own else plain(ref.name)
    if (name, len(shape)) not in ctx.reading.variables:
        axes = count if source else len(ref.indices) if ref.tagged or count > len(ref.indices) else 0
        letters = source.letters if source and source.letters else tuple((shifted(i) or "i")[0] for i in ref.indices)
        made = Variable(name if own else ref.name, shape, letters=(*letters, "i")[:axes], declared=bool(own))
        made.tagged = bool(made.letters) and (ref.tagged or bool(source and source.tagged))
        made.declared &= source is not None or (not shape and own[0].domain.structure != "unread" if own else False)
        _restrict(ctx, made, declared)
        ctx.reading.variables[name, len(shape)] = ctx.graph.variable(made)
    term = ctx.reading.variables[name, len(shape)]
    ctx.graph.sizes.unify_shapes(term.shape, shape)
    return term


def is_member(ctx: Context, ref: Reference, rank: int) -> bool:
    """Whether `x_i` or `x^{(i)}` is more likely one of a family of arrays than an entry of an `x` with `rank` axes."""
    letter, count = letter_of(ref.name), len(ref.indices)
    if count > rank or (ref.tagged and rank == 1 and letter in ("x", r"\theta", "w")):
        return True
    return count == rank and (letter, count) in ctx.survey.arrays and not _only_bold(ctx, ref)


def _only_bold(ctx: Context, ref: Reference) -> bool:
    """Whether this plain `x_i` stands on a page where the arrays are written `\\mathbf{x}_i`."""
    return bool(ref.indices) and not is_bold(ref.name) and (letter_of(ref.name), len(ref.indices)) in ctx.survey.bold


def _layout(ctx: Context, ref: Reference, shaped: list[Declaration]) -> tuple[int, Declaration | None]:
    """The declaration that gives the shape of `ref`'s array, and how many axes of a family stand before that shape."""
    count, key = len(ref.indices), ("symbol", ref.name, len(ref.indices), ref.tagged)
    whole = next((found for found in shaped if not found.letters), None)
    families = [found for found in shaped if found.letters]
    family = next((f for f in families if len(f.letters) <= count and f.tagged <= ref.tagged), None)
    options: list[tuple[int, Declaration | None]] = [(len(family.letters), family)] if family else []
    if whole and (not family or count <= len(_shape(ctx, whole))):
        rank = len(_shape(ctx, whole))
        as_entry = [(0, whole)] * (count <= rank)
        as_member = [(max(1, count - rank), whole)] * (count > 0 and not family and (rank < 2 or count > rank))
        options += as_member + as_entry if is_member(ctx, ref, rank) else as_entry + as_member
        if family and (not family.sizes or (shifted(ref.indices[0]) or "i")[0] not in "i" + "".join(family.letters)):
            options.sort(
                key=lambda option: option[1] is not whole or not ref.indices or bool(family.sizes and ref.tagged)
            )
    elif families and not family:
        stacked, single = (len(families[0].letters), families[0]), (0, families[0])
        if not families[0].sizes:
            options = [stacked, single] if count or _usual_rank(ctx, ref) else [single, stacked]
        else:
            options = [single]
    return ctx.choose(key, options, Weight.FIRST) if options else (0, None)


def _shape(ctx: Context, declaration: Declaration) -> Shape:
    inner = replace(ctx, layers=declaration.layers)
    shape = tuple(inner.dim(size) for size in declaration.sizes or ())
    return shape[:-1] if shape[-1:] == (ROW,) else shape


def _usual_rank(ctx: Context, ref: Reference) -> int:
    """Capitals are matrices, and a letter is a vector if it is bold, transposed or indexed somewhere on the page."""
    letter, count = letter_of(ref.name), len(ref.indices)
    below = count - ref.tagged
    deepest = ctx.survey.indexed.get(
        letter, int(letter in ctx.survey.numbered & ctx.survey.wholes and "_" not in ref.name)
    )
    rows = [found.sizes for found in ctx.scope.declarations(letter.upper()) if letter.upper() in ctx.reading.mentioned]
    if count == 1 and letter.islower() and len((rows[:1] and rows[0]) or ()) == 2:  # the q_i of a declared Q
        return 1
    is_array = is_bold(ref.name) or ((letter, count) in ctx.survey.arrays and not _only_bold(ctx, ref))
    if is_capital(ref.name) and (is_array or letter not in ctx.survey.averaged | ctx.survey.random):
        return 2 if below == 0 or (is_array and letter in (r"\Sigma", "A")) else int(is_array or deepest > below)
    if deepest == 2 and not count and letter == "w" and (letter, 1) not in ctx.survey.arrays:  # the w of w_{jk}
        return 2
    return int(is_array or (deepest > below and (below > 0 or letter not in "yt" or not ref.tagged)))


def _guess_rank(ctx: Context, ref: Reference, declared: Sequence[Declaration], like: int | None) -> int:
    """How many axes `ref` has after its indices."""
    usual = _usual_rank(ctx, ref) if like is None else max(like, 0)
    if any(found.domain.structure in ("symmetric", "spd") for found in declared):
        return 2 if not ref.indices or len(declared[0].letters) == len(ref.indices) else max(2 - len(ref.indices), 0)
    if ref.name in ctx.survey.sizes and not ref.indices and not declared:
        return 0
    letter = letter_of(ref.name)
    if (
        any(found.domain.structure != "unread" for found in declared)
        and like is None
        and not is_bold(ref.name)
        and letter not in ctx.survey.indexed
    ):
        usual = 0  # as in \lambda > 0
    ranks = sorted(
        range(2 + (usual == 2 or is_capital(ref.name) or is_bold(ref.name))), key=lambda rank: (rank != usual, -rank)
    )
    if usual == 2 and (letter, len(ref.indices)) not in ctx.survey.arrays:
        ranks = [2, 0, 1]
    has_evidence = declared or is_bold(ref.name) or (letter, len(ref.indices)) in ctx.survey.arrays
    weight = Weight.FIRST if has_evidence else Weight.UNSURE
    return ctx.choose(("symbol", ref.name, len(ref.indices)), ranks, weight, f"the shape of {ref.name}")


def _restrict(ctx: Context, made: Variable, declared: Sequence[Declaration]) -> None:
    """Give a new variable the values that its declarations allow. One with a shape ends those before it."""
    current, ended = [], set()
    for found in declared:
        if len(found.letters) not in ended:
            current.append(found)
            ended |= {len(found.letters)} if found.sizes is not None else set()
    for found in reversed(current):
        made.domain = made.domain.narrowed(found.domain)
        if found.sizes and len(found.letters) + len(_shape(ctx, found)) == len(made.shape):
            ctx.graph.sizes.unify_shapes(made.shape[len(found.letters) :], _shape(ctx, found))
    letter = re.sub(r"\\(?:hat|bar|tilde)\{(.*)\}", r"\1", letter_of(made.name))
    if letter in _POSITIVE and not declared:
        made.domain = Domain(low=0)
    structure = made.domain.structure or ("spd" if letter == r"\Sigma" else "")
    if structure == "unread":
        ctx.doubt(f"the set that {made.name} lies in is not understood")
    if structure in ("symmetric", "spd"):
        is_square = len(made.shape) > 1 and ctx.graph.sizes.unify(*made.shape[-2:])
        structure = structure if is_square else ""
    made.domain = made.domain._replace(structure=structure)
    if made.domain.span:
        low, high = map(ctx.dim, made.domain.span)
        made.span = ctx.graph.sizes.new_range(made.name, low, high)

r"""Free symbols and their shapes: from declarations where there are some, else from convention and use."""

from collections.abc import Sequence
from dataclasses import replace

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import ROW, Shape
from derivjax.notes.pages.chance import variable_letter
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import is_bold, is_capital, letter_of, shifted_letter
from derivjax.notes.pages.scope import Declaration, Reference
from derivjax.notes.text.syntax import Node, plain

# How many axes of a family stand before a declared shape, and the declaration that gives that shape.
Layout = tuple[int, Declaration | None]
_POSITIVE = (r"\sigma", r"\epsilon", r"\varepsilon", r"\tau")  # unless declared otherwise


def variable(ctx: Context, ref: Reference, like: str = "") -> Term:
    """The whole array that `ref` is an entry of. Without declarations of its own, it takes those of `like`."""
    own = ctx.scope.declarations(ref.name)
    declared = own or ctx.scope.declarations(like)
    count, source = _layout(ctx, ref, [found for found in declared if found.sizes is not None])
    if source is None or not own:
        inherited = count + len(_shape(ctx, source)) - len(ref.indices) if source else None
        rank = _guess_rank(ctx, ref, declared, inherited)
        if rank != inherited:
            count, source = len(ref.indices) + rank, None
    shape = tuple(ctx.graph.sizes.fresh() for _ in range(count)) + (_shape(ctx, source) if source else ())
    key = own[0].name if own else plain(ref.name), len(shape)
    if key not in ctx.reading.variables:
        made = _new_variable(ref, shape, count, source, own)
        _restrict(ctx, made, declared)
        ctx.reading.variables[key] = ctx.graph.variable(made)
    term = ctx.reading.variables[key]
    ctx.graph.sizes.unify_shapes(term.shape, shape)
    return term


def _new_variable(
    ref: Reference, shape: Shape, count: int, source: Declaration | None, own: list[Declaration]
) -> Variable:
    """`count` axes stand before the shape that `source` declares."""
    letters = tuple(shifted_letter(index) or "i" for index in ref.indices)
    if source:
        letters = (*(source.letters or letters), "i")[:count]
    elif not ref.tagged and count == len(ref.indices):  # they are the indices of its entries, and it is no family
        letters = ()
    is_tagged = bool(letters) and (ref.tagged or bool(source and source.tagged))
    is_declared = bool(own) and (source is not None or (not shape and own[0].domain.structure != "unread"))
    return Variable(own[0].name if own else ref.name, shape, letters=letters, tagged=is_tagged, declared=is_declared)


def is_member(ctx: Context, ref: Reference, rank: int) -> bool:
    """Whether `x_i` or `x^{(i)}` is more likely one of a family of arrays than an entry of an `x` with `rank` axes."""
    letter, count = letter_of(ref.name), len(ref.indices)
    if count > rank or (ref.tagged and rank == 1 and letter in ("x", r"\theta", "w")):
        return True
    return count == rank and (letter, count) in ctx.survey.arrays and not _only_bold(ctx, ref)


def _only_bold(ctx: Context, ref: Reference) -> bool:
    """Whether this plain `x_i` stands on a page where the arrays are written `\\mathbf{x}_i`."""
    return bool(ref.indices) and not is_bold(ref.name) and (letter_of(ref.name), len(ref.indices)) in ctx.survey.bold


def _layout(ctx: Context, ref: Reference, shaped: list[Declaration]) -> Layout:
    count = len(ref.indices)
    whole = next((found for found in shaped if not found.letters), None)
    families = [found for found in shaped if found.letters]
    family = next((found for found in families if len(found.letters) <= count and found.tagged <= ref.tagged), None)
    options: list[Layout]
    if whole and (not family or count <= len(_shape(ctx, whole))):
        options = _layouts_in_whole(ctx, ref, whole, family)
    elif family:
        options = [(len(family.letters), family)]
    else:
        options = _layouts_of_family(ctx, ref, families[0]) if families else []
    return ctx.choose(("symbol", ref.name, count, ref.tagged), options, Weight.FIRST) if options else (0, None)


def _layouts_in_whole(ctx: Context, ref: Reference, whole: Declaration, family: Declaration | None) -> list[Layout]:
    """x_i is an entry of a declared x, a member of a declared family x_i, or one of many arrays like x."""
    count, rank = len(ref.indices), len(_shape(ctx, whole))
    if family:
        is_other_index = (shifted_letter(ref.indices[0]) or "i") not in ("i", *family.letters)
        is_entry = not family.sizes or (is_other_index and not ref.tagged)
        as_member, as_entry = (len(family.letters), family), (0, whole)
        return [as_entry, as_member] if is_entry else [as_member, as_entry]
    options: list[Layout] = [(0, whole)] if count <= rank else []
    if count > 0 and (rank < 2 or count > rank):
        options.insert(0 if is_member(ctx, ref, rank) else len(options), (max(1, count - rank), whole))
    return options


def _layouts_of_family(ctx: Context, ref: Reference, family: Declaration) -> list[Layout]:
    """Without its family's indices, x is one member, or the stack of all if those are numbers."""
    stacked, single = (len(family.letters), family), (0, family)
    if family.sizes:
        return [single]
    return [stacked, single] if ref.indices or _usual_rank(ctx, ref) else [single, stacked]


def _shape(ctx: Context, declaration: Declaration) -> Shape:
    inner = replace(ctx, layers=declaration.layers)
    shape = tuple(inner.dim(size) for size in declaration.sizes or ())
    return shape[:-1] if shape[-1:] == (ROW,) else shape


def _usual_rank(ctx: Context, ref: Reference) -> int:
    """Capitals are matrices, and a letter is a vector if it is bold, transposed or indexed somewhere on the page."""
    letter, count, survey = letter_of(ref.name), len(ref.indices), ctx.survey
    below = count - 1 if ref.tagged else count
    deepest = _most_subscripts(ctx, ref)
    if count == 1 and _is_row_of_declared_matrix(ctx, letter):
        return 1
    is_array = is_bold(ref.name) or ((letter, count) in survey.arrays and not _only_bold(ctx, ref))
    if is_capital(ref.name) and (is_array or letter not in survey.averaged | survey.random | survey.chance.outcomes):
        return _rank_of_capital(letter, below, deepest, is_array)
    if letter == "w" and deepest == 2 and not count and (letter, 1) not in survey.arrays:  # the w of w_{jk}
        return 2
    is_label = letter in "yt" and ref.tagged and below == 0
    return 1 if is_array or (deepest > below and not is_label) else 0


def _rank_of_capital(letter: str, below: int, deepest: int, is_array: bool) -> int:
    if below == 0 or (is_array and letter in (r"\Sigma", "A")):
        return 2
    return 1 if is_array or deepest > below else 0


def _most_subscripts(ctx: Context, ref: Reference) -> int:
    letter, survey = letter_of(ref.name), ctx.survey
    has_numbered_entries = letter in survey.numbered & survey.wholes and "_" not in ref.name
    return survey.indexed.get(letter, 1 if has_numbered_entries else 0)


def _is_row_of_declared_matrix(ctx: Context, letter: str) -> bool:
    """As the q_i of a declared Q is."""
    if not letter.islower() or letter.upper() not in ctx.reading.mentioned:
        return False
    return any(len(found.sizes or ()) == 2 for found in ctx.scope.declarations(letter.upper())[:1])


def _guess_rank(ctx: Context, ref: Reference, declared: Sequence[Declaration], like: int | None) -> int:
    """How many axes `ref` has after its indices."""
    letter, count = letter_of(ref.name), len(ref.indices)
    structures = {found.domain.structure for found in declared}
    if structures & {"symmetric", "spd"}:
        return 2 if len(declared[0].letters) == count else max(2 - count, 0)
    if ref.name in ctx.survey.sizes and not count and not declared:
        return 0
    if like is not None:
        usual = max(like, 0)
    elif structures - {"unread"} and not is_bold(ref.name) and letter not in ctx.survey.indexed:
        usual = 0  # as in \lambda > 0
    else:
        usual = _usual_rank(ctx, ref)
    is_seen_as_array = (letter, count) in ctx.survey.arrays
    weight = Weight.FIRST if declared or is_bold(ref.name) or is_seen_as_array else Weight.UNSURE
    return ctx.choose(
        ("symbol", ref.name, count), _ranks(ref, usual, is_seen_as_array), weight, f"the shape of {ref.name}"
    )


def _ranks(ref: Reference, usual: int, is_seen_as_array: bool) -> list[int]:
    """Those that a symbol may have, the likeliest first."""
    if usual == 2 and not is_seen_as_array:
        return [2, 0, 1]
    possible = [2, 1, 0] if usual == 2 or is_capital(ref.name) or is_bold(ref.name) else [1, 0]
    return sorted(possible, key=lambda rank: rank != usual)


def _restrict(ctx: Context, made: Variable, declared: Sequence[Declaration]) -> None:
    """Give a new variable the values that its declarations allow."""
    for found in reversed(_in_force(declared)):
        made.domain = made.domain.narrowed(found.domain)
        own_axes = made.shape[len(found.letters) :]
        if found.sizes and len(_shape(ctx, found)) == len(own_axes):
            ctx.graph.sizes.unify_shapes(own_axes, _shape(ctx, found))
    letter = variable_letter(Node("name", made.name))
    if letter in _POSITIVE and not declared:
        made.domain = Domain(low=0)
    structure = made.domain.structure or ("spd" if letter == r"\Sigma" else "")
    if structure == "unread":
        ctx.doubt(f"the set that {made.name} lies in is not understood")
    if structure in ("symmetric", "spd") and not (len(made.shape) > 1 and ctx.graph.sizes.unify(*made.shape[-2:])):
        structure = ""
    made.domain = made.domain._replace(structure=structure)
    if made.domain.span:
        low, high = map(ctx.dim, made.domain.span)
        made.span = ctx.graph.sizes.new_range(made.name, low, high)


def _in_force(declared: Sequence[Declaration]) -> list[Declaration]:
    """Newest first. A declaration with a shape ends those before it."""
    current, shaped = [], {}
    for found in declared:
        newer = shaped.get(len(found.letters))
        if newer is None or _goes_with(found, newer):
            current.append(found)
        if found.sizes is not None:
            shaped.setdefault(len(found.letters), found)
    return current


def _goes_with(earlier: Declaration, shaped: Declaration) -> bool:
    r"""As a bound on the same line does, and `A \succ 0` in the same section."""
    if earlier.sizes is not None:
        return False
    return earlier.line == shaped.line or bool(earlier.domain.structure and earlier.section == shaped.section)

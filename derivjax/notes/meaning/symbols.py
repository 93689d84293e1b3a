"""What a symbol stands for: an argument, a defined name, a constant, a size, an index or a free variable."""

import math
import re

from derivjax.notes.meaning.algebra import is_matrix
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import instance, pick, unless_unreadable, usable
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import Dim, Mismatch
from derivjax.notes.meaning.variables import is_member, variable
from derivjax.notes.pages.chance import variable_letter
from derivjax.notes.pages.names import TRANSPOSES, Symbol, integer, is_bold, is_capital, letter_of, shifted
from derivjax.notes.pages.scope import Definition, Reference, call_of
from derivjax.notes.text.syntax import Node, name, number, plain

Found = tuple[Term, tuple[Node, ...]]  # an array, and the indices that are still to be applied to it
_ONES = (r"\mathbf{1}", r"\mathbb{1}")
_COUNTS = ("n", "m", "N")  # letters that are taken for a size even where no shape or sum says so


def symbol_value(ctx: Context, symbol: Symbol) -> tuple[Term, tuple[Node, ...]]:
    """The value of `symbol`, and the powers and transposes that remain to be applied."""
    rest = symbol.rest
    if symbol.primes:
        primed = symbol._replace(stem=symbol.stem + "'" * symbol.primes, primes=0)
        if _is_prime_in_name(ctx, symbol, primed):
            symbol = primed
        else:
            rest = (Node("postfix", "'"),) * symbol.primes + rest
    ref = ctx.refer(symbol)
    array, indices = _find(ctx, symbol, ref)
    above = rest[0].args[0] if rest and rest[0].args else None
    if above and is_matrix(array) and len(indices) == 2 and is_capital(ref.name):  # \Sigma^{-1}_{ij} is an entry of it
        if above in TRANSPOSES:
            array, rest = ctx.graph.transpose(array), rest[1:]
        elif integer(above) == -1:
            array, rest = ctx.graph.of_square("inverse", array, "an inverse"), rest[1:]
    return indexed(ctx, array, indices, ref), rest


def _is_prime_in_name(ctx: Context, symbol: Symbol, primed: Symbol) -> bool:
    """Else it is a transpose or a derivative."""
    name = ctx.refer(primed).name
    if (
        ctx.argument(name)
        or ctx.scope.entries(name)
        or variable_letter(Node("name", name)) in ctx.survey.chance.outcomes
    ):
        return True
    if any(ctx.scope.definitions(ctx.refer(symbol).name)):
        return False
    is_likely = ctx.survey.has_transposes or symbol.stem in (r"\theta", r"\phi")
    return ctx.choose(("prime", name), [is_likely, not is_likely], Weight.EITHER)


def indexed(ctx: Context, array: Term, indices: tuple[Node, ...], ref: Reference | None = None) -> Term:
    if len(indices) == 1 and is_matrix(array):
        if re.fullmatch(r"\d\d", indices[0].text):
            indices = tuple(number(int(digit)) for digit in indices[0].text)
        elif ref and is_capital(ref.name) and not getattr(array.data, "letters", ()):
            return _row_or_column(ctx, array, indices[0], ref)
    graph, axis = ctx.graph, 0
    for position, item in enumerate(indices):
        if item == name(":"):
            axis += 1
            continue
        if ref and _counts_from_zero(ctx, ref, position - 1 if ref.tagged and indices == ref.indices else position):
            graph.sizes.from_zero += graph.column(array).shape[axis : axis + 1]
        array = graph.entry(array, index_value(ctx, item), axis)
    is_row = indices[1:] == (name(":"),) and len(array.shape) == 1
    return graph.transpose(array) if is_row and ctx.choose("row", [True, False], Weight.FIRST) else array


def _row_or_column(ctx: Context, matrix: Term, index: Node, ref: Reference) -> Term:
    part = ctx.choose(("slice", ref.name), ["row", "flat row", "column"], Weight.EITHER)
    sliced = ctx.graph.entry(matrix, index_value(ctx, index), axis=1 if part == "column" else 0)
    return ctx.graph.transpose(sliced) if part == "flat row" else sliced


def _counts_from_zero(ctx: Context, ref: Reference, position: int) -> bool:
    """Whether the index at this position of the subscript starts at 0."""
    if (letter_of(ref.name), position) not in ctx.survey.from_zero:
        return False
    return not ctx.scope.entries(ref.name + "_{0}") and _digit_reading(ctx, ref) == "entry"


def _digit_reading(ctx: Context, ref: Reference) -> str:
    """`x_0` is an entry of `x` to some authors, and another point to others."""
    return ctx.choose(("digit", letter_of(ref.name)), ["entry", "name"], Weight.EITHER)


def index_value(ctx: Context, item: Node) -> Term:
    found = shifted(item)
    if found is None:
        return ctx.term(item)
    letter, shift = found
    counter = ctx.indices.get(letter) or ctx.argument(letter)
    if counter is None:
        is_size = letter in ctx.survey.sizes and letter not in ctx.survey.index_letters
        counter = ctx.graph.size(Dim(letter)) if is_size else ctx.free_index(letter)
    if counter.data == "add" and len(counter.args) == 2 and counter.args[1].op == "constant":
        counter, shift = counter.args[0], shift + counter.args[1].data
    return ctx.graph.entrywise("add", counter, ctx.graph.constant(shift)) if shift else counter


def _find(ctx: Context, symbol: Symbol, ref: Reference) -> Found:
    if ref.name in ctx.indices and not ref.indices:
        return ctx.indices[ref.name], ()
    function = ctx.scope.function(symbol.stem)
    if function and symbol.items and function.parameters == symbol.items:  # h_\theta alone
        return ctx.term(call_of(function)), ()
    if _is_kronecker_delta(ctx, symbol, ref):
        return ctx.term(Node("brackets", "[ ]", (Node("relation", "=", symbol.items),))), ()
    return _argument(ctx, ref) or _defined(ctx, ref) or _conventional(ctx, symbol, ref) or _free(ctx, symbol, ref)


def _is_kronecker_delta(ctx: Context, symbol: Symbol, ref: Reference) -> bool:
    if plain(symbol.stem) != r"\delta" or len(symbol.items) != 2 or symbol.tags:
        return False
    is_own = any(len(entry.letters) != 1 for entry in ctx.scope.entries(ref.name))
    return not is_own or ctx.choose("Kronecker", [False, True], Weight.EITHER)


def _free(ctx: Context, symbol: Symbol, ref: Reference) -> Found:
    like = re.sub(r"'+|\^\{\*\}", "", ref.name)
    is_numbered = (
        len(symbol.items) == 1 and symbol.items == ref.indices[-1:] and symbol.items[0].text in ("0", "1", "2")
    )
    if is_numbered and _digit_reading(ctx, ref) == "name":
        like, ref = ref.name, Reference(f"{ref.name}_{{{symbol.items[0]}}}", ref.indices[:-1], ref.tagged)
    array = variable(ctx, ref, like)
    if re.search(r"\\(hat|bar|tilde|mathrm)|\*", ref.name) and not array.data.declared:
        ctx.doubt(f"{ref.name} is not defined")
    may_be_row = len(array.shape) == 1 and not (array.data.declared or ref.indices)
    if may_be_row and ctx.choose("vectors are rows", [False, True], Weight.FIRST):
        array = ctx.graph.transpose(array)
    return _as_part_of_matrix(ctx, ref, array), ref.indices


def _argument(ctx: Context, ref: Reference) -> Found | None:
    for count in range(len(ref.indices), 0, -1):
        term = ctx.argument(ref.name, ref.indices[:count])
        if term:
            return term, ref.indices[count:]
    term = ctx.argument(ref.name)
    if term is None or not ref.indices:
        return term and (term, ())
    rank = len(ctx.graph.column(term).shape)
    families = [found for found in ctx.scope.entries(ref.name) if found.letters and getattr(found, "sizes", ())]
    is_family = ref.tagged or is_member(ctx, ref, rank) or any(not found.tagged for found in families)
    options = [is_family] if ref.tagged or len(ref.indices) > rank else [is_family, not is_family]
    return None if ctx.choose(("argument", ref.name), options, Weight.FIRST) else (term, ref.indices)


def _defined(ctx: Context, ref: Reference) -> Found | None:
    definitions = usable(ctx, ctx.scope.definitions(ref.name))
    matching = [found for found in definitions if found.tagged == ref.tagged]
    if not definitions or (not matching and ref.indices and not ref.tagged):
        return None
    definition = pick(ctx, matching or definitions)
    if definition.arguments is not None:
        return _function_by_name(ctx, ref, definition)
    if definition.has_shifts and len(ref.indices) >= len(definition.letters):
        return _at_indices(ctx, ref, definition)
    if not matching and not ref.indices:
        ctx.doubt(f"{ref.name} is taken to be the array of all {definition.head}")
    value = unless_unreadable(ctx, definition, lambda: instance(ctx, definition, {}, {}))
    if value is None:
        return None
    _take_declared_sizes(ctx, ref, value)
    return value, ref.indices


def _at_indices(ctx: Context, ref: Reference, definition: Definition) -> Found | None:
    """`d_t = x_t - x_{t-1}` has no value at the first t, so it is written out only where it is used."""
    at = {letter: index_value(ctx, item) for letter, item in zip(definition.letters, ref.indices)}
    value = unless_unreadable(ctx, definition, lambda: instance(ctx, definition, {}, at, is_entry=True))
    return value and (value, ref.indices[len(at) :])


def _function_by_name(ctx: Context, ref: Reference, function: Definition) -> Found | None:
    if _is_redeclared(ctx, function) or (ref.indices and not function.letters):
        return None
    value = unless_unreadable(ctx, function, lambda: ctx.term(call_of(function)))
    return value and (value, ref.indices)


def _take_declared_sizes(ctx: Context, ref: Reference, value: Term) -> None:
    for declaration in ctx.scope.declarations(ref.name)[:1]:
        own_axes = value.shape[len(declaration.letters) :]
        if declaration.sizes and len(declaration.sizes) == len(own_axes):
            declared = map(Context(ctx.reading, layers=declaration.layers).dim, declaration.sizes)
            ctx.graph.sizes.unify_shapes(own_axes, tuple(declared))


def _is_redeclared(ctx: Context, function: Definition) -> bool:
    r"""Whether a letter such as \sigma names a function and also a number."""
    return any(found.line > function.line or found.sizes is None for found in ctx.scope.declarations(function.name))


def _conventional(ctx: Context, symbol: Symbol, ref: Reference) -> Found | None:
    """The meanings that a letter has unless the page gives it another."""
    graph = ctx.graph
    if symbol.stem == r"\mathbf{0}":
        return graph.constant(0), ()
    if symbol.stem in _ONES and symbol.subscripts and symbol.subscripts[0].kind in ("relation", "brackets"):
        return ctx.term(Node("brackets", "[ ]", (symbol.subscripts[0],))), ()
    if symbol.stem in _ONES or letter_of(ref.name) in ("I", r"\mathbb{I}"):
        return _ones_or_identity(ctx, symbol, ref), ref.indices
    if not ref.indices and _is_count(ctx, ref.name):
        return graph.size(Dim(ref.name)), ()
    if not ref.indices and not is_bold(ref.name) and _is_index(ctx, ref.name):
        return ctx.free_index(ref.name), ()
    if ctx.scope.declarations(ref.name):
        return None
    return _constant(ctx, ref) or _mean(ctx, ref)


def _ones_or_identity(ctx: Context, symbol: Symbol, ref: Reference) -> Term:
    graph = ctx.graph
    written = () if ref.indices else tuple(ctx.dim(item) for item in symbol.items if item.kind != "times")[:2]
    if symbol.stem not in _ONES:
        return graph.identity(written[0] if written else graph.sizes.fresh())
    if not written:
        rank = 1 if symbol.rest else ctx.choose("ones", [1, 2], Weight.FIRST)
        written = (graph.sizes.fresh(),) * rank
    return graph.broadcast(graph.constant(1), written)


def _is_count(ctx: Context, letter: str) -> bool:
    if letter not in ctx.survey.sizes and letter not in _COUNTS:
        return False
    declared = ctx.scope.declarations(letter)
    is_unbounded = all(found.sizes is None and found.domain.high == math.inf for found in declared)
    is_whole_number = all(found.domain.values and not found.sizes for found in declared)
    return (is_unbounded or is_whole_number) and ctx.choose(("size", letter), [True, False], Weight.FIRST)


def _constant(ctx: Context, ref: Reference) -> Found | None:
    r"""\pi, Euler's e, or the unit vector e_i."""
    graph = ctx.graph
    is_constant = not ref.indices and (ref.name == r"\pi" or (ref.name == "e" and "e" not in ctx.survey.indexed))
    if is_constant and ctx.choose(("constant", ref.name), [True, False], Weight.FIRST):
        return graph.constant(math.e if ref.name == "e" else math.pi), ()
    if plain(ref.name) == "e" and len(ref.indices) == 1 and ctx.choose("basis", [True, False], Weight.EITHER):
        ctx.doubt("e is taken to be a unit vector")
        return graph.identity(graph.sizes.fresh()), ref.indices
    return None


def _is_index(ctx: Context, letter: str) -> bool:
    if letter in ctx.reading.free_indices:
        return True
    declared = [found for found in ctx.scope.declarations(letter) if not found.letters]
    if declared and declared[0].sizes is not None:
        return declared[0].domain.span is not None and not declared[0].sizes
    return letter in "ijkl" and letter in ctx.survey.index_letters and ctx.choose(letter, [True, False], Weight.FIRST)


def _mean(ctx: Context, ref: Reference) -> Found | None:
    r"""An undefined `\bar{x}` is the mean of the `x_i`."""
    found = re.fullmatch(r"(\\mathbf\{)?\\bar\{(.*?)\}(?(1)\})", ref.name)
    if not found or found.group(2) not in {*ctx.survey.indexed, *ctx.survey.tagged} or ref.indices:
        return None
    graph, letter = ctx.graph, found.group(2)
    index = graph.index(graph.sizes.new_range("i"))
    stem = rf"\mathbf{{{letter}}}" if found.group(1) else letter
    scripts = ((name("i"),), ()) if letter in ctx.survey.tagged else ((), (name("i"),))
    member = symbol_value(Context(ctx.reading, ctx.bound, {"i": index}), Symbol(stem, *scripts, 0, ()))[0]
    key = "mean", member.whole
    if key not in ctx.reading.instances:
        mean = graph.divide(graph.reduce("sum", index, member), graph.size(index.data.dim))
        ctx.reading.instances[key] = graph.named(mean, ref.name)
    return ctx.reading.instances[key], ()


def _as_part_of_matrix(ctx: Context, ref: Reference, array: Term) -> Term:
    """Where a claim has both, the `x_i` are the rows or the columns of `X`, and the `w_{ij}` are the entries of `W`."""
    letter = letter_of(ref.name)
    capital = letter.upper() if len(letter) == 1 else "\\" + letter[1:].title()
    if not ref.indices or len(array.shape) != 2 or capital == letter or capital not in ctx.reading.mentioned:
        return array
    whole = Reference(capital + plain(ref.name)[len(letter) :], (), False)
    if whole.name in ctx.survey.sizes or ctx.scope.function(whole.name):
        return array
    options = ["rows", "unrelated"] if len(ref.indices) - ref.tagged == 2 else ["rows", "columns", "unrelated"]
    layout = ctx.choose(("part of", whole.name), options, Weight.EITHER)
    if layout == "unrelated":
        ctx.doubt(f"{ref.name} and {whole.name} are taken to be unrelated")
        return array
    matrix = (_argument(ctx, whole) or _defined(ctx, whole) or (variable(ctx, whole), ()))[0]
    matrix = ctx.graph.transpose(matrix) if layout == "columns" else matrix
    if not ctx.graph.sizes.unify_shapes(matrix.shape, array.shape):
        raise Mismatch(f"{ref.name} does not fit the {layout} of {whole.name}", certain=False)
    return matrix

"""From the tokens of one side of an equation to its syntax tree."""

import functools

import lark

from derivjax.notes.errors import Cause, Trouble, Unreadable, unsupported
from derivjax.notes.text import vocabulary
from derivjax.notes.text.brackets import pair_bars, require_no_stray_brace, require_shallow, stray_bracket
from derivjax.notes.text.macros import Token
from derivjax.notes.text.syntax import Node, product, scripted, split_scripts
from derivjax.notes.text.tables import tidy_tables, without_rules

_UNNAMED = ("SUB", "SUP", "SQRT", "ROW", "END", "LBRACE", "RBRACE", "OVER", "AMP")  # dropped from the tree
_BRACKETS = {"( )", "[ ]", "( ]", "[ )", r"\{ \}", r"\langle \rangle", r"\lvert \rvert", r"\lVert \rVert"}


def parse(tokens: list[Token]) -> Node:
    """The syntax tree of `tokens`. Raises `Unreadable`, naming the token at which reading stopped."""
    require_no_stray_brace(tokens)
    tokens = without_rules(tokens)
    for token in tokens:
        _require_known(token)
    tokens = pair_bars(_with_placeholders(tidy_tables(tokens)))
    require_shallow(tokens)
    parser, read = _parser().parse_interactive(), 0
    try:
        for token in tokens:
            kind = "_" + token.kind if token.kind in _UNNAMED else token.kind
            parser.feed_token(lark.Token(kind, token.text))
            read += 1
        return parser.feed_eof()
    except Unreadable as reason:
        raise stray_bracket(tokens) or reason from None
    except lark.UnexpectedToken:
        context = " ".join(token.text for token in tokens[max(read - 6, 0) : read])
        found = f"did not expect {tokens[read].text}" if read < len(tokens) else "the formula ends too soon"
        raise stray_bracket(tokens) or Unreadable(f"{found} after {context}" if context else found) from None


def _require_known(token: Token) -> None:
    if token.text in vocabulary.OUT_OF_REACH:
        raise unsupported(vocabulary.OUT_OF_REACH[token.text], token.text)
    if token.kind == "UNKNOWN":
        is_command = token.text.startswith("\\") and token.text[1:].isalpha()
        cause = Cause(Trouble.UNKNOWN_COMMAND, token.text) if is_command else Cause()
        raise Unreadable(f"{token.text} is not notation that derivjax knows", cause)


def _with_placeholders(tokens: list[Token]) -> list[Token]:
    r"""In `q(\cdot \mid x)` the dot stands for a variable."""
    named = list(tokens)
    for place, (before, token, after) in enumerate(zip(tokens, tokens[1:], tokens[2:]), 1):
        if before.text == "(" and token.text == r"\cdot" and after.kind in ("BAR", "SEPARATOR", "CLOSE"):
            named[place] = token._replace(kind="NAME")
    return named


def _signed(children: tuple[Node | str, ...]) -> list[Node]:
    """Nodes, each negated by the minus signs that stand before it."""
    nodes, is_negative = [], False
    for child in children:
        if isinstance(child, Node):
            nodes.append(Node("minus", "", (child,)) if is_negative else child)
            is_negative = False
        elif child == "-":
            is_negative = not is_negative
    return nodes


def _leaf(kind: str) -> staticmethod:
    return staticmethod(lambda token: Node(kind, str(token)))


def _joined(kind: str) -> staticmethod:
    return staticmethod(lambda *children: Node(kind, " ".join(children[1::2]), children[::2]))


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    """One method for each rule of grammar.lark."""

    number, name, function, operator, dots, postfix = map(_leaf, "number name function operator dots postfix".split())
    list, relation = _joined("list"), _joined("relation")

    def sum(self, *children: Node | str) -> Node:
        terms = _signed(children)
        last, scripts = split_scripts(terms[-1])
        if last.text == r"\sum" and not any(found.args[0].kind == "relation" for found in scripts if found.args):
            terms[-1] = scripted(Node("name", r"\Sigma"), scripts)  # it has nothing to sum
        return terms[0] if len(terms) == 1 else Node("sum", "", tuple(terms))

    def product(self, *children: Node | str) -> Node:
        is_times = lambda child: isinstance(child, str) and child not in "+-"
        return product(*_signed(tuple(Node("times", str(child)) if is_times(child) else child for child in children)))

    def factor(self, atom: Node, *scripts: Node) -> Node:
        base, inner = split_scripts(atom)
        if base.text == r"\sum" and any(str(found) == "^{-1}" for found in scripts):  # typed for \Sigma
            base = Node("name", r"\Sigma")
        return scripted(base, (*inner, *scripts))

    def subscript(self, content: Node) -> Node:
        return Node("sub", "", (content,))

    def superscript(self, content: Node) -> Node:
        return Node("sup", "", (content,))

    def brackets(self, opener: str, content: Node, closer: str) -> Node:
        pair = f"{opener} {closer}"
        is_half_open = pair in ("( ]", "[ )") and content.kind != "list"  # which only an interval may be
        if pair not in _BRACKETS or is_half_open:
            raise Unreadable(f"{opener} is closed by {closer}")
        if pair == r"\lvert \rvert" == content.text:  # ||x||, typed with \left| twice
            return content._replace(text=r"\lVert \rVert")
        if content.kind == "table" and content.text in ("array", "matrix") and pair in ("( )", "[ ]"):
            return content._replace(text="bmatrix")
        return Node("brackets", pair, (content,))

    def group(self, content: Node) -> Node:
        return Node("brackets", "", (content,)) if content.kind in ("sum", "minus", "product", "list") else content

    def fraction(self, command: str, above: Node, below: Node) -> Node:
        return Node("fraction" if command == r"\frac" else "binomial", "", (above, below))

    def over(self, above: Node, below: Node) -> Node:
        return Node("fraction", "", (above, below))

    def root(self, degree: Node, content: Node) -> Node:
        return Node("root", "", (degree, content))

    def table(self, environment: str, *rows: Node) -> Node:
        return Node("table", str(environment), rows)

    def row(self, *cells: Node) -> Node:
        return Node("row", "", cells)


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open_from_package(__package__ or "", "grammar.lark", parser="lalr", transformer=_Builder())

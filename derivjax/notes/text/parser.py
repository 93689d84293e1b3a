"""From the tokens of one side of an equation to its syntax tree."""

import functools
import itertools

import lark

from derivjax.notes.errors import MAX_NESTING, PAST_A_LIMIT, Cause, Trouble, Unreadable, unsupported
from derivjax.notes.text import vocabulary
from derivjax.notes.text.macros import Token
from derivjax.notes.text.syntax import Node, product, scripted, split_scripts

OPENERS = ("OPEN", "LBRACE", "BEGIN")
CLOSERS = ("CLOSE", "RBRACE", "END")
_ENDS_OPERAND = ("NAME", "WORD", "NUMBER", "POSTFIX", *CLOSERS)
_UNNAMED = ("SUB", "SUP", "SQRT", "ROW", "END", "LBRACE", "RBRACE", "OVER", "AMP")  # dropped from the tree
_RULES = ("-", "|", r"\mid", r"\leftarrow", r"\to", r"\longrightarrow", r"\uparrow", r"\downarrow")
_BARS = {"|": (r"\lvert", r"\rvert"), r"\|": (r"\lVert", r"\rVert"), "||": (r"\lVert", r"\rVert")}
_BRACKETS = {"( )", "[ ]", "( ]", "[ )", r"\{ \}", r"\langle \rangle", r"\lvert \rvert", r"\lVert \rVert"}


def parse(tokens: list[Token]) -> Node:
    """The syntax tree of `tokens`. Raises `Unreadable`, naming the token at which reading stopped."""
    tokens = _without_rules(tokens)
    for token in tokens:
        if token.text in vocabulary.OUT_OF_REACH:
            raise unsupported(vocabulary.OUT_OF_REACH[token.text], token.text)
        if token.kind == "UNKNOWN":
            is_command = token.text.startswith("\\") and token.text[1:].isalpha()
            cause = Cause(Trouble.UNKNOWN_COMMAND, token.text) if is_command else Cause()
            raise Unreadable(f"{token.text} is not notation that derivjax knows", cause)
    tokens = _pair_bars(_tidy_tables(tokens))
    if max(itertools.accumulate((t.kind in OPENERS) - (t.kind in CLOSERS) for t in tokens), default=0) > MAX_NESTING:
        raise Unreadable(f"its brackets nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT)
    parser, read = _parser().parse_interactive(), 0
    try:
        for token in tokens:
            parser.feed_token(lark.Token("_" * (token.kind in _UNNAMED) + token.kind, token.text))
            read += 1
        return parser.feed_eof()
    except lark.UnexpectedToken:
        context = " ".join(token.text for token in tokens[max(read - 6, 0) : read])
        found = f"did not expect {tokens[read].text}" if read < len(tokens) else "the formula ends too soon"
        raise Unreadable(f"{found} after {context}" if context else found) from None


def _without_rules(tokens: list[Token]) -> list[Token]:
    """Drop the dashes, bars and arrows with which a matrix shows that its entries are rows or columns."""
    kept: list[Token] = []
    starts: list[int] = []  # of the current cell, in each open matrix
    for token in tokens:
        if starts and token.kind in ("AMP", "ROW", "END"):
            cell = kept[starts[-1] :]
            if cell and (cell[-1].text == "-" or all(part.text in _RULES for part in cell)):
                inner = [n for n, part in enumerate(cell) if part.text not in _RULES]
                kept[starts[-1] :] = cell[inner[0] : inner[-1] + 1] if inner else []
            starts[-1:] = [len(kept) + 1] * (token.kind != "END")
        elif token.kind == "BEGIN":
            starts.append(len(kept) + 1)
        kept.append(token)
    return kept


def _tidy_tables(tokens: list[Token]) -> list[Token]:
    r"""Drop alignment marks outside tables and words inside them, and read `\left\{ \begin{array}` as `cases`."""
    tidy: list[Token] = []
    tables: list[str] = []
    for token, following in zip(tokens, [*tokens[1:], Token("END", "", 0)]):
        previous = tidy[-1] if tidy else Token("BEGIN", "", 0)
        if token.kind == "BEGIN":
            if previous.text == r"\{":
                tidy.pop()
                token = token._replace(text="cases")
            tables.append(token.text)
        elif token.kind in ("GAP", "STOP") or (token.kind in ("AMP", "ROW") and not tables):
            continue
        elif token.kind == "TEXT" and previous.kind == "LBRACE" and following.kind == "RBRACE":
            token = Token("WORD", rf"\text{{{token.text}}}", token.line)  # a label, as in J_\text{训练}
        elif tables and token.kind in ("TEXT", "WORD") and tables[-1] == "cases" and following.text != "(":
            if token.text.strip() in ("and", "or"):
                raise Unreadable("a case with several conditions is not read")
            if token.kind == "WORD" and previous.kind != "AMP":
                tidy.append(token)
            elif previous.kind not in ("AMP", "ROW", "BEGIN") and following.kind not in ("ROW", "END"):
                tidy[-1:] = [*[previous] * (previous.kind != "SEPARATOR"), Token("AMP", "&", token.line)]
            continue
        elif tables and token.kind in ("AMP", "ROW", "END"):
            while tidy and tidy[-1].kind in ("SEPARATOR", "AMP", *["ROW"] * (token.kind == "END")):
                tidy.pop()
            if token.kind == "END":
                tables.pop()
            elif previous.kind in ("ROW", "BEGIN"):
                continue
        tidy.append(token)
    return tidy


def _pair_bars(tokens: list[Token]) -> list[Token]:
    """Decide for each bar whether it opens, closes, means "given" as in p(y|x), or means "evaluated at"."""
    paired: list[Token] = []
    unclosed: list[int] = []
    pending = tokens[::-1]

    def abandon_bars() -> None:
        while unclosed and paired[unclosed[-1]].kind == "BAR":
            at = unclosed.pop()
            paired[at] = Token("SEPARATOR", r"\mid", paired[at].line)

    while pending:
        token = pending.pop()
        innermost = paired[unclosed[-1]].text if unclosed else ""
        after_operand = bool(paired) and paired[-1].kind in _ENDS_OPERAND
        if token.text == ")" and innermost in (r"\lvert", r"\lVert"):  # typed for \mid
            paired[unclosed[-1]] = Token("BAR", "|", token.line)
        elif token.text == r"\rvert" and innermost == "(":
            token = Token("BAR", "|", token.line)
        if token.text == "||" and innermost == "|" and after_operand:  # as in |a||b|
            pending += [token._replace(text="|")] * 2
            continue
        if token.kind == "BAR" and after_operand and _BARS.get(innermost) == _BARS[token.text]:
            opener, closer = _BARS[token.text]
            paired[unclosed.pop()] = Token("OPEN", opener, token.line)
            token = Token("CLOSE", closer, token.line)
        elif token.text in ("|", r"\rvert") and innermost != r"\lvert" and pending and pending[-1].kind == "SUB":
            token = Token("AT", "|", token.line)
        elif token.kind in ("BAR", *OPENERS):
            unclosed.append(len(paired))
        elif token.kind in CLOSERS:
            abandon_bars()
            del unclosed[-1:]
        paired.append(token)
    return paired


def _signed(children: tuple[Node | str, ...]) -> list[Node]:
    """Nodes, each negated by the minus signs that stand before it."""
    nodes, negative = [], False
    for child in children:
        if isinstance(child, Node):
            nodes.append(Node("minus", "", (child,)) if negative else child)
        negative = child == "-" and not negative if child != "+" else negative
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
        return terms[0] if len(terms) == 1 else Node("sum", "", tuple(terms))

    def product(self, *children: Node | str) -> Node:
        is_times = lambda child: isinstance(child, str) and child not in "+-"
        return product(*_signed(tuple(Node("times", str(child)) if is_times(child) else child for child in children)))

    def factor(self, atom: Node, *scripts: Node) -> Node:
        base, inner = split_scripts(atom)
        return scripted(base, (*inner, *scripts))

    def subscript(self, content: Node) -> Node:
        return Node("sub", "", (content,))

    def superscript(self, content: Node) -> Node:
        return Node("sup", "", (content,))

    def brackets(self, opener: str, content: Node, closer: str) -> Node:
        pair = f"{opener} {closer}"
        if pair not in _BRACKETS:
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

"""A formula as MathML, with some of its relation signs marked.

latex2mathml typesets it. Its tree is written out here, with only known elements and attributes, so that nothing in a
formula becomes a link, a style or a script.
"""

import html
import re
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from derivjax.notes.text import vocabulary
from derivjax.notes.text.macros import Stream, Token, spelling
from derivjax.notes.text.passages import MATH_ENVIRONMENTS, Position

_ELEMENTS = set(
    "math mrow mi mn mo mtext mspace msub msup msubsup munder mover munderover mfrac msqrt mroot mtable mtr mtd mstyle "
    "mpadded mphantom menclose".split()
)
_ATTRIBUTES = set(
    "display displaystyle scriptlevel mathvariant stretchy fence form accent movablelimits largeop minsize maxsize "
    "lspace rspace width linethickness columnalign notation".split()
)
_MARK = re.compile(r"derivjax-(\d+)")
_UNPRINTED = {
    r"\label",
    r"\class",
    r"\href",
    r"\style",
    r"\vspace",
    r"\color",
    r"\textcolor",
    r"\require",
    r"\cancelto",
}
_IDLE = {r"\nonumber", r"\notag", r"\ensuremath", r"\xspace", r"\protect", r"\qedhere", r"\allowbreak", "$"}
_SPELLINGS = {
    **dict.fromkeys([r"\bm", r"\pmb", r"\bold", r"\symbf"], r"\boldsymbol"),
    **dict.fromkeys([r"\mathbbm", r"\mathds"], r"\mathbb"),
    **dict.fromkeys([r"\eqref", r"\ref", r"\cite", r"\eqno"], r"\text"),
    r"\argmax": r"\operatorname*{argmax}",
    r"\argmin": r"\operatorname*{argmin}",
    r"\part": r"\partial",
}


def relation_signs(tokens: list[Token]) -> dict[Position, int]:
    """The index of the token at each position where a relation stands. A macro's tokens share one position."""
    signs: dict[Position, int] = {}
    for index, token in enumerate(tokens):
        is_delimiter = index > 0 and tokens[index - 1].text in vocabulary.SIZERS
        if vocabulary.SYMBOLS.get(token.text, ("",))[0] == "REL" and token.text != ":" and not is_delimiter:
            signs.setdefault(token.at, index)
    return signs


def typeset(tokens: list[Token], marks: Mapping[int, str], is_display: bool) -> str | None:
    """`marks` gives the attributes for some tokens, by index. None if the formula or one of those cannot be typeset."""
    marked = [Token("MARK", rf"\class{{derivjax-{n}}}{{{t.text}}}") if n in marks else t for n, t in enumerate(tokens)]
    latex = "".join(_cleaned(Stream(marked)))
    if is_display and _has_rows(latex):
        latex = rf"\begin{{align*}}{latex}\end{{align*}}"
    unplaced = dict(marks)
    try:
        text = _written(convert_to_element(latex, display="block" if is_display else "inline"), unplaced)
    except Exception:  # it has an error of its own for each kind of malformed formula
        return None
    return None if unplaced else text


def _cleaned(stream: Stream) -> Iterator[str]:
    """LaTeX without what prints nothing, and without the environments that only arrange rows."""
    previous = ""
    while stream:
        token = stream.take()
        text = token.text
        if text in (r"\begin", r"\end"):
            yield _environment(text, stream)
        elif text in _UNPRINTED:
            stream.argument()
        elif text not in _IDLE:
            text = _SPELLINGS.get(text, text)
            yield " " + text if re.fullmatch(r"\\[A-Za-z]+", previous) and text.isalpha() else text
        if token.kind == "MARK" and previous == "&":  # the second mark of eqnarray's &=&
            stream.accept("&")
        previous = previous if text == " " and previous == "&" else text


def _environment(command: str, stream: Stream) -> str:
    name = spelling(stream.argument()).strip(" *")
    if name not in (*MATH_ENVIRONMENTS, "alignedat"):
        return f"{command}{{{name.replace('dcases', 'cases')}}}"
    if command == r"\begin" and name in vocabulary.ENVIRONMENTS_WITH_ARGUMENT:
        stream.argument()
    return ""


def _has_rows(latex: str) -> bool:
    outside_tables = re.sub(r"\\begin\{.*?\\end\{", "", latex, flags=re.DOTALL)
    return "&" in outside_tables or "\\\\" in outside_tables


def _written(element: Element, marks: dict[int, str]) -> str:
    """Takes the marks that it places out of `marks`."""
    tag = element.tag if element.tag in _ELEMENTS else "mrow"
    attributes = [f' {key}="{html.escape(value)}"' for key, value in element.attrib.items() if key in _ATTRIBUTES]
    mark = _MARK.fullmatch(element.get("class", ""))
    if mark:
        attributes.append(" " + marks.pop(int(mark[1])))
    characters = re.sub(r"&#x[0-9A-Fa-f]+;", lambda found: html.unescape(found[0]), element.text or "")
    if tag == "mi" and len(characters) > 1:  # a function's name, which browsers set without space around it
        attributes.append(' class="word"')
    content = html.escape(characters) + "".join(_written(child, marks) for child in element)
    return f"<{tag}{''.join(attributes)}>{content}</{tag}>"

"""The passages of Markdown, in the dialects of GitHub, Jupyter, Jekyll, Hugo, MyST, Quarto and MkDocs.

Markdown's parser says where code, headings and quotes are. Mathematics is then found in the source itself, because a
formula may open in mid-sentence and hold lines, such as `- b` or a lone `=`, that Markdown would take for structure.
"""

import bisect
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.admon.index import admon_plugin
from mdit_py_plugins.container.index import container_plugin
from mdit_py_plugins.footnote.index import footnote_plugin

from derivjax.notes.text.passages import DIRECTIVE, MATH_ENVIRONMENTS, Passage, Position, Positions

# The fenced blocks that hold Markdown, where others hold code.
_PROSE_FENCE = re.compile(
    r"\s*(?:ad-\w+|\{(?:prf:\w+|admonition|attention|caution|danger|error|hint|important|note|seealso|tip|warning|"
    r"dropdown|toggle|margin|sidebar|topic|aside|epigraph|div|only|card|grid[\w-]*|tab[\w-]*|figure|list-table|"
    r"exercise[\w-]*|solution[\w-]*|theorem|lemma|corollary|proposition|definition|example|proof|remark|block2?)"
    r"(?![\w-]))"
)
_MATH_FENCE = re.compile(r"\s*(?:\{math\}.*|\{?math\}?|\{=(?:la)?tex\})\s*$", re.IGNORECASE)
_CODE_FENCE = re.compile(r"\s*\{(?:code[\w-]*|sourcecode|raw|mermaid)\}")
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    .use(footnote_plugin)
    .disable(["inline", "lheading", "reference", "footnote_tail"])
    .use(admon_plugin)
    .use(container_plugin, "prose", marker="`", validate=lambda info, _: bool(_PROSE_FENCE.match(info)))
    .use(container_plugin, "colons", validate=lambda info, _: bool(_MATH_FENCE.match(info) or _CODE_FENCE.match(info)))
)
_BEGIN = rf"\\begin\{{(?:{'|'.join(MATH_ENVIRONMENTS)})\*?\}}"
_OPENER = re.compile(
    r"""<!--|<script\b[^<>]{0,80}math/tex[^<>]{0,80}>|<(?:code|pre|script|style)\b|\$\$|\$`|\$|\{math\}`|`{1,16}"""
    rf"|\\\\?[\[(]|{_BEGIN}|\\.|\n"
)
_CLOSERS = {"<!--": "-->", "$`": "`$", "{math}`": "`", r"\[": r"\]", r"\(": r"\)", r"\\[": r"\\]", r"\\(": r"\\)"}
_DISPLAY = re.compile(rf"\s*(?:\$\$|\\\[|{_BEGIN}).*=", re.DOTALL)
_HAS_MATH = re.compile(rf"(?m)^\s*(?:\$\$|{_BEGIN}|\.\. math::)")
_NOTHING = "\u200b"  # takes the place of a character that is dropped, so that columns stay as they are


def markdown_passages(lines: list[str]) -> Iterator[Passage]:
    if any(line.lstrip().startswith("`$$") for line in lines):  # for Hugo, authors put mathematics in backticks
        lines = [re.sub(r"`(?=\$)|(?<=\$)`", " ", line) for line in lines]
    for passage in _Scanner(lines).passages():
        if passage.kind in ("display", "inline"):
            passage = passage._replace(text=_unescaped(passage.text))
        yield passage


def _unescaped(formula: str) -> str:
    r"""Where Markdown is applied to mathematics too, as by Jekyll, authors type `\\,` for `\,`."""
    if re.search(r"\\\\[A-Za-z]{2}", formula) and not re.search(r"(?<!\\)\\[A-Za-z]", formula):
        return formula.replace("\\\\", _NOTHING + "\\")
    marks = ",;!"
    if r"\\}" in formula or r"\left\\{" in formula:
        marks += "{}"
    if formula.count(r"\\|") > 1:
        marks += "|"
    return re.sub(rf"(?<!\\)\\(?=\\[{marks}])", _NOTHING, formula)


class _Scanner:
    """Finds the passages of one piece of Markdown, in a single pass."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.text = "\n".join(lines) + "\n"
        positions = Positions(self.text)
        self.at, self.starts = positions.at, positions.starts
        self.quote_depth = [0] * len(lines)
        self.blocks: dict[int, tuple[int, list[Passage]]] = {}  # first line: (line after the last, what it holds)
        self.walls = [len(lines)]  # lines that no formula runs across
        self.blanks = [n for n, line in enumerate([*lines, ""]) if not line.strip(" \t>")]
        self.next_found: dict[str, int] = {}
        # MkDocs indents a tab as it does an admonition.
        for token in _MARKDOWN.parse(re.sub(r'(?m)^([ \t]*)===\+? (?=")', r"\1!!! tab ", self.text)):
            self._note(token)
        self.walls.sort()

    def _note(self, token: Token) -> None:
        first, end = token.map or (0, 0)
        if token.type == "blockquote_open":
            self.quote_depth[first:end] = [depth + 1 for depth in self.quote_depth[first:end]]
        elif token.type == "heading_open":  # its title follows as prose, since it may hold mathematics
            self.blocks[first] = first, [Passage("heading", "", Position(first))]
        elif token.type == "container_prose_open":
            self.blocks[first], self.blocks[end] = (first + 1, []), (end + 1, [])
            self.walls += [first, end]
        elif token.type == "fence":
            inner = zip(token.content.split("\n")[:-1], self.lines[first + 1 :])
            content = "\n".join(line.rjust(len(written)) for line, written in inner)  # with its indentation
            self.blocks[first] = end, list(_fenced(token.info, content, first + 1, self.lines[first]))
        elif token.type == "container_colons_open":
            content = "\n".join(self.lines[first + 1 : end])
            self.blocks[first] = end, list(_fenced(token.info, content, first + 1, self.lines[first]))
        elif token.type == "code_block" and not _DISPLAY.match(token.content):  # that is indented only for its looks
            self.blocks[first] = end, [Passage("code", token.content, Position(first))]
        if token.type in ("heading_open", "fence"):
            self.walls.append(first)

    def passages(self) -> Iterator[Passage]:
        position = prose = 0
        while position < len(self.text):
            line, column = self.at(position)
            if column == 0 and line in self.blocks:
                end, found = self.blocks.pop(line)
                start, position = position, self.starts[min(end, len(self.lines))]
            else:
                opener = _OPENER.search(self.text, position)
                assert opener  # the text ends with a newline
                start = opener.start()
                position, enclosed = self._enclosed(opener)
                if enclosed is None:
                    continue
                found = [enclosed]
            yield Passage("prose", self.text[prose:start], self.at(prose))
            prose = position
            yield from found
        yield Passage("prose", self.text[prose:], self.at(prose))

    def _enclosed(self, opener: re.Match[str]) -> tuple[int, Passage | None]:
        """Where to read on after `opener`, and the passage that it opens, if any."""
        mark, line = opener[0], self.at(opener.start()).line
        closer = _closer_of(mark)
        if closer is None:
            return opener.end(), None
        end = self._find(closer, opener.end())
        if end >= self._limit(mark, line):
            is_lost = (_opens_display(mark) and not mark.endswith("[")) or "math/tex" in mark
            unread = Passage("unread", f"{mark} is never closed", self.at(opener.start()))
            return opener.end(), unread if is_lost else None
        after = end + len(closer)
        start, stop = (opener.start(), after) if mark.startswith(r"\begin") else (opener.end(), end)
        quote_marks = rf"(?<=\n)(?:[ \t]*>){{0,{self.quote_depth[line]}}}"
        body = re.sub(quote_marks, lambda found: " " * len(found[0]), self.text[start:stop])
        directive = DIRECTIVE.match(body)
        if mark == "<!--" and directive:
            return after, Passage("directive", body[directive.end() :], self.at(start + directive.end()))
        if mark[0] in "<`" and "math/tex" not in mark:
            return after, None
        if mark == "$" and self._is_money(start, end):
            return start, None
        is_display = _opens_display(mark) and not (mark == "$$" and self._runs_on(opener.start(), after))
        return after, Passage("display" if is_display else "inline", body, self.at(start))

    def _limit(self, mark: str, line: int) -> int:
        """The offset before which `mark` must be closed."""
        if mark.startswith("<"):
            return len(self.text)
        stops = self.walls if _opens_display(mark) else self.blanks
        return self.starts[stops[bisect.bisect_right(stops, line)]]

    def _runs_on(self, start: int, end: int) -> bool:
        """Whether a sentence goes on around a formula on its line. Jekyll uses `$$` for inline mathematics too."""
        line = self.at(start).line
        before, after = self.text[max(self.starts[line], start - 9) : start], self.text[end : end + 9]
        is_within = re.search(r"[^\W\d][,;( ]*$", before) and re.match(r" *[,.;:)]|[ -]?[^\W\d]", after)
        return bool(is_within) and line == self.at(end - 1).line

    def _find(self, closer: str, start: int) -> int:
        """The next unescaped `closer`. Answers are kept, so that many unclosed openers cost one search."""
        if self.next_found.get(closer, -1) < start:
            is_code = set(closer) == {"`"}
            pattern = rf"(?<!`){closer}(?!`)" if is_code else rf"(?<![^\\]\\){re.escape(closer)}"
            found = re.compile(pattern).search(self.text, start)
            self.next_found[closer] = found.start() if found else len(self.text)
        return self.next_found[closer]

    def _is_money(self, start: int, end: int) -> bool:
        """Whether the dollar signs around `text[start:end]` are not for mathematics, as in `$5 or $6` and `US$ is`."""
        before, body, after = self.text[max(start - 2, 0)], self.text[start:end], self.text[end + 1]
        ends_a_word = before.isascii() and before.isalnum() and body[0] in " ,.)\n"
        if ends_a_word and (before.isdigit() or "\\" not in body):
            return before.isdigit() or before.isupper() or after == "$"
        if after == "$" and self.text[end + 2] in " \n":  # the other dollar is half of a display's opener
            return body[-1].isspace()
        is_amount = re.match(r"\d[\d,.]*[kKM]?(?:[,.;:)]?\s+[^\W\d]{2}|[^\x00-\x7f]|\s*\|)", body)
        return body[0].isdigit() and (after.isdigit() or after == "$" or bool(is_amount and "\\" not in body))


def _closer_of(mark: str) -> str | None:
    if mark.startswith(r"\begin"):
        return mark.replace("begin", "end")
    if mark[0] in "$`" or mark in _CLOSERS:
        return _CLOSERS.get(mark, mark)
    if mark[0] == "<":
        return f"</{mark[1:].split()[0]}>"
    return None


def _opens_display(mark: str) -> bool:
    return mark in ("$$", r"\[", r"\\[") or mark.startswith(r"\begin") or "mode=display" in mark


def _fenced(info: str, content: str, line: int, fence: str) -> Iterator[Passage]:
    """The passages of a fenced block, whose content starts on `line`, below the line `fence`."""
    if info.strip().startswith("{math}"):
        yield from _myst_formulas(content, line, fence)
    elif "=" in info and _MATH_FENCE.match(info):  # raw LaTeX, for Pandoc
        yield from (passage.moved_down(line) for passage in _Scanner(content.split("\n")).passages())
    elif _MATH_FENCE.match(info):
        yield Passage("display", content, Position(line))
    elif re.match(r"\s*\{\w", info) and not _CODE_FENCE.match(info) and _HAS_MATH.search(content):
        yield Passage("unread", f"mathematics in a {info.split()[0]} block is not read", Position(line - 1))
    else:
        yield Passage("code", content, Position(line))


def _myst_formulas(content: str, line: int, fence: str) -> Iterator[Passage]:
    """A formula may stand on the fence itself. Options come next, and a blank line parts two formulas."""
    argument = fence.partition("{math}")[2]
    if argument.strip():
        yield Passage("display", argument, Position(line - 1, len(fence) - len(argument)))
    options = re.compile(r"\A\s*---\n.*?\n\s*---|^[ \t]*:[\w-]+:[^\n]*$", re.DOTALL | re.MULTILINE)
    content = options.sub(lambda found: "\n" * found[0].count("\n"), content)
    for formula in [content] if r"\begin" in content else re.split(r"(?<=\n)(?=[ \t]*\n)", content):
        yield Passage("display", formula, Position(line))
        line += formula.count("\n")

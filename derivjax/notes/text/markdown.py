"""The passages of Markdown, in the dialects of GitHub, Jupyter, Jekyll, Hugo, MyST, Quarto and MkDocs.

Markdown's parser says where code, headings and quotes are. Mathematics is then found in the source itself, because a
formula may open in mid-sentence and hold lines, such as `- b` or a lone `=`, that Markdown would take for structure.
"""

import bisect
import itertools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.admon.index import admon_plugin
from mdit_py_plugins.container.index import container_plugin

from derivjax.notes.text.passages import DIRECTIVE, MATH_ENVIRONMENTS, Passage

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
    .disable(["inline", "lheading", "reference"])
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


def markdown_passages(lines: list[str]) -> Iterator[Passage]:
    if any(line.lstrip().startswith("`$$") for line in lines):  # for Hugo, authors put mathematics in backticks
        lines = [re.sub(r"`(?=\$)|(?<=\$)`", "", line) for line in lines]
    for passage in _Scanner(lines).passages():
        yield passage._replace(text=_unescaped(passage.text)) if passage.kind in ("display", "inline") else passage


def _unescaped(formula: str) -> str:
    r"""Where Markdown is applied to mathematics too, as by Jekyll, authors type `\\,` for `\,`."""
    if re.search(r"\\\\[A-Za-z]{2}", formula) and not re.search(r"(?<!\\)\\[A-Za-z]", formula):
        return formula.replace("\\\\", "\\")
    marks = ",;!" + "{}" * (r"\\}" in formula) + "|" * (formula.count(r"\\|") > 1)
    return re.sub(rf"(?<!\\)\\(\\[{marks}])", r"\1", formula)


class _Scanner:
    """Finds the passages of one piece of Markdown, in a single pass."""

    def __init__(self, lines: list[str]) -> None:
        self.lines, self.text = lines, "\n".join(lines) + "\n"
        self.starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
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
        elif token.type == "heading_open":
            self.blocks[first] = first, [Passage("heading", "", first)]
        elif token.type == "container_prose_open":
            self.blocks[first], self.blocks[end] = (first + 1, []), (end + 1, [])
            self.walls += [first, end]
        elif token.type in ("fence", "container_colons_open"):
            content = token.content if token.type == "fence" else "\n".join(self.lines[first + 1 : end])
            self.blocks[first] = end, list(_fenced(token.info, content, first + 1))
        elif token.type == "code_block" and not _DISPLAY.match(token.content):  # that is indented only for its looks
            self.blocks[first] = end, []
        if token.type in ("heading_open", "fence"):
            self.walls.append(first)

    def passages(self) -> Iterator[Passage]:
        position = prose = 0
        while position < len(self.text):
            line = self._line(position)
            if position == self.starts[line] and line in self.blocks:
                end, found = self.blocks.pop(line)
                start, position = position, self.starts[min(end, len(self.lines))]
            else:
                opener = _OPENER.search(self.text, position)
                assert opener  # the text ends with a newline
                start, (position, enclosed) = opener.start(), self._enclosed(opener)
                if enclosed is None:
                    continue
                found = [enclosed]
            yield Passage("prose", self.text[prose:start], self._line(prose))
            prose = position
            yield from found
        yield Passage("prose", self.text[prose:], self._line(prose))

    def _line(self, position: int) -> int:
        return bisect.bisect_right(self.starts, position) - 1

    def _enclosed(self, opener: re.Match[str]) -> tuple[int, Passage | None]:
        """Where to read on after `opener`, and the passage that it opens, if any."""
        mark, start, line = opener.group(), opener.end(), self._line(opener.start())
        if mark.startswith(r"\begin"):
            closer, start = mark.replace("begin", "end"), opener.start()
        elif mark[0] in "$`" or mark in _CLOSERS:
            closer = _CLOSERS.get(mark, mark)
        elif mark[0] == "<":
            closer = f"</{mark[1:].split()[0]}>"
        else:
            return start, None
        is_display = mark in ("$$", r"\[", r"\\[") or mark.startswith(r"\begin") or "mode=display" in mark
        stops = self.walls if is_display else self.blanks
        limit = len(self.text) if mark[0] == "<" else self.starts[stops[bisect.bisect_right(stops, line)]]
        end = self._find(closer, opener.end())
        if end >= limit:
            is_lost = (is_display and mark[-1] != "[") or "math/tex" in mark
            return opener.end(), Passage("unread", f"{mark} is never closed", line) if is_lost else None
        after = end + len(closer)
        body = self.text[start : after if mark.startswith(r"\begin") else end]
        body = re.sub(rf"\n(?:[ \t]*>){{0,{self.quote_depth[line]}}}", "\n", body)
        if mark == "<!--" and (directive := DIRECTIVE.match(body)):
            return after, Passage("directive", body[directive.end() :], line)
        if mark[0] in "<`" and "math/tex" not in mark:
            return after, None
        if mark == "$" and self._is_money(start, end):
            return start, None
        if mark == "$$" and self._runs_on(opener.start(), after):
            is_display = False
        return after, Passage("display" if is_display else "inline", body, line)

    def _runs_on(self, start: int, end: int) -> bool:
        """Whether a sentence goes on around a formula on its line. Jekyll uses `$$` for inline mathematics too."""
        line = self._line(start)
        before, after = self.text[max(self.starts[line], start - 9) : start], self.text[end : end + 9]
        is_within = re.search(r"[^\W\d][,;( ]*$", before) and re.match(r" *[,.;:)]|[ -]?[^\W\d]", after)
        return bool(is_within) and line == self._line(end - 1)

    def _find(self, closer: str, start: int) -> int:
        """The next unescaped `closer`. Answers are kept, so that many unclosed openers cost one search."""
        if self.next_found.get(closer, -1) < start:
            edge = "`" if set(closer) == {"`"} else ""
            pattern = rf"(?<!`){closer}(?!`)" if edge else rf"(?<![^\\]\\){re.escape(closer)}"
            found = re.compile(pattern).search(self.text, start)
            self.next_found[closer] = found.start() if found else len(self.text)
        return self.next_found[closer]

    def _is_money(self, start: int, end: int) -> bool:
        """Whether the dollar signs around `text[start:end]` are not for mathematics, as in `$5 or $6` and `US$ is`."""
        before, body, after = self.text[max(start - 2, 0)], self.text[start:end], self.text[end + 1]
        if before.isascii() and before.isalnum() and body[0] in " ,.)\n" and (before.isdigit() or "\\" not in body):
            return before.isdigit() or before.isupper() or after == "$"
        if after == "$" and self.text[end + 2] in " \n":  # the other dollar is half of a display's opener
            return body[-1].isspace()
        is_amount = re.match(r"\d[\d,.]*[kKM]?(?:[,.;:)]?\s+[^\W\d]{2}|[^\x00-\x7f]|\s*\|)", body)
        return body[0].isdigit() and (after.isdigit() or after == "$" or bool(is_amount and "\\" not in body))


def _fenced(info: str, content: str, line: int) -> Iterator[Passage]:
    if info.strip().startswith("{math}"):  # MyST: options come first, and a blank line parts two formulas
        content = re.sub(
            r"\A---\n.*?\n---|(?:^[ \t]*:[\w-]+:[^\n]*$)", _blanked, content, flags=re.DOTALL | re.MULTILINE
        )
        if argument := info.strip().removeprefix("{math}").strip():
            yield Passage("display", argument, line - 1)
        for formula in [content] if r"\begin" in content else re.split(r"(?<=\n)(?=[ \t]*\n)", content):
            yield Passage("display", formula, line)
            line += formula.count("\n")
    elif "=" in info and _MATH_FENCE.match(info):  # raw LaTeX, for Pandoc
        yield from (found._replace(line=line + found.line) for found in _Scanner(content.split("\n")).passages())
    elif _MATH_FENCE.match(info):
        yield Passage("display", content, line)
    elif re.match(r"\s*\{\w", info) and not _CODE_FENCE.match(info):
        has_math = bool(re.search(rf"(?m)^\s*(?:\$\$|{_BEGIN}|\.\. math::)", content))
        yield from [Passage("unread", f"mathematics in a {info.split()[0]} block is not read", line - 1)] * has_math


def _blanked(found: re.Match[str]) -> str:
    return "\n" * found.group().count("\n")

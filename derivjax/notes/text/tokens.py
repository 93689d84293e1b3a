r"""From TeX's tokens to the grammar's: decoration is dropped, and each thing gets one spelling.

Afterwards every argument is in braces, a name is one token with its font and accent (`\mathbf{\hat{y}}`), and so is a
number or a function. Whatever is not understood becomes an UNKNOWN token, which spoils only the side that holds it.
"""

import itertools
import re

from derivjax.notes.errors import MAX_NESTING, PAST_A_LIMIT, Unreadable
from derivjax.notes.text import vocabulary as words
from derivjax.notes.text.macros import Stream, Token, split_tex

_FONTS = {*words.BOLD, *words.ALPHABETS, *words.ACCENTS}
_CONNECTIVES = {"if", "for", "when", "where", "with", "and", "or", "otherwise", "else", "since", "so", "then", "st"}
_FUNCTION_IN_RUN = re.compile(r"(exp|log|tanh|sinh|cosh|sin|cos|det|diag|ln$|^ln|^tr(?=[A-Z]))")


def classify(tokens: list[Token]) -> list[Token]:
    """The grammar's tokens for a formula whose macros have been expanded."""
    if max(itertools.accumulate((t.text == "{") - (t.text == "}") for t in tokens), default=0) > MAX_NESTING:
        raise Unreadable(f"its braces nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT)
    try:
        return _without_idle_braces(_join(_read(tokens)))
    except RecursionError:
        raise Unreadable(f"its commands nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT) from None


def _without_idle_braces(tokens: list[Token]) -> list[Token]:
    r"""Braces are not brackets: `3 {a + b}` is shown as 3a + b. Only a sum's terms could mean nothing else."""
    shapes = [tuple(token.kind for token in tokens[n : n + 3]) for n in range(len(tokens))]
    lone = [n for n, shape in enumerate(shapes) if shape[::2] == ("LBRACE", "RBRACE") and shape[1] in ("OPEN", "CLOSE")]
    idle = {n + step for n in lone for step in (0, 2)}
    unclosed: list[tuple[int, list[str]]] = []  # each opener, with the kinds of the tokens directly inside it
    owners: dict[int, str] = {}  # for a closing brace, the kind of command that it is an argument of
    for n, token in enumerate(tokens):
        if n in idle:
            continue
        if token.kind in ("RBRACE", "CLOSE", "END") and unclosed:
            start, kinds = unclosed.pop()
            before = tokens[start - 1].kind if start else ""
            if before in ("SUB", "SUP"):
                owners[n] = "BIG" if "BIG" in (tokens[start - 2].kind, owners.get(start - 2)) else before
            elif before in ("FRAC", "SQRT"):
                owners[n] = "FRAC"
            elif tokens[start].kind == "LBRACE" == "L" + token.kind[1:] and "OVER" not in kinds:
                is_loose = (
                    "SIGN" in kinds[1:] or "REL" in kinds or kinds[:1] in ([], ["SUP"], ["SUB"], ["MUL"], ["STOP"])
                )
                is_loose |= kinds == ["BIG"]
                idle |= {start, n} if is_loose and owners.get(start - 1) not in ("FRAC", "BIG") else set()
        elif unclosed:
            unclosed[-1][1].append(token.kind)
        if token.kind in ("LBRACE", "OPEN", "BEGIN"):
            unclosed.append((n, []))
    return [token for n, token in enumerate(tokens) if n not in idle]


def _read(tokens: list[Token]) -> list[Token]:
    stream, read = Stream(tokens), []
    while stream:
        read += _next(stream)
    return read


def _braced(tokens: list[Token], line: int) -> list[Token]:
    return [Token("LBRACE", "{", line), *tokens, Token("RBRACE", "}", line)]


def _argument(stream: Stream) -> list[Token]:
    r"""An argument, read. Without braces it is one token and that token's own arguments, as in `x^\mathrm{T}`."""
    if stream.accept("{"):
        return _read(stream.until("}"))
    return _next(stream) if stream else []


def _spelling(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)


def _next(stream: Stream) -> list[Token]:
    """Read one token, with its arguments."""
    token = stream.take()
    text, line = token.text, token.line
    if text in words.SILENT or text == "$":
        return []
    if text == " " or text in words.SPACES:
        return [Token("BLANK" if text == " " else "SPACE", " ", line)]
    if text in words.SIZERS:
        return _delimiter(text, stream)
    if text in words.SWITCHES:
        stream.push([Token("", words.SWITCHES[text], line), *_braced(stream.before("}"), line)])
        return []
    if text in _FONTS:
        return _styled(token, stream)
    if text in words.UPRIGHT:
        stream.accept("*")
        return _upright(token, stream.argument())
    if text in (r"\begin", r"\end"):
        return _environment(token, stream)
    if text in (*words.ERASED, *words.WRAPPERS, *words.SECOND_ARGUMENT):
        return _undecorated(token, stream)
    if text == r"\not" and stream.accept("="):
        return [Token("REL", r"\ne", line)]
    if text in words.SYMBOLS:
        return _symbol(Token(*words.SYMBOLS[text], line), stream)
    if text[0] == "\\" and (function := _function(text[1:], line)):
        return [function]
    if text in (r"\pm", "±") and stream.accept("1"):
        if stream.peek() in (r"\}", r"\right"):  # the labels \{\pm 1\}
            return _read(split_tex("-1,1", line))
        stream.push([Token("", "1", line)])
    if text == r"\Pr":
        return [Token("NAME", "P", line)]
    if guess := _guessed(token, stream):
        return guess
    if text.isascii() and text.isalnum():
        return [Token("DIGIT" if text.isdigit() else "LETTER", text, line)]
    return [Token("TEXT" if text.isalpha() else "UNKNOWN", text, line)]


def _guessed(command: Token, stream: Stream) -> list[Token]:
    r"""A macro that is defined outside the file, if its name says that it is a letter in bold: `\bx`, `\vtheta`."""
    if re.fullmatch(r"\\(mb|mbf|bs|bb|bv|vect?|mat|mtx|v|m|b)", command.text) and stream.peek() == "{":
        return _styled(command._replace(text=r"\mathbf"), stream)
    found = re.fullmatch(r"\\(?:bf?|bm|[vmVM]|vec|mat)?([A-Za-z]+?)(?:vec|mat|v)?", command.text)
    letter = found.group(1) if found and stream.peek() != "{" else ""
    is_letter = len(letter) == 1 or words.SYMBOLS.get("\\" + letter, ("",))[0] == "NAME"
    if command.text in words.OUT_OF_REACH:
        return []
    if not is_letter:
        accented = re.fullmatch(r"\\([A-Za-z]+)(hat|bar|tilde)|\\cal[A-Z]", command.text)
        return [Token("NAME", rf"\mathrm{{{command.text[1:]}}}", command.line)] if accented else []
    return [Token("NAME", rf"\mathbf{{{'' if len(letter) == 1 else command.text[0]}{letter}}}", command.line)]


def _function(word: str, line: int) -> Token | None:
    if word.lower() in words.USUAL_FUNCTIONS:
        return Token("WORD", rf"\mathrm{{{words.USUAL_FUNCTIONS[word.lower()]}}}", line)
    return Token("FUNCTION", words.FUNCTIONS[word.lower()], line) if word.lower() in words.FUNCTIONS else None


def _symbol(token: Token, stream: Stream) -> list[Token]:
    line = token.line
    if token.kind in ("SUB", "SUP"):
        script = [part for part in _argument(stream) if part.kind not in ("BLANK", "SPACE")]
        if script and all(part.text == "'" for part in script):
            return script
        script = _as_indices(script) if token.kind == "SUB" else script
        return [token, *_braced(_marks_as_names(script), line)] if script else []
    if token.text in (r"\Sigma", r"\Pi") and stream.accept("_"):  # typed for \sum or \prod, if it has a range
        below = _symbol(Token("SUB", "_", line), stream)
        big = Token("BIG", r"\sum" if token.text == r"\Sigma" else r"\prod", line)
        return [big if any(part.text == "=" for part in below) else token, *below]
    if token.kind == "FRAC":
        return [token, *_braced(_argument(stream), line), *_braced(_argument(stream), line)]
    if token.kind == "SQRT":
        degree = _read(stream.until("]")) if stream.accept("[") else [Token("DIGIT", "2", line)]
        return [token, *_braced(degree, line), *_braced(_argument(stream), line)]
    if token.kind == "ROW":
        _skip_option(stream, r"[-\d. ]+(pt|em|ex|mm|cm|in)")
    pair = token.text + stream.peek() if token.text in (":", "=", "<", ">") else ""
    if joined := {":=": ":=", "=:": "=:", "==": "=", "<=": r"\le", ">=": r"\ge"}.get(pair):
        return [Token("REL", joined, stream.take().line)]
    return [token]


def _skip_option(stream: Stream, pattern: str) -> None:
    """Drop square brackets that hold an option. Others belong to the formula."""
    if stream.peek() == "[":
        taken = stream.before("]")
        if re.fullmatch(pattern, _spelling(taken[1:])):
            stream.accept("]")
        else:
            stream.push(taken)


def _as_indices(subscript: list[Token]) -> list[Token]:
    """In a subscript, `if` is two indices and `k'` is one."""
    indices: list[Token] = []
    for token in subscript:
        if token.text == "'" and indices and indices[-1].kind in ("LETTER", "NAME"):
            token = Token("NAME", indices.pop().text + "'", token.line)
        indices.append(token._replace(kind="NAME") if token.kind == "LETTER" and len(subscript) < 3 else token)
    return indices


def _marks_as_names(script: list[Token]) -> list[Token]:
    r"""In `w^*`, `[x]_+` and `X_{i,:}` an operator has nothing to operate on, and is a mark."""
    if len(script) == 1 and script[0].kind in ("SIGN", "MUL"):
        return [script[0]._replace(kind="NAME")]
    if len(script) <= 3:
        ends = (0, len(script) - 1)
        is_slice = lambda n, token: n in ends and token.text in (":", r"\cdot", "*")
        return [Token("NAME", ":", t.line) if is_slice(n, t) else t for n, t in enumerate(script)]
    return script


def _delimiter(sizer: str, stream: Stream) -> list[Token]:
    r"""The bracket after `\left` or `\big`, where the sizer may be what tells an opening bar from a closing one."""
    if stream.accept(".") or not stream:
        return []
    token = stream.take()
    text = words.SYMBOLS.get(token.text, ("", token.text))[1]
    if sizer == r"\left" or sizer.endswith("l"):
        text = {"|": r"\lvert", r"\|": r"\lVert", "<": r"\langle"}.get(text, text)
    elif sizer == r"\right" or sizer.endswith("r"):
        text = {"|": r"\rvert", r"\|": r"\rVert", ">": r"\rangle"}.get(text, text)
    stream.push([token._replace(text=text)])
    return []


def _styled(command: Token, stream: Stream) -> list[Token]:
    """A font applies to each letter of its argument, and an accent to a single name."""
    styled, depth, count = [], 0, 0
    style = r"\mathbf" if command.text in words.BOLD else {**words.ALPHABETS, **words.ACCENTS}[command.text]
    argument = _argument(stream)
    if command.text in words.ACCENTS and len(argument) > 1 and all(token.kind == "LETTER" for token in argument):
        argument = [Token("WORD", rf"\mathrm{{{_spelling(argument)}}}", command.line)]
    if command.text == r"\textbf" and len(argument) > 1:
        return [Token("TEXT", _spelling(argument), command.line)]
    for before, token in zip([command, *argument], argument):
        if depth or (token.kind == "LBRACE" and before.kind in ("SUB", "SUP")):
            depth += (token.kind == "LBRACE") - (token.kind == "RBRACE")
        elif token.kind == "WORD" and command.text in words.ACCENTS:
            count, token = count + 1, Token("NAME", f"{style}{{{token.text}}}", token.line)
        elif token.kind in ("LETTER", "NAME") or (token.text in ("0", "1") and len(argument) == 1):
            count += 1
            bold = re.fullmatch(r"\\mathbf\{(.*)\}", token.text)
            inner = bold.group(1) if bold else token.text
            text = inner if style == r"\mathbf" else f"{style}{{{inner}}}"
            token = Token("NAME", rf"\mathbf{{{text}}}" if bold or style == r"\mathbf" else text, token.line)
        styled.append(token)
    is_mean_of_power = style == r"\bar" and re.search(r"\^\{\d", _spelling(argument))
    if command.text in words.ACCENTS and (count != 1 or is_mean_of_power):
        return [command._replace(kind="UNKNOWN")]
    return styled


def _upright(command: Token, argument: list[Token]) -> list[Token]:
    r"""`\text{...}` or `\mathrm{...}`: a function, a word that is a name, prose, or just upright mathematics."""
    spelling, line = _spelling(argument), command.line
    word = spelling.strip()
    is_text = not command.text.startswith((r"\math", r"\operatorname"))
    if not word:
        return [Token("SPACE", " ", line)]
    if function := _function(word, line):
        return [function]
    if argument[0].text in (*words.WRAPPERS, *words.SECOND_ARGUMENT) and "$" in word:  # \text{\fbox{$x$}}
        return _read(argument)
    if found := re.fullmatch(r"arg(?:\\?.)?\\?(max|min)", word):
        return [Token("BIG", rf"\arg{found.group(1)}", line)]
    if word == "arg":
        return [Token("UNKNOWN", r"\arg", line)]
    if re.fullmatch("[A-Za-z]", word) and (word == spelling or not is_text):
        return [Token("NAME", r"\mathrm{d}" if word == "d" else word, line)]
    is_connective = word.lower() in _CONNECTIVES and not word.isupper()
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9-]+", spelling if is_text else word) and not is_connective:
        return [Token("WORD", rf"\mathrm{{{word}}}", line)]
    if not is_text and not is_connective:
        return _read(argument)
    parts = [list(part) for _, part in itertools.groupby(argument, lambda token: token.text == "$")]
    read, is_math = [], False
    for part in parts:  # as in \text{if $x > 0$}
        if part[0].text == "$":
            is_math = not is_math
        else:
            read += _read(part) if is_math else [Token("TEXT", _spelling(part).strip(), line)]
    return read


def _environment(command: Token, stream: Stream) -> list[Token]:
    name = _spelling(stream.argument()).strip(" *")
    if command.text == r"\begin":
        _skip_option(stream, r"[tbclr]|(left|right|box)=.*")
    if command.text == r"\begin" and name in ("array", "alignat", "alignedat", "xalignat", "IEEEeqnarray", "empheq"):
        stream.argument()
    return [Token("BEGIN" if command.text == r"\begin" else "END", name.replace("dcases", "cases"), command.line)]


def _undecorated(command: Token, stream: Stream) -> list[Token]:
    stream.accept("*")
    first = stream.argument()
    if command.text in words.ERASED:
        is_wide = command.text == r"\hspace" and not re.fullmatch(
            r" *(-.*|[0-7](\.\d+)? *pt|[0-2] *mm) *", _spelling(first)
        )
        return [Token("GAP", r"\quad", command.line)] * is_wide
    if command.text in words.SECOND_ARGUMENT:
        second = _argument(stream)
        if _spelling(second).strip() == "=" and re.search(r"def|triangle|Delta", _spelling(first)):
            return [Token("REL", ":=", command.line)]
        if _spelling(second).strip() == "=" and re.search(r"!|set", _spelling(first)):
            return [Token("REL", "!=", command.line)]  # "is set equal to"
        if command.text == r"\underset" and any(token.kind in ("BIG", "FUNCTION") for token in second):
            return [*second, Token("SUB", "_", command.line), *_braced(_read(first), command.line)]
        return second
    inner = _read(first)
    if command.text == r"\substack":
        return [Token("SEPARATOR", ",", token.line) if token.kind == "ROW" else token for token in inner]
    if command.text.endswith("brace") and (stream.accept("_") or stream.accept("^")):
        _argument(stream)
    return inner


def _join(tokens: list[Token]) -> list[Token]:
    """Join digits into numbers and letters into words, and drop the spaces that do not set things apart."""
    joined: list[Token] = []
    kind_of = lambda token: {"STOP": "DIGIT", "BLANK": "SPACE"}.get(token.kind, token.kind)
    for kind, group in itertools.groupby(tokens, kind_of):
        run = list(group)
        text, line = _spelling(run), run[0].line
        if kind == "DIGIT":
            for part in re.findall(r"\.{2,}|\d*\.\d+|\d+|\.", text):
                kind = "NUMBER" if part[-1] != "." else "STOP" if part == "." else "DOTS"
                joined.append(Token(kind, r"\dots" if kind == "DOTS" else part, line))
        elif kind == "LETTER":
            joined += _letters(text, line)
        elif kind == "SPACE":
            width = sum(token.kind == "SPACE" for token in run)
            joined += [Token("GAP" if width > 2 else "SPACE", " ", line)] * (width > 0)
        elif kind == "BAR" and re.fullmatch(r"(\|\|)+", text):
            joined += [Token("BAR", "||", line)] * (len(run) // 2)
        else:
            joined += run
    for n, token in enumerate(joined):
        if token.kind == "SPACE" and re.fullmatch(r"\([\d.]+\)", _spelling(joined[n + 1 : n + 4])):
            joined[n] = token._replace(kind="GAP")  # an equation's number
    solid: list[Token] = []
    for token in (token for token in joined if token.kind != "SPACE"):
        is_argmax = bool(solid) and solid[-1].text == r"\arg" and token.text in ("max", "min")
        solid.append(Token("BIG", solid.pop().text + token.text, token.line) if is_argmax else token)
    return solid


def _letters(run: str, line: int) -> list[Token]:
    """A run of letters is a function (`log`), a word (`Cost`), or a product that may hold a function (`ylog`)."""
    if (function := _function(run, line)) and (not run.isupper() or len(run) > 2):
        return [function]
    if run in ("argmax", "argmin"):
        return [Token("BIG", "\\" + run, line)]
    if run == "arg":
        return [Token("UNKNOWN", r"\arg", line)]
    if run in _CONNECTIVES - {"st", "so", "or"}:
        return [Token("TEXT", run, line)]
    parts = _FUNCTION_IN_RUN.split(run)
    if len(parts) > 1 and all(len(part) <= 2 or part.isupper() for part in parts[::2]):
        kinds = itertools.cycle(["NAME", "FUNCTION"])
        return [Token(k, text, line) for k, part in zip(kinds, parts) for text in (part if k == "NAME" else [part])]
    if run in words.SHORT_WORDS or (re.fullmatch("[A-Za-z][a-z]{3,}", run) and re.search("[aeiou]", run[1:])):
        return [Token("WORD", rf"\mathrm{{{run}}}", line)]
    return [Token("NAME", letter, line) for letter in run]

r"""From TeX's tokens to the grammar's: decoration is dropped, and each thing gets one spelling.

Afterwards every argument is in braces, a name is one token with its font and accent (`\mathbf{\hat{y}}`), and so is a
number or a function. Whatever is not understood becomes an UNKNOWN token, which spoils only the side that holds it.
"""

import itertools
import re

from derivjax.notes.errors import MAX_NESTING, PAST_A_LIMIT, Unreadable
from derivjax.notes.text import vocabulary as words
from derivjax.notes.text.braces import without_idle_braces
from derivjax.notes.text.macros import BRACES, Stream, Token, spelling, split_tex
from derivjax.notes.text.passages import Position
from derivjax.notes.text.words import CONNECTIVES, function_token, join_words

_FONTS = {**dict.fromkeys(words.BOLD, r"\mathbf"), **words.ALPHABETS, **words.ACCENTS}
_DECORATIONS = {*words.ERASED, *words.WRAPPERS, *words.SECOND_ARGUMENT}
_TWO_CHARACTER_RELATIONS = {":=": ":=", "=:": "=:", "==": "=", "<=": r"\le", ">=": r"\ge"}


def classify(tokens: list[Token]) -> list[Token]:
    """The grammar's tokens for a formula whose macros have been expanded."""
    if max(itertools.accumulate(BRACES.get(token.text, 0) for token in tokens), default=0) > MAX_NESTING:
        raise Unreadable(f"its braces nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT)
    try:
        return without_idle_braces(join_words(_read(tokens)))
    except RecursionError:
        raise Unreadable(f"its commands nest deeper than the limit of {MAX_NESTING}", PAST_A_LIMIT) from None


def _read(tokens: list[Token]) -> list[Token]:
    stream, read = Stream(tokens), []
    while stream:
        read += _next(stream)
    return read


def _braced(tokens: list[Token], at: Position) -> list[Token]:
    return [Token("LBRACE", "{", at), *tokens, Token("RBRACE", "}", at)]


def _argument(stream: Stream) -> list[Token]:
    r"""An argument, read. Without braces it is one token and that token's own arguments, as in `x^\mathrm{T}`."""
    if stream.accept("{"):
        return _read(stream.until("}"))
    return _next(stream) if stream else []


def _next(stream: Stream) -> list[Token]:
    """Read one token, with its arguments."""
    token = stream.take()
    text = token.text
    if text in words.SILENT or text == "$":
        return []
    if text == " ":
        return [token._replace(kind="BLANK")]
    if text in words.SPACES:
        return [Token("SPACE", " ", token.at)]
    if text in words.SIZERS:
        return _delimiter(text, stream)
    if text in words.SWITCHES:
        stream.push([token._replace(text=words.SWITCHES[text]), *_braced(stream.before("}"), token.at)])
        return []
    if text in _FONTS:
        return _styled(token, stream)
    if text in words.UPRIGHT:
        stream.accept("*")
        return _upright(token, stream.argument())
    if text in (r"\begin", r"\end"):
        return _environment(token, stream)
    if text in _DECORATIONS:
        return _undecorated(token, stream)
    if text in words.SYMBOLS:
        return _symbol(Token(*words.SYMBOLS[text], token.at), stream)
    if text.startswith("\\") or text == "±":
        return _command(token, stream)
    return [token._replace(kind=_kind_of_character(text))]


def _kind_of_character(text: str) -> str:
    if text.isascii() and text.isalnum():
        return "DIGIT" if text.isdigit() else "LETTER"
    return "TEXT" if text.isalpha() else "UNKNOWN"


def _command(token: Token, stream: Stream) -> list[Token]:
    """One that is in none of the vocabulary's tables of symbols and decorations."""
    text, at = token.text, token.at
    if text == r"\not" and stream.accept("="):
        return [Token("REL", r"\ne", at)]
    if text in (r"\eqno", r"\leqno"):  # the rest of the display is its number
        stream.before("}")
        return []
    if text in (r"\pm", "±") and stream.accept("1"):
        if stream.peek() in (r"\}", r"\right"):  # the labels \{\pm 1\}
            return _read(split_tex("-1,1", at))
        stream.push([Token("", "1", at)])
    function = function_token(text[1:], at)
    if function:
        return [function]
    return _guessed(token, stream) or [token._replace(kind="UNKNOWN")]


def _guessed(command: Token, stream: Stream) -> list[Token]:
    r"""A macro that is defined outside the file, if its name says that it is a letter in bold: `\bx`, `\vtheta`."""
    text, has_argument = command.text, stream.peek() == "{"
    if text in words.OUT_OF_REACH:
        return []
    if has_argument and re.fullmatch(r"\\(mb|mbf|bs|bb|bv|vect?|mat|mtx|v|m|b)", text):
        return _styled(command._replace(text=r"\mathbf"), stream)
    found = re.fullmatch(r"\\(?:bf?|bm|[vmVM]|vec|mat)?([A-Za-z]+?)(?:vec|mat|v)?", text)
    letter = found[1] if found and not has_argument else ""
    if len(letter) == 1:
        return [Token("NAME", rf"\mathbf{{{letter}}}", command.at)]
    if words.SYMBOLS.get("\\" + letter, ("",))[0] == "NAME":
        return [Token("NAME", rf"\mathbf{{\{letter}}}", command.at)]
    if re.fullmatch(r"\\([A-Za-z]+)(hat|bar|tilde)|\\cal[A-Z]", text):
        return [Token("NAME", rf"\mathrm{{{text[1:]}}}", command.at)]
    return []


def _symbol(token: Token, stream: Stream) -> list[Token]:
    at = token.at
    if token.kind in ("SUB", "SUP"):
        return _script(token, stream)
    if token.text in (r"\Sigma", r"\Pi") and stream.accept("_"):  # typed for \sum or \prod, if it has a range
        below = _script(Token("SUB", "_", at), stream)
        if any(part.text == "=" for part in below):
            token = Token("BIG", r"\sum" if token.text == r"\Sigma" else r"\prod", at)
        return [token, *below]
    if token.kind == "FRAC":
        return [token, *_braced(_argument(stream), at), *_braced(_argument(stream), at)]
    if token.kind == "SQRT":
        degree = _read(stream.until("]")) if stream.accept("[") else [Token("DIGIT", "2", at)]
        return [token, *_braced(degree, at), *_braced(_argument(stream), at)]
    if token.kind == "ROW":
        _skip_option(stream, r"[-\d. ]+(pt|em|ex|mm|cm|in)")
    if token.kind == "REL":
        return _relation(token, stream)
    return [token]


def _relation(token: Token, stream: Stream) -> list[Token]:
    """Two characters may make one relation, even with an alignment mark between them, as in `:&=`."""
    if token.text == ":" and stream.accept("&"):
        mark = Token("AMP", "&", token.at)
        if stream.peek() == "=":
            return [mark, Token("REL", ":=", stream.take().at)]
        return [token, mark]
    if len(token.text) == 1 and token.text + stream.peek() in _TWO_CHARACTER_RELATIONS:
        second = stream.take()
        at = second.at if token.text == ":" else token.at
        return [Token("REL", _TWO_CHARACTER_RELATIONS[token.text + second.text], at)]
    return [token]


def _script(token: Token, stream: Stream) -> list[Token]:
    script = [part for part in _argument(stream) if part.kind not in ("BLANK", "SPACE")]
    if all(part.text == "'" for part in script):
        return script
    if token.kind == "SUB":
        script = _as_indices(script)
    return [token, *_braced(_marks_as_names(script), token.at)]


def _skip_option(stream: Stream, pattern: str) -> None:
    """Drop square brackets that hold an option. Others belong to the formula."""
    if stream.peek() == "[":
        taken = stream.before("]")
        if re.fullmatch(pattern, spelling(taken[1:])):
            stream.accept("]")
        else:
            stream.push(taken)


def _as_indices(subscript: list[Token]) -> list[Token]:
    """In a subscript, `if` is two indices and `k'` is one."""
    indices: list[Token] = []
    for token in subscript:
        if token.text == "'" and indices and indices[-1].kind in ("LETTER", "NAME"):
            token = Token("NAME", indices.pop().text + "'", token.at)
        elif token.kind == "LETTER" and len(subscript) < 3:
            token = token._replace(kind="NAME")
        indices.append(token)
    return indices


def _marks_as_names(script: list[Token]) -> list[Token]:
    r"""In `w^*`, `[x]_+` and `X_{i,:}` an operator has nothing to operate on, and is a mark."""
    if len(script) == 1 and script[0].kind in ("SIGN", "MUL"):
        return [script[0]._replace(kind="NAME")]
    marked = list(script)
    for end in (0, -1):
        if len(script) <= 3 and script[end].text in (":", r"\cdot", "*"):
            marked[end] = Token("NAME", ":", script[end].at)
    return marked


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
    style, is_accent = _FONTS[command.text], command.text in words.ACCENTS
    argument = _argument(stream)
    word = spelling(argument)
    if len(argument) > 1 and all(token.kind == "LETTER" for token in argument):
        if is_accent:
            return [Token("NAME", rf"{style}{{\mathrm{{{word}}}}}", command.at)]
        if word in words.SHORT_WORDS:  # as in \mathbb{Var}
            return [Token("WORD", rf"\mathrm{{{word}}}", command.at)]
    if command.text == r"\textbf" and len(argument) > 1:
        return [Token("TEXT", word, command.at)]
    places = _places_of_names(argument, is_accent)
    is_mean_of_power = style == r"\bar" and re.search(r"\^\{\d", word)
    if is_accent and (len(places) != 1 or is_mean_of_power):
        return [command._replace(kind="UNKNOWN")]
    for place in places:
        argument[place] = Token("NAME", _in_style(style, argument[place].text), argument[place].at)
    return argument


def _places_of_names(argument: list[Token], counts_words: bool) -> list[int]:
    """Those outside its scripts. A lone 0 or 1 is a name too."""
    kinds = ("LETTER", "NAME", "WORD") if counts_words else ("LETTER", "NAME")
    places, depth = [], 0
    for place, token in enumerate(argument):
        opens_script = token.kind == "LBRACE" and place > 0 and argument[place - 1].kind in ("SUB", "SUP")
        if depth or opens_script:
            depth += BRACES.get(token.text, 0)
        elif token.kind in kinds or (token.text in ("0", "1") and len(argument) == 1):
            places.append(place)
    return places


def _in_style(style: str, name: str) -> str:
    """Bold face stays outermost."""
    bold = re.fullmatch(r"\\mathbf\{(.*)\}", name)
    if not bold:
        return f"{style}{{{name}}}"
    return name if style == r"\mathbf" else rf"\mathbf{{{style}{{{bold[1]}}}}}"


def _upright(command: Token, argument: list[Token]) -> list[Token]:
    r"""`\text{...}` or `\mathrm{...}`: a function, a word that is a name, prose, or just upright mathematics."""
    word = spelling(argument).strip()
    is_text = not command.text.startswith((r"\math", r"\operatorname"))
    if not word:
        return [Token("SPACE", " ", command.at)]
    single = _single_token(word, is_text and word != spelling(argument), command.at)
    if single:
        return [single]
    is_boxed_formula = argument[0].text in (*words.WRAPPERS, *words.SECOND_ARGUMENT) and "$" in word
    if is_boxed_formula or not (is_text or _is_connective(word)):
        return _read(argument)
    return _prose(argument, command.at)


def _is_connective(word: str) -> bool:
    return word.lower() in CONNECTIVES and not word.isupper()


def _single_token(word: str, is_spaced_text: bool, at: Position) -> Token | None:
    function = function_token(word, at)
    if function:
        return function
    extremum = re.fullmatch(r"arg(?:\\?.)?\\?(max|min)", word)
    if extremum:
        return Token("BIG", rf"\arg{extremum[1]}", at)
    if word == "arg":
        return Token("UNKNOWN", r"\arg", at)
    if re.fullmatch(r"[Cc]onst(ants?|\.)?", word):
        return Token("WORD", words.CONSTANT, at)
    if is_spaced_text or _is_connective(word):
        return None
    if re.fullmatch("[A-Za-z]", word):
        return Token("NAME", r"\mathrm{d}" if word == "d" else word, at)
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9-]+", word):
        return Token("WORD", rf"\mathrm{{{word}}}", at)
    return None


def _prose(argument: list[Token], at: Position) -> list[Token]:
    r"""Words, with the mathematics between them, as in `\text{if $x > 0$}`."""
    read, is_math = [], False
    for is_dollar, group in itertools.groupby(argument, lambda token: token.text == "$"):
        if is_dollar:
            is_math = not is_math
        elif is_math:
            read += _read(list(group))
        else:
            read.append(Token("TEXT", spelling(list(group)).strip(), at))
    return read


def _environment(command: Token, stream: Stream) -> list[Token]:
    name = spelling(stream.argument()).strip(" *").replace("dcases", "cases")
    if command.text == r"\end":
        return [Token("END", name, command.at)]
    _skip_option(stream, r"[tbclr]|(left|right|box)=.*")
    if name in words.ENVIRONMENTS_WITH_ARGUMENT:
        stream.argument()
    return [Token("BEGIN", name, command.at)]


def _undecorated(command: Token, stream: Stream) -> list[Token]:
    stream.accept("*")
    first = stream.argument()
    if command.text in words.ERASED:
        is_thin = re.fullmatch(r" *(-.*|[0-7](\.\d+)? *pt|[0-2] *mm) *", spelling(first))
        return [Token("GAP", r"\quad", command.at)] if command.text == r"\hspace" and not is_thin else []
    if command.text in words.SECOND_ARGUMENT:
        return _annotated(command, first, _argument(stream))
    inner = _read(first)
    if command.text == r"\substack":
        return [Token("SEPARATOR", ",", token.at) if token.kind == "ROW" else token for token in inner]
    if command.text.endswith(("brace", "bracket")) and (stream.accept("_") or stream.accept("^")):
        _argument(stream)
    return inner


def _annotated(command: Token, note: list[Token], content: list[Token]) -> list[Token]:
    r"""The note of `\overset` may change the meaning of an equals sign, and that of `\underset` may be a subscript."""
    if spelling(content).strip() == "=":
        sign = next(token for token in content if token.text == "=")
        if re.search(r"def|triangle|Delta", spelling(note)):
            return [sign._replace(text=":=")]
        if re.search(r"!|set", spelling(note)):
            return [sign._replace(text="!=")]  # "is set equal to"
    takes_limits = any(token.kind in ("BIG", "FUNCTION") or token.text in words.MOMENTS for token in content)
    if command.text == r"\underset" and takes_limits:
        return [*content, Token("SUB", "_", command.at), *_braced(_read(note), command.at)]
    return content

"""Joining single characters into numbers, words and the names of functions."""

import itertools
import re

from derivjax.notes.text import vocabulary
from derivjax.notes.text.macros import Token, spelling
from derivjax.notes.text.passages import Position

CONNECTIVES = {"if", "for", "when", "where", "with", "and", "or", "otherwise", "else", "since", "so", "then", "st"}
_FUNCTION_IN_RUN = re.compile(r"(exp|log|tanh|sinh|cosh|sin|cos|det|diag|ln$|^ln|^tr(?=[A-Z]))")
_RUN_KINDS = {"STOP": "DIGIT", "BLANK": "SPACE"}


def function_token(word: str, at: Position) -> Token | None:
    word = word.lower()
    if word in vocabulary.USUAL_FUNCTIONS:
        return Token("WORD", rf"\mathrm{{{vocabulary.USUAL_FUNCTIONS[word]}}}", at)
    if word in vocabulary.FUNCTIONS:
        return Token("FUNCTION", vocabulary.FUNCTIONS[word], at)
    return None


def join_words(tokens: list[Token]) -> list[Token]:
    """Join digits into numbers and letters into words, and drop the spaces that do not set things apart."""
    joined: list[Token] = []
    for kind, run in itertools.groupby(tokens, lambda token: _RUN_KINDS.get(token.kind, token.kind)):
        joined += _joined(kind, list(run))
    solid: list[Token] = []
    for place, token in enumerate(joined):
        if token.kind == "SPACE":
            if re.fullmatch(r"\([\d.]+\)", spelling(joined[place + 1 : place + 4])):  # an equation's number
                solid.append(token._replace(kind="GAP"))
        elif token.text in ("max", "min") and spelling(solid[-1:]) == r"\arg":
            solid[-1] = Token("BIG", r"\arg" + token.text, token.at)
        else:
            solid.append(token)
    return solid


def _joined(kind: str, run: list[Token]) -> list[Token]:
    text, at = spelling(run), run[0].at
    if kind == "DIGIT":
        return [_number(part, at) for part in re.findall(r"\.{2,}|\d*\.\d+|\d+|\.", text)]
    if kind == "LETTER":
        return _letters(text, at)
    if kind == "SPACE":
        width = sum(token.kind == "SPACE" for token in run)
        return [Token("GAP" if width > 2 else "SPACE", " ", at)] if width else []
    if kind == "BAR" and re.fullmatch(r"(\|\|)+", text):
        return [token._replace(text="||") for token in run[::2]]
    return run


def _number(text: str, at: Position) -> Token:
    if text == ".":
        return Token("STOP", text, at)
    if text.endswith("."):
        return Token("DOTS", r"\dots", at)
    return Token("NUMBER", text, at)


def _letters(run: str, at: Position) -> list[Token]:
    """A run of letters is a function (`log`), a word (`Cost`), or a product that may hold a function (`ylog`)."""
    whole = _whole_word(run, at)
    if whole:
        return [whole]
    pieces = _FUNCTION_IN_RUN.split(run)  # letters and functions, in turn
    if len(pieces) > 1 and all(len(letters) <= 2 or letters.isupper() for letters in pieces[::2]):
        tokens = [Token("NAME", letter, at) for letter in pieces[0]]
        for function, letters in zip(pieces[1::2], pieces[2::2]):
            tokens += [Token("FUNCTION", function, at), *(Token("NAME", letter, at) for letter in letters)]
        return tokens
    is_pronounceable = re.fullmatch("[A-Za-z][a-z]{3,}", run) and re.search("[aeiou]", run[1:])
    if run in vocabulary.SHORT_WORDS - {"KL"} or is_pronounceable:
        return [Token("WORD", rf"\mathrm{{{run}}}", at)]
    return [Token("NAME", letter, at) for letter in run]


def _whole_word(run: str, at: Position) -> Token | None:
    if run in ("argmax", "argmin"):
        return Token("BIG", "\\" + run, at)
    if run == "arg":
        return Token("UNKNOWN", r"\arg", at)
    if run.lower() in ("const", "constant"):
        return Token("WORD", vocabulary.CONSTANT, at)
    if run in CONNECTIVES - {"st", "so", "or"}:
        return Token("TEXT", run, at)
    is_two_matrices = run.isupper() and len(run) <= 2  # TR, LN
    return None if is_two_matrices else function_token(run, at)

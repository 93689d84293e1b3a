"""The spellings of LaTeX that mean the same, and the kind of token that each one is."""

import unicodedata


def _commands(names: str) -> list[str]:
    return ["\\" + name for name in names.split()]


def _table(kind: str, meanings: dict[str, str]) -> dict[str, tuple[str, str]]:
    return {
        spelling: (kind, meaning) for meaning, others in meanings.items() for spelling in (meaning, *others.split())
    }


_GREEK = {
    letter: "\\" + (name if letter.islower() else name.title())
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}

# spelling: (kind of token, its one spelling from here on)
SYMBOLS = {
    **_table("NAME", {name: letter + f" \\var{name[1:]}" * letter.isupper() for letter, name in _GREEK.items()}),
    **_table("NAME", dict.fromkeys(_commands("varepsilon vartheta varkappa varpi varrho varsigma varphi"), "")),
    **_table("NAME", {r"\ell": "ℓ", r"\infty": r"∞ \infin", r"\top": r"\intercal ⊤ ᵀ", r"\dagger": "†"}),
    **_table("SIGN", {"+": "", "-": "− – —"}),
    **_table("MUL", {r"\cdot": r"· ⋅ ∙ \bullet \cdotp", r"\times": "×", "*": r"\ast \star ∗", "/": r"\div ÷"}),
    **_table("MUL", {r"\odot": r"\circ ⊙ ∘", r"\oslash": "⊘", r"\otimes": "⊗"}),
    **_table("REL", {"=": "", ":=": r"\coloneqq \coloneq \triangleq \doteq \defeq ≔ ≜ ≝", "=:": r"\eqqcolon"}),
    **_table("REL", {r"\equiv": "≡", r"\leftarrow": r"\gets \longleftarrow ←", r"\in": "∈", r"\sim": r"∼ \thicksim"}),
    **_table("REL", {"<": r"\lt", ">": r"\gt", r"\le": r"\leq \leqslant \leqq ≤", r"\ge": r"\geq \geqslant \geqq ≥"}),
    **_table("REL", {r"\ne": r"\neq ≠", r"\succ": "≻", r"\succeq": r"\succcurlyeq ⪰", r"\propto": "∝"}),
    **_table("REL", {r"\approx": r"\simeq \cong ≈", r"\to": r"\rightarrow \mapsto →", ":": r"\colon"}),
    **_table("REL", {r"\ll": r"\lesssim", r"\gg": r"\gtrsim", r"\preceq": r"\prec \preccurlyeq ⪯"}),
    **_table("REL", {r"\notin": "∉", r"\subset": r"\subseteq \supset \supseteq ⊂ ⊆", r"\perp": r"\bot ⊥"}),
    **_table("IMPLIES", {r"\Rightarrow": r"\implies \Longrightarrow \iff \Leftrightarrow \Longleftrightarrow ⇒ ⟹ ⇔ ⟺"}),
    **_table("IMPLIES", {r"\therefore": "∴", r"\longrightarrow": r"⟶ \leftrightharpoons \rightleftharpoons"}),
    **_table("TEXT", {r"\forall": r"∀ \because ∵ \exists \exist ∃"}),
    **_table("GAP", {r"\quad": r"\qquad \hfill"}),
    **_table("SEPARATOR", {",": "、", ";": "", r"\mid": "∣"}),
    **_table("STOP", {".": "。"}),
    **_table("DOTS", {r"\dots": r"\ldots \cdots \vdots \ddots \hdots \dotsc \dotsb ⋯ ⋮"}),
    **_table("OPEN", {"(": "", "[": r"\lbrack", r"\{": r"\lbrace", r"\langle": "⟨ 〈", r"\lvert": "", r"\lVert": ""}),
    **_table("CLOSE", {")": "", "]": r"\rbrack", r"\}": r"\rbrace", r"\rangle": "⟩ 〉", r"\rvert": "", r"\rVert": ""}),
    **_table("BAR", {"|": r"\vert", r"\|": r"\Vert \parallel ‖ ∥"}),
    **_table(
        "BIG", {r"\sum": "∑", r"\prod": "∏", r"\int": "∫"} | dict.fromkeys(_commands("lim argmin argmax sup inf"), "")
    ),
    **_table("OPERATOR", {r"\partial": r"\part ∂", r"\nabla": r"\bigtriangledown \triangledown ∇"}),
    **_table("FRAC", {r"\frac": r"\dfrac \tfrac \cfrac \nicefrac", r"\binom": r"\dbinom \tbinom"}),
    **_table("OVER", {r"\over": ""}),
    **_table("SQRT", {r"\sqrt": "√"}),
    **_table("POSTFIX", {"'": r"\prime ′ ’", "!": ""}),
    **_table("ROW", {"\\\\": r"\cr \newline"}),
    **{mark: (kind, mark) for kind, mark in dict(LBRACE="{", RBRACE="}", SUB="_", SUP="^", AMP="&").items()},
}

# lower-case spelling, with or without a backslash: the function
FUNCTIONS = {
    **{name: name for name in "exp log ln sin cos tan sinh cosh tanh arctan arcsin arccos erf sqrt abs sign".split()},
    **{name: name for name in "max min tr det diag sech".split()},
    **{"sgn": "sign", "trace": "tr"},
}
# Functions that a page may define in its own way. If it does not, they have their usual meaning.
USUAL_FUNCTIONS = {name: name for name in "sigmoid softmax softplus relu logit logsumexp mean digamma".split()}
USUAL_FUNCTIONS |= {"sigm": "sigmoid", "logistic": "sigmoid", "lse": "logsumexp"}
# Runs of letters this short are products unless they are listed here.
SHORT_WORDS = {"net", "out", "err", "var", "Var", "Cov", "cov", "MSE", "SSE", "RSS", "NLL", "ELBO", "KL"}
CONSTANT = r"\mathrm{const}"  # as in "+ const"
DIVERGENCE = r"\mathrm{KL}"

BOLD = _commands("mathbf boldsymbol bm pmb bold mathbfit symbf textbf vec overrightarrow vb")
ALPHABETS = {r"\mathcal": r"\mathcal", r"\mathscr": r"\mathcal", r"\mathbb": r"\mathbb", r"\Bbb": r"\mathbb"}
ALPHABETS |= {r"\mathbbm": r"\mathbb", r"\mathds": r"\mathbb", r"\mathfrak": r"\mathfrak"}
ACCENTS = {accent: accent for accent in _commands("hat bar tilde dot ddot check underline")}
ACCENTS |= {r"\widehat": r"\hat", r"\overline": r"\bar", r"\widetilde": r"\tilde"}
UPRIGHT = _commands("text textrm textit textsf texttt textnormal mbox mathrm mathit mathsf mathtt operatorname")
SWITCHES = {r"\bf": r"\mathbf", r"\rm": r"\mathrm", r"\it": r"\mathit", r"\sf": r"\mathsf", r"\cal": r"\mathcal"}

SPACES = {*_commands(", : ; > enspace thinspace space"), "\\ ", "\\\n", "~"}
SIZERS = {size + side for size in _commands("big Big bigg Bigg") for side in ("", "l", "r", "m")}
SIZERS |= set(_commands("left right middle"))
SILENT = set(
    _commands(
        "! displaystyle textstyle scriptstyle limits nolimits nonumber nn non notag mathop mathrel mathbin hline "
        "small large Large LARGE huge Huge normalsize footnotesize qed square blacksquare checkmark strut allowbreak "
        "xspace qedhere displaybreak protect relax pause centering noindent boldmath mathord scriptsize tiny mathstrut"
    )
)
ERASED = _commands(
    "tag label color hspace vspace phantom vphantom hphantom eqref require ref cite footnote leftroot uproot"
)  # with their argument
WRAPPERS = _commands(
    "boxed underbrace overbrace underbracket overbracket cancel bcancel xcancel smash mathclap mathllap mathrlap "
    "substack ensuremath lefteqn alert emph fbox framebox shoveleft shoveright displaylines"
)
SECOND_ARGUMENT = _commands("textcolor colorbox overset underset stackrel cancelto")  # the first only decorates
ENVIRONMENTS_WITH_ARGUMENT = ("array", "alignat", "alignedat", "xalignat", "IEEEeqnarray", "empheq")

DEFINERS = _commands(
    "newcommand renewcommand providecommand DeclareRobustCommand def gdef let "
    "DeclareMathOperator DeclarePairedDelimiter"
)
# Macros that renderers or common packages provide. A page's own definition replaces them.
MACROS = {
    r"\R": (0, r"\mathbb{R}"),
    r"\reals": (0, r"\mathbb{R}"),
    r"\xlongequal": (1, r"\overset{#1}{=}"),
    r"\T": (0, r"\top"),
    r"\inner": (2, r"\langle #1, #2 \rangle"),
    r"\vartriangle": (0, r"\Delta"),
    r"\triangle": (0, r"\Delta"),
    r"\bigtriangleup": (0, r"\Delta"),
    r"\d": (0, r"\mathrm{d}"),
    **dict.fromkeys(_commands("red green blue orange purple pink gray"), (1, "#1")),
    r"\tran": (0, r"^\top"),
    r"\E": (0, r"\mathbb{E}"),
    r"\Pr": (0, "P"),
    r"\KL": (0, r"\mathrm{KL}"),
    r"\Var": (0, r"\mathrm{Var}"),
    r"\Cov": (0, r"\mathrm{Cov}"),
    r"\iint": (0, r"\int"),
    r"\iiint": (0, r"\int"),
    r"\setcounter": (2, ""),
    r"\addtocounter": (2, ""),
    r"\stepcounter": (1, ""),
    r"\numberthis": (0, ""),
    r"\intertext": (1, r"\\"),
    r"\shortintertext": (1, r"\\"),
    r"\pdv": (2, r"\frac{\partial #1}{\partial #2}"),
    r"\dv": (2, r"\frac{d #1}{d #2}"),
    r"\dd": (0, r"\mathrm{d}"),
    r"\norm": (1, r"\lVert #1 \rVert"),
    r"\abs": (1, r"\lvert #1 \rvert"),
}

DIFFERENTIALS = ("d", r"\mathrm{d}")
EXPECTATIONS = {"E", r"\mathbf{E}", r"\mathbb{E}"}
COVARIANCES = {r"\mathrm{Cov}", r"\mathrm{cov}"}
MOMENTS = {*EXPECTATIONS, *COVARIANCES, r"\mathbb{V}", r"\mathrm{Var}", r"\mathrm{var}"}
FUNCTIONALS = {r"\lim": "limits"}
FUNCTIONALS |= dict.fromkeys([*_commands("argmin argmax sup inf"), "max", "min"], "optimisation problems")
# Commands that are understood, and that no sampling can check.
OUT_OF_REACH = {
    r"\oint": "contour integrals",
    **dict.fromkeys([*_commands("pm mp"), "±"], "formulas with two signs"),
}


def usual_function(name: str) -> str | None:
    r"""The "softmax" of the name `\mathrm{softmax}`."""
    return USUAL_FUNCTIONS.get(name.removeprefix(r"\mathrm{").removesuffix("}"))

"""Builds the site: `sphinx-build -W docs site`.

The pages are plain Markdown that reads well in the repository. What the site needs besides is done here.
"""

import importlib.metadata
import re
import shutil
from pathlib import Path

from docutils import nodes

from derivjax.notes.output.typeset import typeset
from derivjax.notes.text.macros import Macros, split_tex

project = "derivjax"
release = importlib.metadata.version("derivjax")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
html_theme = "furo"
html_title = f"derivjax {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]

DOCS = Path(__file__).parent
ROOT = DOCS.parent
# Sphinx reads only below its own folder, so these pages are copied there.
OUTSIDE = [*ROOT.glob("derivjax/handbook/*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("C*.md")]
RESULTS = "Report Mistake Fix NotesReport ClaimReport Notes Result Summary Benchmark".split()
SECTION = re.compile(r"(Args|Attributes|Raises|Returns):")


def copy_outside_pages(app):
    shutil.rmtree(DOCS / "included", ignore_errors=True)
    for page in OUTSIDE:
        copy = DOCS / "included" / page.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(page.read_text("utf-8").replace("](docs/", "](../"), "utf-8")


def adapt_page(app, name, source):
    """Links lead to those copies, and each table on the front page also fills the sidebar."""
    if not name.startswith("included/"):
        source[0] = re.sub(r"\]\(\.\./([\w/]+\.md)", r"](included/\1", source[0])
    if name == "index":
        source[0] = re.sub(r"^## (.*?)\n.*?(?=^## |\Z)", with_toctree, source[0], flags=re.DOTALL | re.MULTILINE)
    elif name.endswith("handbook/README"):
        source[0] += toctree("", source[0])


def with_toctree(section):
    return section[0] + toctree(section[1], section[0])


def toctree(caption, text):
    pages = re.findall(r"^\| \[[^]]*\]\(([\w/-]+\.md)\)", text, re.MULTILINE)
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", "", ""])


def adapt_docstring(app, kind, name, member, options, lines):
    """Docstrings are written for `help`: formulas and aligned columns keep their layout, and no sign is markup."""
    paragraphs = "\n".join(lines).strip("\n").split("\n\n")
    lines[:] = "\n\n".join(map(as_markup, paragraphs)).split("\n")


def as_markup(paragraph):
    is_laid_out = paragraph.startswith(" ") or re.search(r"\S {2,}\S", paragraph)
    if is_laid_out and not SECTION.match(paragraph):
        return "::\n\n" + re.sub(r"(?m)^", "    ", paragraph)
    pieces = paragraph.split("`")
    pieces[::2] = [re.sub(r"[|\\]|\*(?!\*?(args|kwargs):)|_(?!\w)", r"\\\g<0>", prose) for prose in pieces[::2]]
    return "`".join(pieces)


def skip_field(app, kind, name, member, skip, options):
    """A named tuple's fields are described in its class's docstring."""
    return True if str(getattr(member, "__doc__", "")).startswith("Alias for field") else None


def adapt_signature(app, kind, name, member, options, signature, returns):
    """Users read a result, and never make one."""
    return ("", None) if name.rpartition(".")[2] in RESULTS else None


def write_math(translator, node):
    """As MathML, so that the site needs no script and no network."""
    is_display = isinstance(node, nodes.math_block)
    formula = typeset(Macros().expand(split_tex(node.astext())), {}, is_display)
    if formula is None:
        raise ValueError(f"This formula cannot be typeset: {node.astext()}")
    translator.body.append(f'<div class="formula">{formula}</div>' if is_display else formula)
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    app.connect("builder-inited", copy_outside_pages)
    app.connect("source-read", adapt_page)
    app.connect("autodoc-skip-member", skip_field)
    app.connect("autodoc-process-signature", adapt_signature)
    app.connect("autodoc-process-docstring", adapt_docstring, priority=100)

"""The marked-up page and the annotations for GitHub."""

from html.parser import HTMLParser

import pytest

from derivjax.cli import main

NOTES = r"""# A <b>title</b>

<script>alert(1)</script> and <img src=x onerror=alert(1)>

$$\frac{d}{dx} x^3 = 3x^2 = 3x$$

$$\href{https://example.org}{x} + \text{<i>} = \oint x$$
"""


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(write, tmp_path):
    assert main(["check", "--html", str(tmp_path / "page.html"), str(write(NOTES))]) == 1
    return Tags((tmp_path / "page.html").read_text(encoding="utf-8"))


def test_each_sign_is_marked_within_typeset_mathematics(page):
    marked = [attributes["data-verdict"] for _, attributes in page.tags if "data-verdict" in attributes]
    assert marked == ["pass", "fail", "unchecked"]
    assert "mfrac" in [tag for tag, _ in page.tags]
    assert "Counterexample" in page.text


def test_the_authors_text_stays_text_and_nothing_is_loaded(page):
    names = [tag for tag, _ in page.tags]
    assert (names.count("script"), {"img", "i", "link"} & set(names)) == (1, set())
    assert "<script>alert(1)</script>" in page.text
    assert all(attributes.get("href", "#").startswith("#") and "src" not in attributes for _, attributes in page.tags)


def test_the_page_is_not_written_over_a_file_of_notes(write):
    first, second = write(NOTES, "first.md"), write(NOTES, "second.md")
    with pytest.raises(SystemExit):
        main(["check", "--html", str(first), str(second)])
    assert first.read_text() == NOTES


def test_annotations_give_the_place_and_obey_nothing_in_the_notes(write, capsys):
    path = write("::error ::mine $$\\frac{d}{dx} x^2 = x$$", "a,b.md")
    assert main(["check", "--github", str(path)]) == 1
    lines = capsys.readouterr().out.splitlines()
    (annotation,) = [line for line in lines if line.startswith("::error")]
    assert annotation.startswith(f"::error file={str(path).replace(',', '%2C')},line=1,col=35,title=")
    assert "%0ACounterexample" in annotation
    start = next(n for n, line in enumerate(lines) if line.startswith("::stop-commands::"))
    end = lines.index(f"::{lines[start].split('::')[2]}::")
    assert all("mine" not in line for line in lines[:start] + lines[end:])

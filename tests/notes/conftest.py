import pytest

from derivjax.notes import check_notes


@pytest.fixture
def write(tmp_path):
    """Saves text, or bytes as they are, as a file of notes."""

    def write(content, name="notes.md"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def check(write):
    return lambda content, name="notes.md": check_notes(write(content, name), raise_exception=False)


@pytest.fixture
def verdicts(check):
    """The verdicts on some notes, as one string: "pass fail doubted"."""
    return lambda content, name="notes.md": " ".join(claim.label for claim in check(content, name).claims)

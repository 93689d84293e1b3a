import pytest

from derivjax.check import verdict


@pytest.fixture
def without_edits(monkeypatch):
    """Turns the search for an edit off. A test that asks for this says why."""
    monkeypatch.setattr(verdict, "find_fix", lambda *_: None)

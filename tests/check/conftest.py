import pytest

from derivjax.check.explain import claims


@pytest.fixture
def without_edits(monkeypatch):
    """Turns the search for an edit off. A test that asks for this says why."""
    monkeypatch.setattr(claims, "find_fix", lambda *_: None)

import pytest

from derivjax.check.diagnose.fixes import search


@pytest.fixture(autouse=True)
def no_search_for_edits(request, monkeypatch):
    """Hundreds of checks here fail on purpose. Only the tests of the search pay for it."""
    if not getattr(request.module, "SEARCHES", False):
        monkeypatch.setattr(search, "WORK", 0)

import pytest

from dspy_cevolve.report import page


@pytest.fixture(scope="module")
def without_figures():
    """They take most of a report's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "inline_svg", lambda *arguments: "")
        yield

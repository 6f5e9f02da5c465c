import pytest

from dspy_cevolve.lm import backoff


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_WAIT", 0.002)
    monkeypatch.setattr(backoff, "LONGEST_WAIT", 0.064)

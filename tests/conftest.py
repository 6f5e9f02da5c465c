import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers fill the cores, and NumPy's idle threads would spin
gc.set_threshold(10_000, 20, 50)  # a full collection walks every library that any test has imported
# A background job starts with SIGINT ignored, and the Ctrl-C tests and their child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """A worker takes whole files. With the quick ones last, none is left to run a slow one alone at the end."""
    items.sort(key=lambda item: bool(item.get_closest_marker("quick")))


@pytest.fixture(scope="session", autouse=True)
def private_dspy_cache():
    import dspy

    dspy.configure_cache(enable_disk_cache=False)


@pytest.fixture(autouse=True)
def forgotten_servers():
    """The process remembers what the server at an address refused, and a later test's server may get the same port."""
    from dspy_cevolve._util import refused_options

    yield
    refused_options._models.clear()


@pytest.fixture
def without_report(monkeypatch):
    """As on a core-only install. It also spares a test the seconds that the figures take."""
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("CEVOLVE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the benchmark data in {folder}; set CEVOLVE_DATA to its folder")
    return folder

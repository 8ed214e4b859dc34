"""Fixtures, markers and test order for all tiers."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import shared
from tests.support.browsers import open_browser_page
from tests.support.kernel_locks import install_kernel_locks
from tests.support.requirements import skip_if_missing

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # xdist's workers already use all cores.
gc.set_threshold(50_000)  # Importing torch and transformers creates a million objects.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

# xdist hands out test files in this order. A long one at the end would leave other workers idle.
LONGEST_FILES = (
    "system/test_slurm.py",
    "system/test_workflow.py",
    "system/test_fairseq.py",
    "system/test_incremental.py",
    "system/test_live_page.py",
    "system/test_tutorial.py",
)
TIERS = ("system", "integration", "unit")
SLOW_FIXTURES = {"data_directory", "hub_access", "chromium_page", "browser_page"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def get_rank(item):
        tier = item.path.parent.name
        name = f"{tier}/{item.path.name}"
        return TIERS.index(tier), (*LONGEST_FILES, name).index(name)

    for item in items:
        if "data_directory" in item.fixturenames:
            item.add_marker(pytest.mark.data)
        if item.path.parent.name == "system" or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=get_rank)
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _configure_shared_directory(tmp_path_factory):
    """Choose the directory that xdist's workers share, and keep simulflow's user cache in it."""
    directory, session_pid = tmp_path_factory.getbasetemp(), os.getpid()
    if os.getenv("PYTEST_XDIST_WORKER"):
        directory, session_pid = directory.parent, os.getppid()
    shared.session = shared.Session(directory, session_pid)
    install_kernel_locks(shared.session.lock_directory)
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(directory / "cache")


@pytest.fixture(scope="session")
def data_directory():
    """Public corpora, which the project does not ship."""
    directory = Path(os.getenv("SIMULFLOW_DATA", "unset")).absolute()
    skip_if_missing((directory / "alignment").is_dir(), "SIMULFLOW_DATA, with the public files")
    return directory


@pytest.fixture
def hub_access():
    skip_if_missing(not os.getenv("HF_HUB_OFFLINE"), "the Hugging Face hub")


def has_outage_marker(request):
    return bool(request.node.get_closest_marker("server_outage"))


@pytest.fixture
def chromium_page(request):
    with open_browser_page("chromium", allow_outage=has_outage_marker(request)) as page:
        yield page


@pytest.fixture(params=["chromium", "firefox"])
def browser_page(request):
    with open_browser_page(request.param, allow_outage=has_outage_marker(request)) as page:
        yield page


@pytest.fixture(scope="session")
def make_training_run():
    """`make_training_run(kind, directory, **settings)` builds a run on the reordering corpus."""
    from tests.support.models import build_training_run

    return build_training_run


@pytest.fixture(scope="session")
def trained_models():
    """A model directory per policy. Each is trained on first access, and must not be modified."""
    from tests.support.models import TrainedModels

    return TrainedModels()

import gc
import os
import random
import re
from pathlib import Path

import pytest
from hypothesis import settings

import tff_fedopt

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Compiling and collecting garbage would otherwise take most of the tests' time.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes "
    "--xla_cpu_parallel_codegen_split_count=1",
)
# huggingface_hub's HTTP client overflows on a timeout of more than 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.getenv("HF_HUB_ETAG_TIMEOUT", "10")), 10**6))
os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))  # fetched once
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(50_000, 20, 20)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Slow tests with a quicker neighbour, which only `TESTS=all` runs.
_SLOW = re.compile("|".join(Path(__file__).with_name("slow.txt").read_text().split()))


def pytest_collection_modifyitems(items):
    if os.getenv("TESTS") != "all":
        items[:] = [item for item in items if not _SLOW.search(item.name)]


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Keeps every test off the user's own data and cache."""
    home = tmp_path_factory.mktemp("home")
    os.environ.update(XDG_CACHE_HOME=str(home / "cache"), TFDS_DATA_DIR=str(home / "tfds"))


@pytest.fixture(autouse=True)
def _threads_backend():
    """A test that trains by flags leaves their backend installed."""
    tff_fedopt.set_execution_context("threads")


@pytest.fixture(autouse=True)
def _initial_weights():
    """Keras 3 seeds its initialisers from Python's generator."""
    random.seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    from tff_fedopt.data import sample_files

    folder = tmp_path_factory.mktemp("sample")
    sample_files.write_all(folder)
    return folder


@pytest.fixture
def shallow_resnet(monkeypatch):
    """The same kinds of layer in two blocks, since eight take minutes to compile."""
    from tff_fedopt.models import resnet

    monkeypatch.setitem(resnet.BLOCKS, "resnet18", (1, 1))

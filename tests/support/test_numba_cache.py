"""Compiled loops are kept between runs, but never when stale or damaged."""

import importlib
import sys

import numba
import pytest

from tff_fedopt.support.internals import numba_cache

FILES = {
    "__init__.py": "",
    "kernel.py": "from edited.middle import FACTOR\ndef scale(x): return FACTOR * x\n",
    "middle.py": "from edited import leaf\nFACTOR = leaf.FACTOR\n",
    "leaf.py": "FACTOR = 2\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """As a new process would: gives `scale(10)`, and whether its code came from the cache."""
    (package := tmp_path / "edited").mkdir()
    for name, text in FILES.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba_cache, "_PACKAGE", package)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def run():
        numba_cache._stamp_of.cache_clear()
        for name in [name for name in sys.modules if name.partition(".")[0] == "edited"]:
            del sys.modules[name]
        kernel = numba_cache.cfunc(importlib.import_module("edited.kernel").scale, "int64(int64)")
        return kernel.ctypes(10), bool(kernel.cache_hits)

    assert [run(), run()] == [(20, False), (20, True)]
    return run


def test_an_edit_two_imports_away_is_noticed(run, tmp_path):
    (tmp_path / "edited/leaf.py").write_text("FACTOR = 3\n")
    assert [run(), run()] == [(30, False), (30, True)]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.nb[ic]", lambda data: b""),
        ("*.nbi", lambda data: data[:-20]),
        ("*.nbc", lambda data: data[:900] + b"\xff" * 50 + data[950:]),
    ],
)
def test_a_damaged_cache_is_compiled_again_and_mended(run, tmp_path, files, damage):
    for path in tmp_path.rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(20, False), (20, True)]

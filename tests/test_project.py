"""The project's own files stay in step with each other."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools import build_file, keywords, reference


def test_the_build_file_lists_the_files_that_are_there():
    assert (ROOT / "BUILD").read_text() == build_file.text(), "run: make build-file"


def test_the_pins_satisfy_the_declared_dependencies():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for declared in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]
    ):
        assert pins[canonicalize_name(declared.name)] in declared.specifier
    assert pins["tensorflow-federated"] == "0.87.0"


def test_set_up_says_why_it_cannot_run_on_another_platform(tmp_path):
    (tmp_path / "uname").write_text('#!/bin/sh\n[ "$1" = -s ] && echo Darwin || echo arm64\n')
    (tmp_path / "uname").chmod(0o755)
    done = subprocess.run(
        ["bash", ROOT / "tools/environment.sh", "install"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 1 and "only for Linux on x86-64, and this is Darwin arm64" in done.stderr
    )


def test_the_reference_page_is_that_of_the_docstrings():
    assert (ROOT / "docs/reference.md").read_text() == reference.text(), "run: make reference"
    assert (ROOT / "tff_fedopt/commands/keywords.py").read_text() == keywords.text()


def test_what_a_bundle_imports_is_linted_for_python_3_12():
    program = """
import sys, tff_fedopt.cli.bundled, tff_fedopt.experiment.events
print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("tff_fedopt")))
"""
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    patterns = " ".join(settings["per-file-target-version"])
    linted = subprocess.check_output(["bash", "-c", f"echo {patterns}"], cwd=ROOT, text=True)
    assert len(imported) > 20
    assert not {Path(file).relative_to(ROOT).as_posix() for file in imported} - set(linted.split())

"""The docs' examples run, and their flags and links exist."""

import re

import pytest
from helpers import ROOT

from tff_fedopt.cli.main import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    names = {}
    exec("\n".join(blocks), names)
    assert names["epsilon"] > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for command, line in re.findall(r"tff-fedopt (\w+)((?:[^\n`\\]|\\\n)*)", text):
        known = {option.name for option in COMMANDS[command].OPTIONS} | {"flagfile", "help"}
        assert set(re.findall(r"--(\w+)", line)) <= known

"""The docs' examples run, and their flags and links exist."""

import re
import shlex

import nbclient
import nbformat
import pytest
from helpers import ROOT

from tff_fedopt.cli.main import COMMANDS, main
from tools import notebook

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


VISITS = "hospital,age,ward,admitted,outcome\n" + "".join(
    f"h{n % 3},{20 + n % 60},{['ICU', 'Surgery'][n % 2]},2024-01-{1 + n % 28:02},"
    f"{['home', 'stayed'][n % 60 > 30]}\n"
    for n in range(300)
)


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S))


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if "tff-fedopt " in blocks(page, "sh") or blocks(page, "python")
        if page.stem != "walkthrough"  # its code is the notebook's, and studies.md has its command
    ],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch, sample_data):
    """Each command as written, but cut short, on sample data, and with trials in this process."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "visits.csv").write_text(VISITS)
    (tmp_path / "my.flags").write_text("--task=digits\n")
    lines = re.findall(r"^tff-fedopt (.*)", blocks(page, "sh").replace("\\\n", ""), re.M)
    for command, *flags in map(shlex.split, lines):
        known = {option.name for option in COMMANDS[command].OPTIONS}
        short = {"total_rounds": 1, "seeds": 0, "tune": 1} | (
            {"workers": 0} if "seeds" in known else {}
        )
        if "--task=emnist_character" in flags:
            short |= {"data_dir": sample_data, "emnist_character_model_id": "logistic"}
        if command == "report":
            main(["train", "--task=digits", "--total_rounds=1"])
        flags = [flag.replace("0.1,1,100", "0.1") for flag in flags]
        main([command, *flags, *(f"--{k}={v}" for k, v in short.items() if k in known)])
    names = {}
    exec(blocks(page, "python"), names)
    if page.name == "tasks.md":
        assert len(names["outcomes"]) == 2 and set(names["outcomes"]) <= {"home", "stayed"}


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


def test_the_notebook_runs_in_a_kernel_and_shows_its_results(tmp_path):
    text = (ROOT / "docs/walkthrough.ipynb").read_text()
    assert text == notebook.text(), "run: make reference"
    shorter = {"rounds=100": "rounds=2", "tune=12": "tune=1", "range(5)": "[0]", "0.1, 1, 100": "1"}
    for long, short in shorter.items():
        text = text.replace(long, short)
    pages = nbformat.reads(text, 4)
    nbclient.execute(pages, cwd=tmp_path, timeout=300)
    shown = [output for cell in pages.cells for output in cell.get("outputs", ())]
    assert not [output for output in shown if output.get("name") == "stderr"]
    kinds = {kind: data for output in shown for kind, data in output.get("data", {}).items()}
    assert "image/png" in kinds and "FedAdam + SCAFFOLD" in kinds["text/html"]
    assert r"\bottomrule" in shown[-1]["text"]

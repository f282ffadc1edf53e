"""Prints docs/walkthrough.ipynb, from the page of that name."""

import json
import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/walkthrough.md"


def text() -> str:
    cells = []
    for number, part in enumerate(re.split(r"```python\n(.*?)```", PAGE.read_text(), flags=re.S)):
        code = {"cell_type": "code", "execution_count": None, "outputs": []}
        kind = code if number % 2 else {"cell_type": "markdown"}
        source = part.strip().splitlines(keepends=True)
        cells += [{**kind, "id": f"cell-{number}", "metadata": {}, "source": source}] * bool(source)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook = {"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    print(text(), end="")

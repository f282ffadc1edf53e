"""The table as a paper has it: a row for each algorithm, and a column for each condition."""

import itertools
import math
from collections.abc import Sequence

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from tff_fedopt.studies.table import with_interval

_MOST_COLUMNS = 4


def tabular(table: pd.DataFrame, headings: Sequence[str], metric: str, about: str) -> str:
    """`headings` has each row's condition. Further conditions go in further blocks."""
    cells = table.assign(heading=headings).set_index(["algorithm", "heading"])
    labels, columns = table["algorithm"].unique(), list(dict.fromkeys(headings))
    width = math.ceil(len(columns) / math.ceil(len(columns) / _MOST_COLUMNS))
    sections = {f"Test {metric}": "test", "Paired difference from the first": "difference"}
    sections |= {"Privacy spent (ε)": "epsilon"}
    blocks = []
    for group in itertools.batched(columns, width, strict=False):
        for title, name in sections.items():
            if name in cells and (name == "test" or cells[name].notna().any()):
                heads = group if name == "test" else [""] * len(group)
                lines = [_line([rf"\emph{{{_text(title)}}}", *map(_text, heads)]), r"\midrule"]
                for label in labels:
                    row = [_cell(cells, (label, heading), name) for heading in group]
                    lines += [_line([_text(label), *row])] * (name == "test" or any(row))
                blocks.append("\n".join(lines))
    body = "\n\\midrule\n".join(blocks)
    return (
        f"% Needs \\usepackage{{booktabs}}. {' '.join(about.split())}\n"
        f"\\begin{{tabular}}{{l{'c' * width}}}\n\\toprule\n{body}\n\\bottomrule\n\\end{{tabular}}\n"
    )


def _cell(cells: pd.DataFrame, place: tuple[str, str], name: str) -> str:
    if place not in cells.index:
        return ""
    row = cells.loc[place]
    if pd.isna(row[name]):
        return "diverged" if name == "test" and row["diverged"] else ""
    half, like = row.get(f"{name} ci", math.nan), None if name == "epsilon" else row["test"]
    number = with_interval(row[name], half, signed=name == "difference", like=like)
    number = number.replace("±", r"\pm")
    return rf"$\mathbf{{{number}}}$" if name == "test" and row["best"] else f"${number}$"


def _line(cells: Sequence[str]) -> str:
    return "{}" + " & ".join(cells) + r" \\"  # the braces keep a leading [ or * from being read


def _text(text: str) -> str:
    """Users' text stays text."""
    plain = " ".join(text.split())
    return unicode_to_latex(plain, unknown_char_policy="unihex", unknown_char_warning=False)

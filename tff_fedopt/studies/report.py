"""Writes a report: its table as CSV and LaTeX, its figures, and a page with all of them."""

import base64
import collections
import dataclasses
import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tff_fedopt.errors import InputError
from tff_fedopt.studies import figure_data, figures, latex, results, table
from tff_fedopt.studies.results import VALIDATION, Row
from tff_fedopt.support import files, plugins
from tff_fedopt.training.tables import as_cell

_MOST_DRAWN = 60
_STYLE: Any = {
    "axes.formatter.min_exponent": 4,  # a log axis says 0.6, and not 6 x 10^-1
    "axes.titlesize": "medium",
    "font.size": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # TrueType: many publishers refuse the default, Type 3
}
_BANDS = "Bands are 95% intervals over seeds, and a star marks the best."
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
  body {{ font: 16px/1.5 Georgia, serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
  table {{ border-collapse: collapse; border-block: 2px solid; font-size: 0.9rem; }}
  th, td {{ padding: 0.2rem 0.6rem; text-align: right; border: 0; }}
  td {{ white-space: nowrap; }}
  thead {{ border-bottom: 1px solid; }}
  th:first-child, td:first-child {{ text-align: left; }}
  figure {{ margin: 2.5rem 0; }}
  img {{ max-width: 100%; }}
  .wide {{ overflow-x: auto; }}
</style>
<h1>{title}</h1>
<p>{about}</p>
<div class="wide">{table}</div>
{figures}
</html>
"""


@dataclasses.dataclass(frozen=True)
class Report:
    """What a study found. It prints as its table, also in a notebook.

    Attributes:
      table: as in `table.csv`.
      folder: has that, `table.tex`, the figures and `report.html`.
      best: of a sweep, its winner under each condition, as a `Run`.
    """

    table: pd.DataFrame
    folder: Path
    _text: pd.DataFrame
    _about: str
    best: Sequence[Any] = ()
    _closing: Sequence[str] = ()

    def __repr__(self) -> str:
        lines = [textwrap.fill(self._about, 100), f"Report: {self.folder / 'report.html'}"]
        return "\n".join([self._text.to_string(index=False), *lines, *self._closing])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in [self._about, *self._closing])
        return self._text.to_html(index=False, border=0) + lines


def write(
    rows: Sequence[Row],
    folder: Path,
    *,
    metric: str | None = None,
    target: float | None = None,
    last_rounds: int | None = None,
    label: Mapping[str, str] | None = None,
    figure_width: float = 7.0,
    remark: str = "",
) -> Report:
    rows, names = results.told_apart(rows), table.Names(label or {})
    renamed = {table.Names({}).in_full(row): names.in_full(row) for row in rows}
    for name, count in collections.Counter(renamed.values()).items():
        if count > 1:
            raise InputError(f"--label calls {count} rows {name}. Give each a name of its own.")
    metric = results.choose_metric([run for row in rows for run in row.runs], metric)
    numbers = table.of(rows, metric, target, last_rounds, names)
    text = table.as_text(numbers, list(rows[0].condition), names)
    data = " | ".join(dict.fromkeys(row.runs[0].summary["data"] for row in rows))
    about = " ".join(filter(None, [f"Data: {data}.", *_about(rows, metric, target), remark]))
    _save_csv(numbers, folder / "table.csv")
    with files.replacing(folder / "table.tex") as draft:
        headings = [names.of_values(row.condition) for row in rows]
        draft.write_text(latex.tabular(numbers, headings, names(metric), about), encoding="utf-8")
    canvas = figures.Canvas(figure_width, data.partition(";")[0].replace("$", r"\$"))
    with matplotlib.rc_context(_STYLE):
        drawn = [_embedded(*figure, folder) for figure in _figures(rows, metric, names, canvas)]
    page = _PAGE.format(
        title=html.escape(f"Federated optimisation on {rows[0].settings['task']}"),
        about=html.escape(about),
        table=text.to_html(index=False, border=0),
        figures="\n".join(drawn),
    )
    with files.replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    return Report(numbers, folder, text, about)


def _about(rows: Sequence[Row], metric: str, target: float | None) -> Iterator[str]:
    yield f"The metric is {metric}: its mean over seeds, ± the 95% interval."
    if len(rows) > 1:
        is_sweep = any(row.entry.is_best is not None for row in rows)
        yield "A difference is from the first row of its condition, paired by seed."
        yield (
            f"A star marks the {'choice by loss, never on test data' if is_sweep else 'best mean'}."
        )
    settings, redrawn = rows[0].settings, ["cohorts", "batches", "dropout"]
    if not (settings.get("initial_weights") or plugins.is_model_file(settings.get("model", ""))):
        redrawn.insert(0, "initial weights")
    if settings.get("client_datasets_random_seed") is not None:
        redrawn.remove("cohorts")
    if "holdout" in settings and settings.get("data_seed") is None:
        redrawn.append("the split of the data (unless --data_seed)")
    yield f"A seed redraws {', '.join(redrawn[:-1])} and {redrawn[-1]}."
    if tuned := [row for row in rows if row.tuning]:
        seed = tuned[0].tuning[0].settings["seed"]
        yield f"Each row was tuned by {max(len(r.tuning) for r in tuned)} trials on seed {seed}."
    if edges := [row for row in rows if row.entry.edges]:
        yield (
            f"In {len(edges)} of them, a tuned value is at the edge of those tried: see study.json."
        )
    if target is not None:
        yield f"The target is {target:g} in validation; a dash means that a seed missed it."
    if len(rows) > _MOST_DRAWN:
        yield f"Curves and spreads show the first {_MOST_DRAWN} of the {len(rows)} rows."


def _figures(
    rows: Sequence[Row], metric: str, names: table.Names, canvas: figures.Canvas
) -> Iterator[tuple[str, Figure, pd.DataFrame, str]]:
    def literal(data: pd.DataFrame) -> pd.DataFrame:
        """Users' text is no formula."""
        return data.map(lambda v: v.replace("$", r"\$") if isinstance(v, str) else v)

    def axis(split: str, name: str) -> str:
        return f"{split} {names(name)}".strip().replace("$", r"\$")

    shown, drift = rows[:_MOST_DRAWN], "client_work/diagnostics/client_drift"
    for name, column, y, caption in (
        ("curves", VALIDATION + metric, axis("Validation", metric), "Learning curves."),
        ("loss", VALIDATION + "loss", axis("Validation", "loss"), "The loss."),
        ("drift", drift, "Client drift", "How far clients' models end from their mean."),
    ):
        data = figure_data.curves(shown, column, metric, names)
        if not data.empty and (name, metric) != ("loss", "loss"):
            figure = canvas.lines(literal(data), axis("", "Round"), y)
            yield name, figure, data.rename(columns={"x": "round"}), f"{caption} {_BANDS}"
    for name, split in figure_data.varied(rows).items():
        data = figure_data.against(rows, name, split, metric, names)
        figure = canvas.lines(
            literal(data), axis("", name), axis(split.title(), metric), at_points=True
        )
        caption = f"The final model against {names(name)}. {_BANDS}"
        yield f"against_{name}", figure, data.rename(columns={"x": name}), caption
    data = figure_data.spread(shown, metric, names)
    caption = "The final model over clients. Bars are 95% intervals over seeds."
    yield "spread", canvas.spread(literal(data), axis("Test", metric)), data, caption
    if not (data := figure_data.rates(rows, metric, names)).empty:
        caption = "Validation by learning rates, at the best of any other settings. An x diverged."
        yield "rates", canvas.heat_maps(literal(data), axis("Validation", metric)), data, caption


def _embedded(name: str, figure: Figure, data: pd.DataFrame, caption: str, folder: Path) -> str:
    _save_csv(data, folder / f"{name}.csv")
    for kind in ("png", "pdf"):
        with files.replacing(folder / f"{name}.{kind}") as draft:
            figure.savefig(draft, dpi=180)
    image = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    size = f'width="{figure.get_figwidth() * 125:.0f}"'
    tag = f'<img alt="{html.escape(caption)}" {size} src="data:image/png;base64,{image}">'
    return f"<figure>{tag}<figcaption>{html.escape(caption)}</figcaption></figure>"


def _save_csv(frame: pd.DataFrame, path: Path) -> None:
    with files.replacing(path) as draft:
        frame.map(as_cell).to_csv(draft, index=False)

"""A table, figures and one self-contained page, from finished runs."""

import base64
import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tff_fedopt.studies import figures, results
from tff_fedopt.studies.results import VALIDATION, Run
from tff_fedopt.support import files
from tff_fedopt.training.tables import as_cell

_MOST_CURVES = 13
_STYLE: Any = {"axes.formatter.min_exponent": 4}  # a log axis says 0.6, and not 6 x 10^-1
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
  body {{ font: 16px/1.5 Georgia, serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
  table {{ border-collapse: collapse; border-block: 2px solid; font-size: 0.9rem; }}
  th, td {{ padding: 0.2rem 0.6rem; text-align: right; border: 0; }}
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


def write(
    groups: dict[str, list[Run]],
    folder: Path,
    *,
    tuning: Sequence[Run] = (),
    metric: str | None = None,
    target: float | None = None,
    last_rounds: int | None = None,
) -> str:
    """Gives the table as text. `tuning` runs go only into the heat maps."""
    runs = [run for group in groups.values() for run in group]
    metric = results.choose_metric(runs, metric)
    table, data = results.table(groups, metric, target, last_rounds), runs[0].summary["data"]
    _save_csv(table, folder / "table.csv")
    shown = dict(list(groups.items())[:_MOST_CURVES])
    drawn = _figures(shown, results.rate_grid([*runs, *tuning], metric), metric, data, folder)
    about = (
        f"Data: {data}. The metric is {metric}; each figure is a mean over seeds, and sd is their "
        "standard deviation. A dash means that a seed diverged or missed the target."
    )
    about += f" The target is {target:g} in validation." if target is not None else ""
    about += f" The curves show the first {_MOST_CURVES} rows." * (len(groups) > _MOST_CURVES)
    text = table.reset_index().map(_cell)
    page = _PAGE.format(
        title=html.escape(f"Federated optimisation on {runs[0].settings['task']}"),
        about=html.escape(about),
        table=text.to_html(index=False, border=0),
        figures="\n".join(_embedded(name, *rest, folder) for name, rest in drawn.items()),
    )
    with files.replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    return f"Data: {data}. Metric: {metric}.\n{text.to_string(index=False)}"


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _figures(
    groups: dict[str, list[Run]], grid: pd.DataFrame, metric: str, data: str, folder: Path
) -> dict[str, tuple[Figure, str]]:
    columns = {f"Validation {name}": VALIDATION + name for name in dict.fromkeys([metric, "loss"])}
    panels = {name: results.curves(groups, column) for name, column in columns.items()}
    _save_csv(pd.concat(panels, names=["metric"]), folder / "curves.csv")
    title, band = data.partition(";")[0], "Bands reach from the lowest seed to the highest."
    drawn = {"curves": (figures.lines(panels, title), f"Learning curves. {band}")}
    drawn["spread"] = figures.spread(groups, metric), "The final model's spread over clients."
    drift = results.curves(groups, "client_work/diagnostics/client_drift")
    if not drift.empty:
        _save_csv(drift, folder / "drift.csv")
        caption = f"How far clients' models end from their mean. {band}"
        drawn["drift"] = figures.lines({"Client drift": drift}, title), caption
    if not grid.empty:
        _save_csv(grid.set_index("algorithm"), folder / "rates.csv")
        caption = "The last validation by learning rates. Darker is better; a cross diverged."
        drawn["rates"] = figures.heat_maps(grid, metric), caption
    return drawn


def _embedded(name: str, figure: Figure, caption: str, folder: Path) -> str:
    for kind in ("png", "pdf"):
        with files.replacing(folder / f"{name}.{kind}") as draft, matplotlib.rc_context(_STYLE):
            figure.savefig(draft, dpi=150)
    image = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    size = f'width="{figure.get_figwidth() * 100:.0f}"'
    tag = f'<img alt="{html.escape(caption)}" {size} src="data:image/png;base64,{image}">'
    return f"<figure>{tag}<figcaption>{html.escape(caption)}</figcaption></figure>"


def _save_csv(frame: pd.DataFrame, path: Path) -> None:
    with files.replacing(path) as draft:
        frame.reset_index().map(as_cell).to_csv(draft, index=False)

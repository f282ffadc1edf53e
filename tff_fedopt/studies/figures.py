"""A report's figures. Lines differ by marker and dash, so they read without colour."""

import math
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tff_fedopt.studies.results import Run
from tff_fedopt.training.scoring import lower_is_better

_COLOURS = ["#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777"]
_DASHES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
_MARKERS = "osD^vP*Xh<>"
_MARKS_PER_LINE = 8
_MOST_TICKS = 8


def _tidy(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)


def lines(panels: dict[str, pd.DataFrame], title: str) -> Figure:
    """`results.curves` by their axis labels, side by side, with a band over the seeds."""
    figure = Figure((4.2 * len(panels) + 1.8, 3.5), layout="constrained")
    styles = zip(cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS), strict=False)
    labels = dict.fromkeys(label for curves in panels.values() for label in curves.index.unique(0))
    style_of = dict(zip(labels, styles, strict=False))
    handles: dict[str, Any] = {}
    for axes, (name, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for label in curves.index.unique(0):
            curve, (colour, dash, marker) = curves.loc[label], style_of[label]
            every = max(1, len(curve) // _MARKS_PER_LINE)
            marks = {
                "marker": marker,
                "markevery": (len(handles) % every, every),
                "markersize": 4.5,
            }
            (handles[label],) = axes.plot(
                curve["mean"], color=colour, linestyle=dash, linewidth=1.2, **marks
            )
            axes.fill_between(
                curve.index, curve["min"], curve["max"], color=colour, alpha=0.08, linewidth=0
            )
        if lower_is_better(name) and (curves["min"] > 0).all():
            axes.set_yscale("log")
        _tidy(axes, "Round", name)
    legend = figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside right center",
        frameon=False,
        handlelength=3.2,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(title, size=10, parse_math=False)
    return figure


def spread(groups: dict[str, list[Run]], metric: str) -> Figure:
    figure = Figure((6.5, 1.4 + 0.3 * len(groups)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(groups))
    points = {
        name: [
            pd.Series(
                [run.summary.get("test", {}).get(metric + suffix) for run in runs], dtype=float
            ).mean(skipna=False)
            for runs in groups.values()
        ]
        for name, suffix in (
            ("Worst tenth of clients", "_worst_tenth"),
            ("Median client", "_median"),
            ("All examples", ""),
        )
    }
    axes.hlines(
        rows,
        np.min(list(points.values()), 0),
        np.max(list(points.values()), 0),
        color="0.7",
        linewidth=1,
    )
    for (name, values), marker, fill in zip(
        points.items(), "vo|", ("black", "white", "black"), strict=True
    ):
        axes.plot(
            values, rows, marker, color="black", markerfacecolor=fill, markersize=6, label=name
        )
    axes.set_yticks(rows, list(groups), parse_math=False)
    axes.invert_yaxis()
    _tidy(axes, f"Test {metric}", "")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def heat_maps(grid: pd.DataFrame, metric: str) -> Figure:
    """Darker is better. A cross diverged."""
    algorithms = grid["algorithm"].unique()
    columns = min(4, len(algorithms))
    rows = math.ceil(len(algorithms) / columns)
    figure = Figure((3.3 * columns + 1, 3.1 * rows), layout="constrained")
    colours = colormaps["Greys_r" if lower_is_better(metric) else "Greys"]
    values = grid["value"].dropna() if grid["value"].notna().any() else pd.Series([0.0, 1.0])
    norm = Normalize(
        values.min(), values.quantile(0.8) if lower_is_better(metric) else values.max(), clip=True
    )
    for number, algorithm in enumerate(algorithms, 1):
        axes, own = figure.add_subplot(rows, columns, number), grid[grid["algorithm"] == algorithm]
        good, bad = own.dropna(), own[own["value"].isna()]
        shown = axes.scatter(
            good["client"],
            good["server"],
            620,
            good["value"],
            marker="s",
            cmap=colours,
            norm=norm,
            edgecolors="0.5",
            linewidths=0.5,
        )
        axes.scatter(bad["client"], bad["server"], 80, "black", marker="x")
        for client, server, value in good[["client", "server", "value"]].itertuples(index=False):
            ink = "white" if colours(norm(value))[0] < 0.5 else "black"
            axes.text(client, server, f"{value:.3g}", color=ink, size=6.5, ha="center", va="center")
        axes.set(
            xscale="log", yscale="log", title=algorithm, xlabel="Client rate", ylabel="Server rate"
        )
        axes.margins(0.15)
        for axis, rates in (
            (axes.xaxis, own["client"].unique()),
            (axes.yaxis, own["server"].unique()),
        ):
            if len(rates) <= _MOST_TICKS:
                axis.set_ticks(rates, [f"{rate:.2g}" for rate in rates])
                axis.set_ticks([], minor=True)
    figure.colorbar(shown, ax=figure.axes, label=f"Validation {metric}")
    return figure

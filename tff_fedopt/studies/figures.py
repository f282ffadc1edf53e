"""A report's figures. They can be told apart in grey, and by readers who are colour-blind."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tff_fedopt.training.scoring import lower_is_better

_COLOURS = ["#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]
_DASHES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]
_MARKERS = "osD^vP"
_MOST_LINES = len(_COLOURS)
_PANEL_INCHES, _LINE_INCHES, _LETTER_INCHES = 2.2, 0.17, 0.062
_MOST_TILES = 12


@dataclasses.dataclass(frozen=True)
class Canvas:
    """Attributes: `note` says what the data is, on every figure."""

    width: float
    note: str

    def lines(self, data: pd.DataFrame, x: str, y: str, *, at_points: bool = False) -> Figure:
        """From columns `panel`, `label`, `x`, `mean`, `ci` and `best`. No panel has many lines."""
        labels = list(data["label"].unique())
        is_split = len(labels) > _MOST_LINES
        panels = []
        for title, own in data.groupby("panel", sort=False):
            groups = own["label"].unique()
            for group in np.array_split(groups, math.ceil(len(groups) / _MOST_LINES)):
                panels.append((title, own[own["label"].isin(group)]))
        longest = max(map(len, labels)) * _LETTER_INCHES + 0.7
        legend_rows = _MOST_LINES if is_split else 0
        figure, grid = self._panels(
            len(panels),
            max(_PANEL_INCHES, longest * is_split),
            legend_rows * _LINE_INCHES,
            sharey=True,
        )
        handles: dict[Any, Line2D] = {}
        for axes, (title, own) in zip(grid, panels, strict=True):
            order = list(own["label"].unique()) if is_split else labels
            drawn = {
                label: _line(axes, curve, order.index(label), at_points)
                for label, curve in own.groupby("label", sort=False)
            }
            _tidy(axes, x, y if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
            if at_points:
                _label_points(axes, data["x"].unique())
            if is_split:
                place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "alignment": "left"}
                axes.legend(drawn.values(), drawn, title=str(title), **place)
            else:
                axes.set_title(str(title))
            handles |= drawn
        _fit_range(grid[0], data, y, at_points)
        if not is_split:
            if data["best"].any():
                handles["best"] = Line2D(
                    [], [], linestyle="", marker="*", color="black", markersize=9
                )
            columns = max(1, int(self.width // longest))
            figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns)
        return figure

    def spread(self, data: pd.DataFrame, metric: str) -> Figure:
        """From columns `panel`, `label`, `mean`, `ci`, `median`, `worst` and `best`."""
        groups = list(data.groupby("panel", sort=False))
        heights = [len(own) + 0.6 for _, own in groups]
        width = max(self.width, 2.5 + _LETTER_INCHES * data["label"].str.len().max())
        figure = self._figure(width, 1.0 + 0.2 * sum(heights) + 0.3 * len(groups))
        grid = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, own) in zip(grid, groups, strict=True):
            rows, ends = np.arange(len(own)), own[["mean", "median", "worst"]]
            axes.hlines(rows, ends.min(axis=1), ends.max(axis=1), color="0.8", linewidth=0.8)
            axes.plot(own["worst"], rows, "<", color="0.4", label="Worst tenth of clients")
            axes.plot(own["median"], rows, "o", color="0.4", mfc="white", label="Median client")
            style: Any = {"fmt": "s", "color": _COLOURS[1], "capsize": 2, "label": "All examples"}
            axes.errorbar(own["mean"], rows, xerr=own["ci"].fillna(0), **style)
            marks = np.where(own["best"], " *", np.where(own["mean"].isna(), " (diverged)", ""))
            axes.set_yticks(rows, own["label"] + marks)
            axes.set(ylim=(len(own) - 0.3, -0.7))
            axes.set_title(str(title), loc="left")
            _tidy(axes, metric if axes is grid[-1] else "", "")
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        return figure

    def heat_maps(self, data: pd.DataFrame, metric: str) -> Figure:
        """From columns `panel`, `client`, `server` and `value`. Darker is better."""
        groups = list(data.groupby("panel", sort=False))
        tiles = max(own[side].nunique() for _, own in groups for side in ("client", "server"))
        titles = max(len(line) for title, _ in groups for line in str(title).splitlines())
        inches = max(0.6 + 0.33 * min(tiles, _MOST_TILES), 0.5 + titles * _LETTER_INCHES)
        figure, grid = self._panels(len(groups), inches, max(0, 0.2 * min(tiles, _MOST_TILES) - 1))
        values = data["value"].dropna() if data["value"].notna().any() else pd.Series([0.0, 1.0])
        is_loss = lower_is_better(metric)
        colours = colormaps["Blues_r" if is_loss else "Blues"]
        low, high = values.quantile([0, 0.7] if is_loss else [0.3, 1])
        norm = Normalize(low, high, clip=True)
        for axes, (title, own) in zip(grid, groups, strict=True):
            draw = _tiles if tiles <= _MOST_TILES else _dots
            shown = draw(axes, own, colours, norm, is_loss)
            axes.set(title=title, xlabel="Client rate", ylabel="Server rate")
        figure.colorbar(shown, ax=grid, label=metric, location="top", shrink=0.5, aspect=40)
        return figure

    def _panels(
        self, count: int, inches: float, extra_height: float, **options: Any
    ) -> tuple[Figure, list[Axes]]:
        width = max(self.width, inches + 0.3)
        rows = math.ceil(count / max(1, int(width // inches)))
        columns = math.ceil(count / rows)
        height = float(np.clip(0.7 * width / columns, 1.9, 3)) + extra_height
        figure = self._figure(width, 0.55 + rows * height)
        grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        for spare in grid[count:]:
            spare.remove()
        return figure, grid[:count]

    def _figure(self, width: float, height: float) -> Figure:
        figure = Figure((width, height), layout="constrained")
        figure.supxlabel(self.note, size="x-small", color="0.35", wrap=True)
        return figure


def _line(axes: Axes, curve: pd.DataFrame, number: int, at_points: bool) -> Line2D:
    if pd.api.types.is_numeric_dtype(curve["x"]):
        curve = curve.sort_values("x")
    colour, x, mean = _COLOURS[number], curve["x"], curve["mean"]
    marks: Mapping[str, Any] = {"marker": _MARKERS[number]} if at_points or len(x) == 1 else {}
    (line,) = axes.plot(x, mean, color=colour, linestyle=_DASHES[number], **marks)
    axes.fill_between(x, mean - curve["ci"], mean + curve["ci"], color=colour, alpha=0.13, lw=0)
    best = curve[curve["best"]].dropna(subset="mean")
    best = best if at_points else best.tail(1)
    axes.plot(best["x"], best["mean"], "*", color=colour, mec="black", mew=0.5, ms=10, zorder=3)
    return line


def _label_points(axes: Axes, places: Sequence[Any]) -> None:
    if not isinstance(places[0], str):
        if min(places) > 0 and max(places) >= 10 * min(places):
            axes.set_xscale("log")
        if len(places) <= _MOST_LINES:
            axes.set_xticks(places, [f"{place:g}" for place in places])
            axes.set_xticks([], minor=True)
    elif sum(map(len, places)) > 30:
        axes.tick_params("x", rotation=30)


def _fit_range(axes: Axes, data: pd.DataFrame, y: str, at_points: bool) -> None:
    """Neither the untrained model nor the interval of two or three seeds may dwarf the rest."""
    is_trained = at_points or data["x"].nunique() < 4 or data["x"] > 0
    means = data["mean"][np.isfinite(data["mean"]) & is_trained]
    if means.empty or not (span := means.max() - means.min()):
        return
    if lower_is_better(y) and 0 < 5 * means.min() < means.max():
        axes.set(yscale="log", ylim=(means.min() / 1.3, means.max() * 1.3))
        return
    half = data["ci"][means.index].fillna(0).clip(upper=span * (2 if at_points else 0.1))
    axes.set_ylim((means - half).min() - span / 20, (means + half).max() + span / 20)


def _tiles(axes: Axes, own: pd.DataFrame, colours: Any, norm: Normalize, is_loss: bool) -> Any:
    clients, servers = (sorted(own[side].unique()) for side in ("client", "server"))
    grid = own.pivot(index="server", columns="client", values="value")
    shown = axes.pcolormesh(grid, cmap=colours, norm=norm, edgecolors="white", linewidth=0.5)
    best = own["value"].min() if is_loss else own["value"].max()
    for client, server, value in own[["client", "server", "value"]].itertuples(index=False):
        place = clients.index(client) + 0.5, servers.index(server) + 0.5
        is_dark = not np.isnan(value) and colours(norm(value))[0] < 0.45
        ink: Any = {
            "color": "white" if is_dark else "black",
            "weight": "bold" if value == best else None,
        }
        text = (
            "x" if np.isnan(value) else f"{value:.3g}" if 0.01 <= value < 1000 else f"{value:.0e}"
        )
        axes.text(*place, text, size=6.5, ha="center", va="center", **ink)
    for axis, rates in (axes.xaxis, clients), (axes.yaxis, servers):
        axis.set_ticks(np.arange(len(rates)) + 0.5, [f"{rate:.3g}" for rate in rates])
    axes.tick_params("x", rotation=45 * (len(clients) > 4))
    return shown


def _dots(axes: Axes, own: pd.DataFrame, colours: Any, norm: Normalize, _: bool) -> Any:
    good, bad = own.dropna(), own[own["value"].isna()]
    axes.scatter(bad["client"], bad["server"], 20, "black", marker="x")
    axes.set(xscale="log", yscale="log")
    style: Any = {"cmap": colours, "norm": norm, "edgecolors": "0.4", "linewidths": 0.5}
    return axes.scatter(good["client"], good["server"], 40, good["value"], **style)


def _tidy(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)

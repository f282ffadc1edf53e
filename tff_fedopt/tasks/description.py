"""A task's data in words and in a picture."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tff_fedopt.errors import InputError
from tff_fedopt.support import files
from tff_fedopt.tasks.task import Task

_CLIENTS_SHOWN = 100
_NAMES_SHOWN = 30
_AMOUNT_BINS = 10


def text(task: Task) -> str:
    rows = {
        name: [len(split), split.sizes.sum(), *np.percentile(split.sizes, [0, 50, 100]).round()]
        for name, split in task.splits().items()
    }
    columns = ["clients", "examples", "smallest", "median", "largest"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).astype(int)
    lines = [f"Data: {task.data_note}.", table.to_string()]
    if task.validation is task.test:
        lines.append("As in the paper, validation uses the test split.")
    for title, names in {"classes": task.classes, **task.inputs}.items():
        more = f", ... ({len(names):,} in all)" if len(names) > _NAMES_SHOWN else ""
        if names and not isinstance(names, str) and title != "words":
            shown = ", ".join(list(names)[:_NAMES_SHOWN])
            lines.append(f"{title.replace('_', ' ').capitalize()}: {shown}{more}")
    return "\n".join(lines)


def label_counts(task: Task) -> pd.DataFrame:
    """Labels by client, for a spread of training clients; empty if there are no labels."""
    clients = np.unique(np.linspace(0, len(task.train) - 1, _CLIENTS_SHOWN).astype(int))
    labels = [task.train.examples(client)[1] for client in clients]
    if np.ndim(labels[0]) != 1:
        return pd.DataFrame()
    owners = np.repeat([task.train.ids[client] for client in clients], list(map(len, labels)))
    values = np.concatenate(labels)
    if task.classes:
        return pd.crosstab(pd.Categorical.from_codes(values, list(task.classes)), owners)
    return pd.crosstab(pd.qcut(values, _AMOUNT_BINS, duplicates="drop"), owners)


def save_figure(task: Task, path: Path) -> None:
    counts = label_counts(task)
    figure = Figure((5 if counts.empty else 12, 4.5), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"--figure must end in .png, .pdf or .svg, but is {path}.")
    *rest, sizes = figure.subplots(
        1, 1 if counts.empty else 2, squeeze=False, width_ratios=None if counts.empty else (3, 1)
    )[0]
    sizes.hist(task.train.sizes, bins=30, color="0.35")
    sizes.set(xlabel="Training examples", ylabel="Clients")
    for axes in rest:
        shares = counts / counts.sum()
        image = axes.imshow(shares, aspect="auto", cmap="Greys", vmin=0, interpolation="nearest")
        figure.colorbar(image, label="Share of the client's examples")
        for axis, names in ((axes.xaxis, counts.columns), (axes.yaxis, counts.index)):
            ticks = range(0, len(names), 1 + len(names) // (_NAMES_SHOWN + 1))
            axis.set_ticks(
                ticks, [str(names[tick])[:20] for tick in ticks], parse_math=False, size=8
            )
        axes.tick_params("x", rotation=90)
        axes.set(xlabel=f"Client ({len(counts.columns)} of {len(task.train):,})", ylabel="Label")
    figure.suptitle(task.data_note.partition(";")[0], parse_math=False, size=10)
    with files.replacing(path) as draft:
        figure.savefig(draft, dpi=130)

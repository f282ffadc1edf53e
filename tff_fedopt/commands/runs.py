"""What `train` gives back: a view of a run's folder."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tff_fedopt.support import plugins
from tff_fedopt.support.installation import import_tff

if TYPE_CHECKING:
    import pandas as pd

_CAUSES = {
    "callback": " Stopped by the callback.",
    "interrupt": " Interrupted.",
    "patience": " Stopped when the validation loss no longer fell.",
}


class Run:
    """A finished run. It prints as its test results.

    Attributes:
      folder: of its results, such as `runs/results/NAME`.
      summary: as in `summary.json`.
      history: its metrics, with a row for each round.
      model: the Keras model that it saved.

    Example:
      >>> run = tff_fedopt.train(task="digits", total_rounds=2, experiment_name="first")
      >>> tff_fedopt.Run("runs/results/first").summary["rounds"]
      2
    """

    def __init__(self, folder: str | Path):
        self.folder = Path(folder).expanduser().absolute()
        self.summary: dict[str, Any] = json.loads((self.folder / "summary.json").read_text())

    @functools.cached_property
    def history(self) -> "pd.DataFrame":
        from tff_fedopt.commands.history import read

        return read(self.folder / "experiment.metrics.csv", self.summary["rounds"])

    @functools.cached_property
    def model(self) -> Any:
        import_tff()
        from tff_fedopt.models import model_files

        path, known = self.folder / "model.keras", plugins.custom_objects
        # A worker may have saved it, from a model that this process gave.
        known.setdefault(str(path), known.get(self.summary["settings"].get("model"), {}))
        return model_files.load_model(path)

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        summary = self.summary
        cause = _CAUSES.get(summary.get("stopped_by") or "", "")
        yield f"{summary['rounds']} rounds, {summary['seconds_per_round']:.3g} s each.{cause}"
        if summary.get("keeps_best") and "model_round" in summary:
            yield f"Kept the model of round {summary['model_round']}, for its validation loss."
        yield from metric_lines("Test", summary.get("test", {}), summary.get("baseline", {}))
        if summary.get("non_finite_clients") or summary.get("rolled_back"):
            yield (
                "Left out {non_finite_clients} client updates that were not finite, and rolled "
                "back {rolled_back} rounds.".format_map(summary)
            )
        yield f"Results: {self.folder}"


def metric_lines(title: str, metrics: dict[str, Any], baseline: dict[str, Any]) -> Iterator[str]:
    metrics, baseline = (
        {name: math.nan if value is None else value for name, value in values.items()}
        for values in (metrics, baseline)
    )
    for name in (name for name in metrics if f"{name}_median" in metrics or name in baseline):
        asides = [f"ignoring the inputs {baseline[name]:.4g}"] if name in baseline else []
        if f"{name}_median" in metrics:
            median, worst = (metrics[f"{name}_{kind}"] for kind in ("median", "worst_tenth"))
            asides.append(f"median client {median:.4g}, worst tenth {worst:.4g}")
        yield f"{title} {name}: {metrics[name]:.4g} ({'; '.join(asides)})"

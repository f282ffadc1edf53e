"""Scores a saved run, on its own data or other data, perhaps after each client has fine-tuned."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tff_fedopt.commands import inputs, runs, train
from tff_fedopt.commands.keywords import RunSettings
from tff_fedopt.errors import InputError
from tff_fedopt.experiment import repeating
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support import checks, plugins
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Option, Settings
from tff_fedopt.tasks import dealing
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.training import scoring, tables

if TYPE_CHECKING:
    import pandas as pd

OPTIONS = [
    Option(
        "split", ("test", "validation", "train"), "test", "Other data that has none is all test."
    ),
    Option("fine_tune_epochs", int, 0, "Each client first trains so long.", checks.not_negative),
    Option("table_file", str, None, "By default evaluation.csv, in the run's folder."),
]
_OF_THE_RUNS_DATA = {
    *(option.name for option in dealing.PARTITION_OPTIONS),
    *("validation_fraction", "test_fraction", "split_column", "holdout"),
}
_OF_CLIENTS = tuple(
    f"client_{kind}_" for kind in ("sgd", "adam", "yogi", "adagrad", "learning", "batch")
)
_OF_CLIENTS += ("client_optimizer",)
_BEFORE = "before fine-tuning/"


@dataclasses.dataclass(frozen=True)
class Scores:
    """It prints as its metrics.

    Attributes:
      summary: the metrics over all examples, and their medians and worst tenths over clients.
      table: a row for each client.
      before: as `summary`, on the same examples without fine-tuning; empty if there was none.
      file: where the table is.
    """

    summary: dict[str, float]
    table: pd.DataFrame
    before: dict[str, float]
    file: Path

    def __repr__(self) -> str:
        lines = [*runs.metric_lines("Shared model's", self.before, {})]
        lines += runs.metric_lines("Fine-tuned" if self.before else "Mean", self.summary, {})
        return "\n".join([*lines, f"Each of {len(self.table):,} clients: {self.file}"])


def evaluate(
    run: runs.Run | str | Path,
    *,
    clients: Any = None,
    split: str = "test",
    fine_tune_epochs: int = 0,
    table_file: str | Path | None = None,
    **settings: Unpack[RunSettings],
) -> Scores:
    """Scores a run's saved model, client by client, as `tff-fedopt evaluate` does.

    Args:
      run: from `train`, or its results folder.
      clients: other data, as for `train`. All of it is scored.
      split: `test`, `validation` or `train`.
      fine_tune_epochs: if given, each client first trains a copy of the model, as it would in a
        round. One without training examples trains on half of its own, and is scored on the rest.
      table_file: where to save the table; by default `evaluation.csv`, in the run's folder.
      **settings: in place of the run's, such as `data_path` or `client_learning_rate`.

    Example:
      >>> run = tff_fedopt.train(task="digits", total_rounds=2)
      >>> len(tff_fedopt.evaluate(run, fine_tune_epochs=1).table) > 20
      True
    """
    own: dict[str, Any] = {
        "split": split,
        "fine_tune_epochs": fine_tune_epochs,
        "table_file": table_file,
    }
    own = flags.take(OPTIONS, own)
    folder = run.folder if isinstance(run, runs.Run) else Path(run).expanduser().absolute()
    resolved = resolve.resolve(_settings(folder, dict(settings), clients))
    if clients is not None or "data_path" in settings:
        whole = {"validation_fraction": 0.0, "test_fraction": 0.0}  # its own splits still stand
        resolved = Settings({**resolved, **whole, **resolved.given}, resolved.given)
    import_tff()
    import pandas as pd

    from tff_fedopt.experiment.assembly import scores

    task = TASKS[resolved.task].load(resolved)
    stored = json.loads((folder / "summary.json").read_text()).get("data_fingerprint", "")
    changes = set(settings) & {*resolve.PROBLEM, "seed", "data_dir"}
    if clients is None and not changes and stored and not stored.startswith(task.fingerprint):
        raise InputError("The data has changed since the run, so its splits would be others.")
    with train.on_own_backend(resolved, task):
        before, after = scores.of(task, resolved, own["split"], fine_tune_epochs)
    columns = dict(after.by_client)
    if before:
        columns |= {_BEFORE + n: values for n, values in before.by_client.items() if n != "client"}
    file = Path(own["table_file"] or folder / "evaluation.csv").expanduser()
    tables.write(file, [list(columns), *(list(row.values()) for row in scoring.rows_of(columns))])
    metrics = [{n: v.item() for n, v in (s.metrics if s else {}).items()} for s in (after, before)]
    return Scores(metrics[0], pd.DataFrame(columns).set_index("client"), metrics[1], file)


def _settings(folder: Path, changes: dict[str, Any], clients: Any) -> dict[str, Any]:
    given = repeating.read(folder)
    if not (folder / "model.keras").is_file():
        raise InputError(
            f"{folder} has no model.keras. `tff-fedopt train --flagfile={folder}/repeat.flags` "
            "makes a run that has."
        )
    # Only single clients train here, so the run's algorithm does not matter.
    names = {option.name for option in resolve.TASK_OPTIONS} | {"seed", "max_elements_per_client"}
    if clients is not None or "data_path" in changes:
        names -= _OF_THE_RUNS_DATA
    own = {"algorithm": "fedavg", "initial_weights": folder / "model.keras"}
    kept = {n: v for n, v in given.items() if n in names or n.startswith(_OF_CLIENTS) or "." in n}
    if clients is not None:
        model = None
        if plugins.is_model_file(kept.get("model", "")):
            import_tff()
            from tff_fedopt.models import model_files

            model = model_files.load_model(kept["model"])
        kept = inputs.with_data(kept | changes, {"train": clients}, folder.parents[1], model)
        changes = {name: kept[name] for name in changes if name in kept}
    return resolve.applicable(kept | own) | changes

"""What `sweep` and `compare` share."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tff_fedopt.cli import flags, report
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting

if TYPE_CHECKING:
    from tff_fedopt.studies.cluster import Perform
    from tff_fedopt.studies.trial import Trial

_OWN = [
    Option("seeds", str, "0,1,2", "With commas between.", checks.whole_numbers),
    Option("study_name", str, None, "By default TASK_COMMAND.", checks.file_name),
    Option("scheduler", str, None, "A Dask scheduler's address; by default, local workers."),
    Option("workers", int, None, "Local ones; by default one a GPU, or else one a core.", counting),
]


def options(*own: Option, without: Sequence[str] = ()) -> list[Option]:
    training = [
        o for o in resolve.OPTIONS.values() if o.name not in ("seed", "experiment_name", *without)
    ]
    return [*own, *_OWN, *report.TABLE_OPTIONS, *training]


@dataclasses.dataclass(frozen=True)
class Study:
    """Attributes: `given` are the flags of `train`."""

    given: dict[str, Any]
    seeds: list[int]
    folder: Path
    cluster: tuple[str | None, int | None]
    table_options: dict[str, Any]

    @classmethod
    def of(cls, given: dict[str, Any], command: str) -> "Study":
        own, table_options = flags.take(_OWN, given), flags.take(report.TABLE_OPTIONS, given)
        root = Path(given.pop("root_output_dir", resolve.OPTIONS["root_output_dir"].default))
        folder = root / "studies" / (own["study_name"] or f"{given.get('task')}_{command}")
        seeds = list(dict.fromkeys(map(int, own["seeds"].split(","))))
        return cls(
            given,
            seeds,
            folder.expanduser().absolute(),
            (own["scheduler"], own["workers"]),
            table_options,
        )

    @contextlib.contextmanager
    def performer(self) -> Iterator["Perform"]:
        from tff_fedopt.studies import cluster

        with cluster.performer(*self.cluster) as perform:
            yield perform

    def report(self, trials: Sequence["Trial"], tuning: Sequence["Trial"] = ()) -> str:
        from tff_fedopt.studies import results

        return self._write(results.grouped(_runs(trials)), _runs(tuning))

    def labelled_report(self, trials: Mapping[str, Sequence["Trial"]]) -> str:
        return self._write({label: _runs(group) for label, group in trials.items()}, [])

    def _write(self, groups: dict[str, list[Any]], tuning: list[Any]) -> str:
        from tff_fedopt.studies import report

        table = report.write(groups, self.folder / "report", tuning=tuning, **self.table_options)
        return f"{table}\nReport: {self.folder / 'report' / 'report.html'}"


def _runs(trials: Sequence["Trial"]) -> list[Any]:
    from tff_fedopt.studies import results

    return [results.Run.read(trial.outputs.results) for trial in trials]

"""What `sweep` and `compare` share."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting

if TYPE_CHECKING:
    from tff_fedopt.studies.manifest import Entry
    from tff_fedopt.studies.report import Report
    from tff_fedopt.studies.workers import Workers

OWN_OPTIONS = [
    Option("seeds", str, "0,1,2", "With commas between.", checks.whole_numbers),
    Option("study_name", str, None, "By default TASK_COMMAND.", checks.file_name),
    Option("scheduler", str, None, "A Dask scheduler's address; by default, local workers."),
    Option(
        "workers",
        int,
        None,
        "Local ones: by default one a GPU, or else one a core. With 0, trials run in this process.",
        checks.not_negative,
    ),
]
REPORT_OPTIONS = [
    Option("metric", str, None, "By default accuracy, if there is one."),
    Option("target", float, None, "Also count rounds and bytes until validation reaches this."),
    Option("last_rounds", int, None, "Also average validation over this many.", counting),
    Option("label", list, None, "OURS=YOURS renames an algorithm, setting or metric. Repeat it."),
    Option("figure_width", float, 7.0, "In inches.", checks.positive),
]
OF_ONE_RUN = ("seed", "experiment_name", "scheduler", "workers")


def options(*own: Option, without: Sequence[str] = ()) -> list[Option]:
    training = [o for o in resolve.OPTIONS.values() if o.name not in (*OF_ONE_RUN, *without)]
    return [*own, *OWN_OPTIONS, *REPORT_OPTIONS, *training]


def take_report_options(given: dict[str, Any]) -> dict[str, Any]:
    labels = given.pop("label", None) or {}
    if not isinstance(labels, Mapping):
        for text in (text for text in labels if "=" not in text):
            raise InputError(f"--label takes OURS=YOURS, but got {text!r}.")
        labels = dict(text.split("=", 1) for text in labels)
    return flags.take(REPORT_OPTIONS, given) | {"label": labels}


@dataclasses.dataclass(frozen=True)
class Study:
    """Attributes: `given` are the settings of `train`."""

    given: dict[str, Any]
    seeds: list[int]
    folder: Path
    cluster: tuple[str | None, int | None]
    report_options: dict[str, Any]

    @classmethod
    def of(cls, given: dict[str, Any], command: str) -> Study:
        own, report_options = flags.take(OWN_OPTIONS, given), take_report_options(given)
        for name in given.keys() & set(OF_ONE_RUN):
            raise InputError(f"A study has seeds and a study_name, in place of {name}.")
        root = Path(given.pop("root_output_dir", resolve.OPTIONS["root_output_dir"].default))
        folder = root / "studies" / (own["study_name"] or f"{given.get('task')}_{command}")
        seeds = list(dict.fromkeys(map(int, own["seeds"].split(","))))
        cluster = own["scheduler"], own["workers"]
        return cls(
            resolve.read(given), seeds, folder.expanduser().absolute(), cluster, report_options
        )

    def workers(self) -> contextlib.AbstractContextManager[Workers]:
        from tff_fedopt.studies import workers

        return workers.opened(*self.cluster)

    def report(self, entries: Sequence[Entry]) -> Report:
        from tff_fedopt.studies import manifest, report, results

        manifest.write(self.folder, entries)
        rows = results.of_study(self.folder, entries)
        return report.write(rows, self.folder / "report", **self.report_options)

"""One run."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

from tff_fedopt.commands import inputs
from tff_fedopt.commands.keywords import RunSettings
from tff_fedopt.commands.runs import Run
from tff_fedopt.errors import InputError
from tff_fedopt.experiment import repeating, run
from tff_fedopt.experiment.outputs import Outputs
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import progress
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Settings


def train(
    *,
    model: Any = None,
    clients: Any = None,
    validation: Any = None,
    test: Any = None,
    callback: run.Callback | None = None,
    resume: Run | str | Path | None = None,
    **settings: Unpack[RunSettings],
) -> Run:
    """Trains one algorithm, as `tff-fedopt train` does. Ctrl-C ends it, and keeps what it has.

    Args:
      model: a Keras model, which is copied with its weights, compiled loss and metrics; or as
        for `--model`.
      clients: by each client's id, its `(x, y)`, frame or `tf.data.Dataset`; a `ClientData`; or
        one of those for all, to be partitioned. They are copied to `inputs/`, beside `results/`.
      validation: like `clients`; by default a tenth of their examples.
      test: likewise; by default a fifth.
      callback: is given each round's number and metrics. If it returns True, the run ends.
      resume: a run, or its results folder, to go on with, to its own or more `total_rounds`.
      **settings: any flag of the command. Without an `experiment_name`, each call is a new run.

    Example:
      >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
      >>> run = tff_fedopt.train(model=model, clients=clients, test=clients, total_rounds=3,
      ...                        validation_fraction=0)
      >>> run.model.predict(x, verbose=0).shape
      (4, 1)
    """
    given: dict[str, Any] = dict(settings)
    if resume is not None:
        folder = resume.folder if isinstance(resume, Run) else Path(resume).expanduser().absolute()
        place = {"root_output_dir": folder.parents[1], "experiment_name": folder.name}
        earlier = repeating.read(folder)
        if (folder / "summary.json").is_file():  # the flag file ends where the run was stopped
            earlier["total_rounds"] = Run(folder).summary["settings"]["total_rounds"]
        given = earlier | given | place
    given = inputs.as_settings(given, model, clients, validation, test)
    if "experiment_name" not in given:
        given["experiment_name"] = _new_name(resolve.resolve(given))
    return from_flags(given, callback=callback, ends_at_ctrl_c=True)


def _new_name(settings: Settings) -> str:
    checkpoints = Outputs(Path(settings.root_output_dir), "").checkpoints
    checkpoints.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        name = f"{settings.experiment_name}_{number}"
        if not Outputs(Path(settings.root_output_dir), name).results.exists():
            with contextlib.suppress(FileExistsError):
                (checkpoints / name).mkdir()  # which claims it against other processes
                break
    return name


def from_flags(
    given: Mapping[str, Any], renamed: Callable[[str], str] = str, **options: Any
) -> Run:
    """`renamed` gives the column for a metric's name; `options` are for the round loop."""
    settings = resolve.resolve(given)
    with contextlib.ExitStack() as cleanup:

        def prepare(resumed: Settings) -> run.Experiment:
            return cleanup.enter_context(prepared(resumed))

        return announced_run(settings, prepare, renamed, **options)


@contextlib.contextmanager
def prepared(settings: Settings) -> Iterator[run.Experiment]:
    with on_own_backend(settings) as task:
        from tff_fedopt.experiment.assembly import experiment

        yield experiment.experiment_for(settings, task)


@contextlib.contextmanager
def on_own_backend(settings: Settings, task: Any = None) -> Iterator[Any]:
    """And on its cluster if it has one, for as long as the block lasts. Gives the task."""
    with contextlib.ExitStack() as cleanup:
        cluster = None
        if settings.scheduler and settings.workers:
            raise InputError("--scheduler and --workers each name the workers: drop one.")
        if settings.scheduler or settings.workers:
            from tff_fedopt.backends import clusters

            local: list[dict[str, str]] = [{}] * (settings.workers or 0)
            cluster = cleanup.enter_context(clusters.connected(settings.scheduler, local))
        if settings.workers and not settings.threads:
            threads = max(1, len(os.sched_getaffinity(0)) // settings.workers)
            settings = Settings({**settings, "threads": threads}, settings.given)
        import_tff()
        from tff_fedopt.backends import contexts
        from tff_fedopt.experiment.assembly import experiment

        cleanup.enter_context(contexts.restored())
        yield experiment.install(settings, task, cluster)


def announced_run(
    settings: Settings,
    prepare: Callable[[Settings], run.Experiment],
    renamed: Callable[[str], str] = str,
    **options: Any,
) -> Run:
    def announced(resumed: Settings) -> run.Experiment:
        experiment = prepare(resumed)
        facts = experiment.facts()
        lines = ["Data: {data}.\nBackend: {backend} ({device}).".format_map(facts)]
        if "privacy" in facts:
            lines.append(
                "Privacy: epsilon {epsilon:.3g}, delta {delta:.2g}, {rounds} rounds, noise "
                "multiplier {noise_multiplier:.3g}. {assumption}".format_map(facts["privacy"])
            )
        print(*lines, sep="\n", file=progress.stream())
        return experiment

    outputs = Outputs(Path(settings.root_output_dir), settings.experiment_name, renamed)
    run.run(settings, outputs, announced, **options)
    return Run(outputs.results)

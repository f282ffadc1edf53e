"""A run from its first round, or its last checkpoint, to its summary."""

import collections
import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.backends.keys import Keys
from tff_fedopt.data.clients import Clients, digest
from tff_fedopt.errors import DivergedError, InputError
from tff_fedopt.experiment import repeating
from tff_fedopt.experiment.interrupts import Interrupted, Interrupts
from tff_fedopt.experiment.outputs import MetricsLog, Outputs
from tff_fedopt.experiment.resuming import resumed_settings
from tff_fedopt.support import progress, server_state
from tff_fedopt.support.options import Settings, plain
from tff_fedopt.training import best, divergence, scoring, tables
from tff_fedopt.training.checkpoints import Checkpoint, Checkpoints
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.rounds import FinishedRound, Rounds

type Callback = Callable[[int, Mapping[str, Any]], object]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What a run needs of its task, algorithm and backend.

    Attributes:
      facts: for the summary, such as what the data is.
      install: makes its backend the current one.
      assess: from the final weights to more test metrics.
      epsilons: of a private run, what it has spent after each round.
    """

    process: Any
    initial_state: Any
    federation: Federation
    keys: Keys
    scorer: scoring.Scorer
    validation: Clients
    test: Clients
    data_fingerprint: str
    save_model: Callable[[Any, Path], None]
    facts: Callable[[], dict[str, Any]]
    install: Callable[[], None] = lambda: None
    assess: Callable[[Any], dict[str, float]] | None = None
    epsilons: Sequence[float] = ()


def run(
    settings: Settings,
    outputs: Outputs,
    prepare: Callable[[Settings], Experiment],
    *,
    quiet: bool = False,
    stop: threading.Event | None = None,
    callback: Callback | None = None,
    ends_at_ctrl_c: bool = False,
) -> dict[str, Any]:
    """Trains to `total_rounds`, and gives the summary. `prepare` is slow, so refusals go first.

    If it `ends_at_ctrl_c`, what it has trained by then is tested and saved.
    """
    with outputs.owned():
        checkpoints = Checkpoints(outputs.checkpoints)
        checkpoint = checkpoints.latest()
        settings = resumed_settings(checkpoint, settings, outputs)
        experiment = prepare(settings)
        experiment.install()
        if checkpoint and checkpoint.notes["data"] != experiment.data_fingerprint:
            raise InputError(
                f"The data has changed since {outputs.checkpoints} was written, or another release "
                "read it differently. Restore it, or choose another --experiment_name."
            )
        with contextlib.ExitStack() as cleanup:
            training = _Run(settings, experiment, outputs, checkpoints, checkpoint, cleanup, stop)
            conclude = training.finish(quiet, callback, ends_at_ctrl_c)
            del training, experiment  # their graphs make room for the Keras model
            return conclude()


class _Run:
    def __init__(
        self,
        settings: Settings,
        experiment: Experiment,
        outputs: Outputs,
        checkpoints: Checkpoints,
        checkpoint: Checkpoint | None,
        cleanup: contextlib.ExitStack,
        stop: threading.Event | None,
    ):
        self._settings, self._experiment = settings, experiment
        self._outputs, self._checkpoints = outputs, checkpoints
        fresh: dict[str, Any] = {"round": 0, "totals": {}, "health": [], "best_round": None}
        notes = checkpoint.notes if checkpoint else fresh
        self._totals: dict[str, float] = collections.defaultdict(int, notes["totals"])
        self._health, self._saved_round = notes["health"], checkpoint and notes["round"]
        process = experiment.process
        federation = experiment.federation
        state = experiment.initial_state
        store = cleanup.enter_context(contextlib.closing(checkpoints.open_store(checkpoint)))
        visitors = federation.expected_visitors(settings.total_rounds)
        store.check_room(visitors, process.client_state_bytes)
        state = checkpoint.restore(state) if checkpoint else state
        self._rounds = Rounds(process, federation, store, experiment.keys, state, notes["round"])
        self._validation_clients = scoring.sample_clients(
            experiment.validation, settings.num_validation_examples, settings.seed
        )
        self._validated: tuple[Any, scoring.Score] | None = None
        # A run that began without keeping its best model has lost it, and reports its last.
        self._keeps_best = experiment.facts().get("keeps_best") and "best_round" in notes
        self._best: best.Best | None = None
        if checkpoint and notes.get("best_round") is not None:
            # Scored again, since the validation sample may be another now.
            weights = checkpoint.restore_best(state.global_model_weights)
            score = self._score(weights, experiment.validation, self._validation_clients)
            self._best = best.Best(notes["best_round"], weights, score)
        self._interrupts = Interrupts(stop)
        cleanup.enter_context(self._interrupts.held())
        spent = experiment.facts().get("privacy", {"rounds": settings.total_rounds})
        if settings.total_rounds > spent["rounds"]:
            raise InputError(
                f"Epsilon was worked out for {spent['rounds']} rounds. Export again for more."
            )
        outputs.summary.unlink(missing_ok=True)
        outputs.write_settings(settings)
        repeating.write(outputs.results, settings)
        # Round 0's row is written afresh whenever a run starts from there.
        self._log = cleanup.enter_context(
            contextlib.closing(MetricsLog(outputs, notes["round"] or -1))
        )

    def finish(
        self, quiet: bool, callback: Callback | None, ends_at_ctrl_c: bool
    ) -> Callable[[], dict[str, Any]]:
        """Gives what saves the model and the summary."""
        try:
            self._checkpoint()
            try:
                stopped_by = self._train(quiet, callback)
            except Interrupted as signalled:
                if not ends_at_ctrl_c or signalled.signal_number != signal.SIGINT:
                    raise
                stopped_by = "interrupt"
                self._interrupts.forget()
            self._checkpoint()
            return self._tested(stopped_by)
        except Interrupted:
            self._checkpoint()
            raise
        except DivergedError as error:
            self._checkpoint()
            summary = self._summary(self._model(), status="diverged", reason=str(error))
            self._outputs.write_summary(summary)
            raise

    def _train(self, quiet: bool, callback: Callback | None) -> str | None:
        """Gives what stopped it early, if anything."""
        settings, rounds = self._settings, self._rounds
        divergence.check(self._health, rounds.done)
        if rounds.done == 0:
            with self._interrupts.allowed():
                validated = self._validate(rounds.state)
            self._log.append(0, *validated)
            self._keep_if_best()
        bar = progress.bar(
            desc=settings.experiment_name,
            initial=rounds.done,
            total=settings.total_rounds,
            unit="round",
            disable=quiet,
        )
        upcoming = rounds.until(settings.total_rounds)
        with bar, contextlib.closing(upcoming):
            while rounds.done < settings.total_rounds:
                if self._is_out_of_patience():
                    return "patience"
                with self._interrupts.allowed():
                    finished = next(upcoming)
                    row, clients = self._rows(finished)
                with self._timed("checkpoints"):  # it may wait for clients' states to be written
                    rounds.commit(finished)
                self._record(finished, row, clients)
                if rounds.done % settings.rounds_per_eval == 0:
                    self._keep_if_best()
                bar.set_postfix(loss=f"{row.get('client_work/train/loss', 0):.4g}", refresh=False)
                bar.update()
                divergence.check(self._health, rounds.done)
                if rounds.done % settings.rounds_per_checkpoint == 0:
                    self._checkpoint()
                if callback and self._is_told_to_stop(callback, row):
                    return "callback"
        return None

    def _is_out_of_patience(self) -> bool:
        patience, every = self._settings.get("patience"), self._settings.rounds_per_eval
        if not (patience and self._best):
            return False
        return self._rounds.done // every - self._best.round // every >= patience

    def _is_told_to_stop(self, callback: Callback, row: tables.Row) -> bool:
        try:
            with self._interrupts.allowed():
                answer = callback(self._rounds.done, {k: plain(v) for k, v in row.items()})
        except Exception:
            self._checkpoint()
            raise
        return plain(answer) is True  # a logger's own result, such as a count, stops nothing

    def _model(self) -> Any:
        return server_state.model_of(self._rounds.state)

    def _rows(self, finished: FinishedRound) -> tuple[dict[str, Any], list[tables.Row]]:
        output, ids = finished.output, self._experiment.federation.ids
        row = {"round_number": finished.number, "training_time_in_seconds": finished.seconds}
        row |= tables.flatten(output.metrics)
        clients: list[tables.Row] = []
        if spent := self._experiment.epsilons:
            row["privacy/epsilon"] = spent[finished.number - 1]
        if self._settings.per_client_metrics and finished.clients:
            columns = scoring.columns_of(output.client_metrics)
            clients += self._client_rows(
                "train", {"client": [ids[c] for c in finished.clients]} | columns
            )
        if finished.number % self._settings.rounds_per_eval == 0:
            validation_row, validation_clients = self._validate(output.state)
            row, clients = row | validation_row, clients + validation_clients
        return row, clients

    def _record(self, finished: FinishedRound, row: tables.Row, clients: list[tables.Row]) -> None:
        with self._timed("logging"):
            self._log.append(finished.number, row, clients)
        self._health = divergence.updated(self._health, finished.output.metrics)
        self._totals["seconds/training"] += finished.seconds - finished.data_seconds
        self._totals["seconds/data"] += finished.data_seconds
        for name in ("bytes_down", "bytes_up", "rolled_back"):
            self._totals[name] += int(row[f"round/{name}"])
        for name in ("empty", "non_finite"):
            self._totals[f"{name}_clients"] += int(row[f"client_work/clients/{name}"])

    def _keep_if_best(self) -> None:
        if self._keeps_best:
            self._best = self._chosen()

    def _chosen(self) -> best.Best:
        """The current model, unless one that was kept is better."""
        rounds = self._rounds
        score = self._validation_score(rounds.state)
        return best.better(self._best, rounds.done, self._model(), score)

    def _score(self, weights: Any, split: Clients, clients: Any) -> scoring.Score:
        with self._timed("evaluation"):
            return self._experiment.scorer(weights, split, clients)

    def _validation_score(self, state: Any) -> scoring.Score:
        if self._validated is None or self._validated[0] is not state:
            weights, split = server_state.model_of(state), self._experiment.validation
            self._validated = state, self._score(weights, split, self._validation_clients)
        return self._validated[1]

    def _validate(self, state: Any) -> tuple[dict[str, Any], list[tables.Row]]:
        started = time.perf_counter()
        score = self._validation_score(state)
        row = tables.flatten(score.metrics, "evaluation/eval/")
        row["evaluation/evaluation_time_in_seconds"] = time.perf_counter() - started
        return row, self._client_rows("validation", score.by_client)

    def _client_rows(self, split: str, columns: Mapping[str, Any]) -> list[tables.Row]:
        rows = scoring.rows_of(columns) if self._settings.per_client_metrics else []
        return [{"split": split, **row} for row in rows]

    def _tested(self, stopped_by: str | None) -> Callable[[], dict[str, Any]]:
        experiment, outputs, interrupts = self._experiment, self._outputs, self._interrupts
        with interrupts.allowed():
            # Not kept: a run that is extended must choose as one that never stopped here.
            model_round, weights, validation = self._chosen()
            test = validation
            if (
                experiment.test is not experiment.validation
                or self._settings.num_validation_examples
            ):
                test = self._score(
                    weights, experiment.test, scoring.sample_clients(experiment.test, None, 0)
                )
        test_row = tables.flatten(test.metrics, "eval/")
        self._log.append(self._rounds.done + 1, test_row, self._client_rows("test", test.by_client))
        if stopped_by in ("callback", "interrupt") and not self._settings.get("dp_epsilon"):
            repeating.write(outputs.results, self._settings, total_rounds=self._rounds.done)
        scores = {"validation": validation.metrics, "test": dict(test.metrics)}
        summary = self._summary(
            weights, status="finished", stopped_by=stopped_by, **scores, model_round=model_round
        )
        assess, save_model = experiment.assess, experiment.save_model

        def conclude() -> dict[str, Any]:
            with interrupts.allowed():
                summary["test"] |= assess(weights) if assess else {}
            save_model(weights, outputs.results)
            return outputs.write_summary(summary)

        return conclude

    def _summary(self, weights: Any, **outcome: Any) -> dict[str, Any]:
        totals, rounds = self._totals, self._rounds.done
        seconds = {name.split("/")[1]: total for name, total in totals.items() if "/" in name}
        return {
            **outcome,
            "rounds": rounds,
            "seconds_per_round": (seconds.get("training", 0) + seconds.get("data", 0))
            / max(rounds, 1),
            "weights_sha256": digest(weights),
            **self._experiment.facts(),
            "keeps_best": bool(self._keeps_best),
            **{name: total for name, total in totals.items() if "/" not in name},
            "seconds": seconds,
            "data_fingerprint": self._experiment.data_fingerprint,
            "settings": dict(self._settings),
        }

    def _checkpoint(self) -> None:
        rounds = self._rounds
        if self._saved_round == rounds.done:
            return
        notes: dict[str, Any] = {
            "settings": dict(self._settings),
            "given": sorted(self._settings.given),
            "data": self._experiment.data_fingerprint,
            "totals": self._totals,
            "health": self._health,
        }
        if self._keeps_best:
            notes["best_round"] = self._best.round if self._best else None
        kept = self._best.weights if self._best else ()
        with self._timed("checkpoints"):
            self._log.sync()
            frozen = rounds.process.frozen
            self._checkpoints.save(rounds.done, rounds.state, rounds.store, notes, kept, frozen)
        self._saved_round = rounds.done

    @contextlib.contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._totals[f"seconds/{activity}"] += time.perf_counter() - started

import pytest

from tff_fedopt import InputError
from tff_fedopt.cli import flags
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS
from tff_fedopt.experiment.settings.resolve import (
    OPTIONS,
    changed_settings,
    identity,
    require_rates,
    resolve,
)
from tff_fedopt.tasks.catalog import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_rates_for_every_algorithm(task):
    for preset in (
        p for own in (TASKS[task].presets, *TASKS[task].variants.values()) for p in own.values()
    ):
        assert preset.keys() <= OPTIONS.keys()
    for algorithm in (*SERVER_PARTS, *OTHER_PARTS):
        settings = resolve({"task": task, "algorithm": algorithm})
        assert settings.client_learning_rate > 0 and settings.server_learning_rate > 0


def test_a_combination_takes_the_rates_and_form_of_its_server_optimizer():
    task = {"task": "emnist_character"}
    for given in (
        {"algorithm": "fedprox+fedadam"},
        {"algorithm": "fedprox", "server_optimizer": "adam"},
    ):
        settings = resolve(task | given)
        assert settings.server_learning_rate == pytest.approx(10**-2.5)
        assert settings.group("server_adam_")["form"] == "keras"
        assert "proximal_strength" in settings and "server_sgd_momentum" not in settings
    assert resolve(task | {"algorithm": "fedavgm"}).server_sgd_momentum == 0.9
    assert resolve(task | {"algorithm": "fedavg"}).server_sgd_momentum == 0


@pytest.mark.parametrize("task", TASKS)
def test_no_default_depends_on_the_length_of_the_run(task):
    for algorithm in (*SERVER_PARTS, *OTHER_PARTS):
        given = {"task": task, "algorithm": algorithm}
        assert len({identity(resolve(given | {"total_rounds": n})) for n in (1, 100, 5000)}) == 1


def test_a_private_runs_default_model_holds_no_statistics_of_a_table():
    assert resolve({"task": "csv"}).model == "linear_mlp"
    assert resolve({"task": "csv", "privacy": "dp"}).model == "auto"


def test_rates_that_nobody_has_seen_to_learn_are_asked_for():
    given = {"task": "stackoverflow_tag", "algorithm": "mime"}
    with pytest.raises(InputError, match="tff-fedopt sweep"):
        require_rates(resolve(given))
    require_rates(resolve(given | {"client_learning_rate": 1.0}))
    require_rates(resolve(given | {"task": "digits"}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"proximal_strength": 0.1}, "needs --algorithm=fedprox"),
        ({"algorithm": "fedavg", "server_adam_epsilon": 0.1}, "needs --server_optimizer=adam"),
        ({"emnist_character_only_digits": True}, "needs --task=emnist_character"),
        ({"partition": "iid", "partition_alpha": 1.0}, "needs --partition=dirichlet"),
        ({"client_lr_decay_rate": 0.5}, "needs --client_lr_schedule="),
        ({"algorithm": "fedadam+fedyogi"}, "one server optimizer"),
        ({"algorithm": "fedyogi", "server_optimizer": "adam"}, "use --algorithm=fedadam"),
        ({"algorithm": "fedsgd"}, "must be one of"),
        ({"client_optimizer": "adam"}, "give --client_learning_rate"),
        ({"client_learning_rate": float("nan")}, "must be a positive number"),
        ({"server_learning_rate": 0.0}, "must be a positive number"),
        ({"clients_per_round": 0}, "at least 1"),
        ({"experiment_name": "../up"}, "not a path"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(InputError, match=message):
        resolve({"task": "digits", **given})


def test_flag_files_are_read_and_later_flags_win(tmp_path):
    (tmp_path / "flags").write_text("# a comment\n--task=digits\n--seed=1\n--drop_stragglers\n")
    given = flags.parse_only_flags(
        OPTIONS.values(), [f"--flagfile={tmp_path}/flags", "--seed", "2"]
    )
    assert given == {"task": "digits", "seed": 2, "drop_stragglers": True}


def test_only_settings_that_decide_the_result_count_as_changed():
    stored = dict(resolve({"task": "digits"}))
    del stored["drop_stragglers"]  # as if stored before that option existed
    now = resolve({"task": "digits", "total_rounds": 7, "threads": 1, "client_batch_size": 3})
    assert changed_settings(stored, now) == {"client_batch_size": stored["client_batch_size"]}

import pytest

from tff_fedopt import InputError
from tff_fedopt.cli.main import main
from tff_fedopt.experiment.settings import flags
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
        ({"task": "leaf", "partition": "dirichlet", "partition_alpha": 1}, "needs --task=digits"),
        ({"data_path": "visits.csv"}, "needs --task=csv"),
        ({"client_lerning_rate": 0.1}, "Did you mean client_learning_rate"),
        ({"diagnostics": "no"}, "must be of type bool"),
        ({"dp_epsilon": 2, "dp_noise_multiplier": 1}, "each decide the noise"),
        ({"Sharpness.radius": 1}, "no function of yours is Sharpness"),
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


def test_python_values_equal_their_flags_and_a_place_for_files_is_harmless(tmp_path):
    text = ["--task=digits", "--partition_alpha=1", "--algorithm=scaffold", "--scaffold_option=1"]
    given = {"task": "digits", "partition_alpha": 1, "algorithm": "scaffold", "scaffold_option": 1}
    assert identity(resolve(given | {"cache_dir": tmp_path, "seed": None})) == identity(
        resolve(flags.parse_only_flags(OPTIONS.values(), text))
    )


def test_help_shows_the_chosen_tasks_defaults(capsys):
    main(["train", "--help", "--task=emnist_character", "--algorithm=fedavg"])
    text = " ".join(capsys.readouterr().out.split())
    assert "finished run. [1500]" in text and "The client's rate. [0.1]" in text
    assert "--emnist_character_model_id" in text and "--partition_alpha" not in text

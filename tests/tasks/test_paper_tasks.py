"""The paper's tasks: sizes, losses, and preprocessing against TFF's own."""

import importlib.util
import json

import helpers
import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import SMALL_VOCABULARY, load_task

from tff_fedopt import InputError
from tff_fedopt.data import stackoverflow
from tff_fedopt.data.official import OfficialFiles
from tff_fedopt.experiment.assembly.experiment import model_fn_for
from tff_fedopt.models import tags as tag_models
from tff_fedopt.models import tokens
from tff_fedopt.tasks import synthetic

baselines = tff.simulation.baselines


def sample_task(name, folder, **given):
    return load_task(task=name, data_dir=folder, **SMALL_VOCABULARY.get(name, {}), **given)


def forward(task):
    x, y = task.train.examples(0)
    model = model_fn_for(task)()
    output = model.forward_pass((x, y), training=False)
    return output.predictions.numpy().astype(np.float64), y, float(output.loss)


@pytest.mark.parametrize(
    ("name", "given", "count"),
    [
        ("emnist_character", {}, 1_206_590),
        ("emnist_character", {"emnist_character_model_id": "cnn"}, 1_690_046),
        ("emnist_character", {"emnist_character_model_id": "2nn"}, 209_662),
        (
            "emnist_character",
            {"emnist_character_model_id": "logistic", "emnist_character_only_digits": True},
            7850,
        ),
        ("emnist_autoencoder", {}, 2_837_314),
        ("cifar100_image", {}, 11_227_812),
        ("shakespeare_character", {}, 820_522),
    ],
)
def test_parameter_counts_are_the_papers(sample_data, name, given, count):
    assert sample_task(name, sample_data, **given).model.build().count_params() == count


def test_stackoverflow_parameter_counts_are_the_papers():
    assert tokens.next_word(10_004).count_params() == 4_050_748
    assert tag_models.tag_predictor(10_000, 500).build().count_params() == 5_000_500


def test_the_autoencoders_loss_is_summed_over_the_batch(sample_data):
    predictions, y, loss = forward(sample_task("emnist_autoencoder", sample_data))
    assert y.mean() < 0.5  # ink on a blank page
    assert loss == pytest.approx(np.square(predictions - y).mean(1).sum(), rel=1e-5)


def test_the_tag_loss_is_summed_over_the_batch(sample_data):
    logits, y, loss = forward(sample_task("stackoverflow_tag", sample_data))
    assert loss == pytest.approx((np.logaddexp(0, logits) - logits * y).mean(1).sum(), rel=1e-5)


@pytest.mark.parametrize("name", ["stackoverflow_word", "shakespeare_character"])
def test_skipping_padding_gives_the_plain_models_loss_gradients_and_accuracy(sample_data, name):
    task = sample_task(name, sample_data, **{f"{name}_sequence_length": 12})
    model, (x, y) = model_fn_for(task)(), task.train.examples(0)
    plain = task.model.export(task.model.build())
    plain.set_weights([weight.numpy() for weight in model.trainable_variables])
    with tf.GradientTape(persistent=True) as tape:
        loss, logits = model.forward_pass((x, y)).loss, plain(x)
        expected = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
    assert (y == 0).any() and float(loss) == pytest.approx(float(expected), rel=1e-5)
    gradients = (
        tape.gradient(loss, model.trainable_variables),
        tape.gradient(expected, plain.weights),
    )
    helpers.assert_close(*tf.nest.map_structure(tf.convert_to_tensor, gradients))

    guesses = np.where(np.arange(y.shape[1]) % 2, np.argmax(logits, -1), y) * (y > 0)
    model.reset_metrics()
    model.forward_pass((x, guesses.astype(np.int32)))
    hits = (guesses == np.argmax(logits, -1)) & (guesses > 0)
    assert model.report_local_unfinalized_metrics()["accuracy"] == [hits.sum(), (guesses > 0).sum()]


def test_the_resnet_has_two_groups_weight_decay_and_augmentation(sample_data):
    task = sample_task("cifar100_image", sample_data)
    model, (x, _) = task.model.build(), task.train.examples(0)
    body = model.layers[-1]
    assert {
        layer.groups
        for layer in body.layers
        if hasattr(layer, "groups") and not hasattr(layer, "kernel")
    } == {2}
    decayed = [w for w in body.weights if "kernel" in w.name or "bias" in w.name]
    assert float(sum(model.losses)) == pytest.approx(
        1e-4 * sum(np.square(w).sum() for w in decayed), rel=1e-4
    )
    standardised = tf.image.per_image_standardization(x[:, 4:28, 4:28].astype("f"))
    helpers.assert_close(body.layers[1](model.layers[-2](x.astype("f"))), standardised, 1e-4)
    image = np.arange(32 * 32 * 3, dtype="f").reshape(1, 32, 32, 3)
    crops = [model.layers[-2](image, training=True).numpy()[0, :, :, 0] for _ in range(60)]
    assert {crop[0, 1] - crop[0, 0] for crop in crops} == {3, -3}
    assert {crop.min() // 96 for crop in crops} <= set(range(9)) and len(
        {crop.min() for crop in crops}
    ) > 20


def tff_examples(preprocess, clients, client):
    batches = list(preprocess(clients.create_tf_dataset_for_client(client)).as_numpy_iterator())
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


@pytest.fixture(scope="module", params=["sample_data", "real_data"])
def files(request, tmp_path_factory):
    """Our view of the files, and a folder in which TFF's loaders find them."""
    official = OfficialFiles(
        request.getfixturevalue(request.param), tmp_path_factory.mktemp("cache")
    )
    folder = tmp_path_factory.mktemp("for_tff")
    for name in ("stackoverflow.sqlite", "shakespeare.sqlite"):
        (folder / name).symlink_to(official.unpacked(official.find(name, ".lzma")))
    return official, str(folder), (10_000, 500) if request.param == "real_data" else (20, 8)


SPEC = baselines.ClientSpec(num_epochs=1, batch_size=64, shuffle_buffer_size=1)


@pytest.mark.parametrize("buckets", [1, 3])
def test_word_tokens_are_tffs(files, buckets):
    official, folder, (size, _) = files
    words, theirs = (
        stackoverflow.words(official, size),
        tff.simulation.datasets.stackoverflow.load_data(folder),
    )
    preprocess = baselines.stackoverflow.word_prediction_preprocessing.create_preprocess_fn(
        SPEC, words, 20, buckets
    )
    for ours, split in zip(
        stackoverflow.load(official, stackoverflow.sentences(words, 20, buckets), words),
        theirs,
        strict=True,
    ):
        assert ours.ids == split.client_ids
        for client in range(0, len(ours), 150):
            helpers.assert_identical(
                ours.examples(client), tff_examples(preprocess, split, ours.ids[client])
            )


def test_bags_are_tffs_but_divided_by_all_words(files):
    official, folder, (size, tag_count) = files
    words, tags = stackoverflow.words(official, size), stackoverflow.tags(official, tag_count)
    theirs = tff.simulation.datasets.stackoverflow.load_data(folder)[0]
    preprocess = baselines.stackoverflow.tag_prediction_preprocessing.create_preprocess_fn(
        SPEC, words, tags
    )
    ours = stackoverflow.load(official, stackoverflow.bags(words, tags), words)[0]
    for client in range(0, len(ours), 150):
        (numbers, amounts), y = ours.examples(client)
        bags = np.zeros((len(y), size))
        np.add.at(bags, (np.arange(len(y))[:, None], numbers), amounts)
        texts = [
            (e["tokens"] + b" " + e["title"]).decode().split()
            for e in theirs.create_tf_dataset_for_client(ours.ids[client]).as_numpy_iterator()
        ]
        known = np.array([np.isin(text, words).mean() for text in texts])
        expected_bags, expected_y = tff_examples(preprocess, theirs, ours.ids[client])
        helpers.assert_close((bags, y), (expected_bags * known[:, None], expected_y))


def test_character_tokens_are_tffs(files):
    official, folder, _ = files
    ours = load_task(
        task="shakespeare_character", data_dir=official.data_dir, cache_dir=official.cache_dir
    ).train
    theirs = tff.simulation.datasets.shakespeare.load_data(folder)[0]
    preprocess = baselines.shakespeare.char_prediction_preprocessing.create_preprocess_fn(SPEC, 80)
    for client in range(0, len(ours), 200):
        helpers.assert_identical(
            ours.examples(client), tff_examples(preprocess, theirs, ours.ids[client])
        )


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("emnist_character", {}),
        ("emnist_autoencoder", {}),
        ("stackoverflow_tag", {"client_learning_rate": 1}),
        ("stackoverflow_word", {}),
        ("shakespeare_character", {"shakespeare_character_sequence_length": 10}),
        ("cifar100_image", {"cifar100_image_crop_height": 8, "cifar100_image_crop_width": 8}),
    ],
)
@pytest.mark.usefixtures("shallow_resnet")
def test_each_task_learns_and_saves_a_plain_keras_model(sample_data, tmp_path, caplog, name, given):
    flags = {"task": name, "data_dir": sample_data, **SMALL_VOCABULARY.get(name, {}), **given}
    results = helpers.train(
        tmp_path, total_rounds=3, algorithm="fedavg", **{"client_learning_rate": 0.03, **flags}
    )
    rows, summary = (
        helpers.read_rows(results / "experiment.metrics.csv"),
        json.loads((results / "summary.json").read_text()),
    )
    assert summary["validation"]["loss"] < float(rows[0]["evaluation/eval/loss"])
    assert summary["data"].startswith("stand-in")
    assert "AutoGraph" not in caplog.text

    task, saved = load_task(**flags), keras.models.load_model(results / "model.keras")
    total, cross_entropy = 0.0, tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for client in range(len(task.test)):
        x, y = task.test.examples(client)
        if name == "stackoverflow_tag":
            x = tf.einsum("bwv,bw->bv", tf.one_hot(x[0], 20), x[1])
        loss = task.model.loss() if y.ndim == 1 or y.dtype.kind == "f" else cross_entropy
        total += len(y) * float(loss(y, tf.constant(saved(x).numpy())))
    assert total / task.test.sizes.sum() == pytest.approx(summary["test"]["loss"], rel=1e-4)


def test_synthetic_clients_differ_as_the_recipe_says():
    data = synthetic.generate(np.random.default_rng(0), 200, alpha=1, beta=2, iid=False)
    clients = [data.x[data.clients == client] for client in np.unique(data.clients)]
    assert min(map(len, clients)) >= 50
    assert np.std([x.mean() for x in clients]) == pytest.approx(2, rel=0.15)
    assert np.mean([x.var(0) for x in clients], 0) == pytest.approx(
        np.arange(1, 61) ** -1.2, rel=0.06
    )


@pytest.fixture(scope="module")
def reference():
    spec = importlib.util.spec_from_file_location(
        "trainer", helpers.ROOT / "experiments/trainer.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


REFERENCE_FLAGS = helpers.as_flags(
    task="emnist_character",
    experiment_name="old",
    client_optimizer="sgd",
    client_learning_rate=0.1,
    server_optimizer="yogi",
    server_learning_rate=0.01,
    server_yogi_beta1=0.8,
    server_yogi_activation="sign",
    client_lr_schedule="inv_sqrt_decay",
    client_lr_decay_steps=1,
    client_lr_decay_rate=3,
    clients_per_round=2,
    emnist_character_model_id="2nn",
    total_rounds=2,
    use_synthetic_data=True,
)


def test_the_reference_trainers_command_line_and_outputs(reference, tmp_path):
    import pandas as pd

    reference.main([*REFERENCE_FLAGS, f"--root_output_dir={tmp_path}"])
    metrics = pd.read_csv(tmp_path / "results/old/experiment.metrics.csv", index_col="round_num")
    assert metrics["evaluation/eval/sparse_categorical_accuracy"].notna().tolist() == [True] * 3 + [
        False
    ]
    assert metrics["eval/loss"].notna().tolist() == [False] * 3 + [True]
    assert metrics["client_work/client_learning_rate"].dropna().tolist() == pytest.approx(
        [0.1, 0.05]
    )
    hparams = pd.read_csv(tmp_path / "results/old/hparams.csv", index_col=0).squeeze()
    expected = {
        "server_yogi_initial_accumulator_value": "1.0",
        "server_yogi_epsilon": "0.001",
        "client_datasets_random_seed": "1",
    }
    assert hparams[list(expected)].to_dict() == expected and "server_adam_epsilon" not in hparams


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--server_optimizer=shampoo", "no shampoo optimizer"),
        ("--server_lars_momentum=0.5", "no lars optimizer"),
        ("--server_yogi_activation=tanh", "only at its default"),
        ("--server_adam_beta_1=0.5", "needs --server_optimizer=adam"),
    ],
)
def test_what_the_reference_has_and_we_lack_is_refused_by_name(reference, flag, message):
    with pytest.raises(InputError, match=message):
        reference.main([*REFERENCE_FLAGS, flag])


@pytest.mark.parametrize("seed", range(3))
def test_a_tie_between_tokens_goes_to_the_first(seed):
    rng = np.random.default_rng(seed)
    logits, labels = rng.integers(2, size=(40, 4)).astype("f"), rng.integers(1, 4, size=(1, 40))
    accuracy = tokens.token_predictor(None, {"accuracy": []}).metrics[0]()
    accuracy.update_state(labels, tokens.Predictions([40], np.argwhere(labels), logits))
    assert float(accuracy.result()) == pytest.approx(np.mean(logits.argmax(1) == labels))

"""Sources other than CSV, partitioners and held-out splits."""

import json

import helpers
import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import load_task
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits

from tff_fedopt import InputError
from tff_fedopt.cli import data as data_command
from tff_fedopt.data import holdout, partition
from tff_fedopt.data.clients import ArrayClients
from tff_fedopt.data.sources import images
from tff_fedopt.tasks import description

DIGITS = load_digits()
PIXELS = (DIGITS.images * 15).astype(np.uint8)
METHODS = {
    "iid": {},
    "dirichlet": {"alpha": 1e-3},
    "shards": {"per_client": 2},
    "similarity": {"percent": 30},
    "skewed": {"sigma": 3},
}


def accuracy(root, **flags):
    results = helpers.train(root, total_rounds=25, **flags)
    return json.loads((results / "summary.json").read_text())["test"]["accuracy"]


def total(task):
    return sum(split.sizes.sum() for split in (task.train, task.validation, task.test))


@given(
    st.sampled_from(list(METHODS)),
    st.lists(st.integers(0, 4), min_size=8, max_size=60),
    st.integers(1, 8),
    st.integers(0, 9),
)
def test_every_example_has_one_client_and_every_client_an_example(method, labels, clients, seed):
    owners, again = (
        partition.partition(
            method, np.array(labels), clients, np.random.default_rng(seed), **METHODS[method]
        )
        for _ in range(2)
    )
    assert owners.shape == (len(labels),) and set(owners) == set(range(clients))
    np.testing.assert_array_equal(owners, again)


def test_each_partitioner_has_its_character():
    labels = np.repeat(np.arange(10), 1000)

    def counts(method, **options):
        owners = partition.partition(method, labels, 10, np.random.default_rng(0), **options)
        return np.histogram2d(owners, labels, 10)[0]

    assert counts("iid").sum(1).tolist() == [1000] * 10 and counts("iid").min() > 60
    assert ((counts("shards", per_client=2) > 0).sum(1) <= 2).all()
    np.testing.assert_array_equal(counts("similarity", percent=0), 1000 * np.eye(10))
    assert np.trace(counts("similarity", percent=50)) / 10_000 == pytest.approx(
        0.5 + 0.05, abs=0.03
    )
    for alpha in (0.3, 10):  # the variance of a Dirichlet's component
        assert np.var(counts("dirichlet", alpha=alpha) / 1000) == pytest.approx(
            0.09 / (10 * alpha + 1), rel=0.35
        )
    assert np.std(np.log(counts("skewed", sigma=1).sum(1))) > 0.5


def test_holding_out_examples_or_clients():
    rng = np.random.default_rng(0)
    owners = rng.permutation(np.repeat(np.arange(500), rng.integers(1, 30, 500)))
    by_example = holdout.hold_out(owners, "examples", 0.1, 0.2, rng)
    assert np.bincount(by_example) / len(owners) == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    assert len(set(owners[by_example == holdout.TRAIN])) == 500
    by_client = holdout.hold_out(owners, "clients", 0.1, 0.2, rng)
    assert [len(set(owners[by_client == split])) for split in range(3)] == [350, 50, 100]
    with pytest.raises(InputError, match="leaves none for training"):
        holdout.hold_out(np.array([0, 0, 1, 1]), "clients", 0.1, 0.2, rng)


def test_arrays_of_unequal_length_are_not_grouped():
    arrays = np.zeros(4), np.zeros(3)
    with pytest.raises(InputError, match="4 examples, but an array has 3"):
        ArrayClients.grouped(["a"], np.zeros(4, int), arrays, np.arange(4))


def test_image_folders(tmp_path):
    for index in range(600):
        folder = tmp_path / "images" / f"writer{index % 6}" / str(DIGITS.target[index])
        folder.mkdir(parents=True, exist_ok=True)
        deep = index % 7 == 0
        Image.fromarray(PIXELS[index].astype(np.uint16) * 257 if deep else PIXELS[index]).save(
            folder / f"{index:03}.PNG"
        )
    (folder / ".DS_Store").write_text("")
    flags = {"task": "images", "data_path": tmp_path / "images", "image_size": 8}
    task = load_task(**flags)
    assert (len(task.train), total(task), task.classes) == (6, 600, list("0123456789"))
    label_of = dict(zip(map(bytes, PIXELS.astype("f")), DIGITS.target, strict=True))
    assert all(label_of[x.tobytes()] == y for x, y in zip(*task.train.arrays, strict=True))
    assert accuracy(tmp_path, **flags) > 0.7
    (folder / "broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg cannot be read"):
        load_task(**flags)


def test_images_keep_their_contrast_and_none_is_passed_over(tmp_path):
    root, stroke = tmp_path / "set", np.eye(8, dtype=np.uint8)
    ramp = np.arange(64).reshape(8, 8)
    pictures = {
        "black/a.png": Image.fromarray(np.dstack([0 * stroke] * 3 + [255 * stroke])),
        "deep/a.tif": Image.frombytes("I;16B", (8, 8), (1000 * ramp).astype(">u2").tobytes()),
        "dim/a.png": Image.fromarray(ramp.astype(np.uint16)),
        "../linked/a.png": Image.fromarray(200 * stroke),
        "white/a.png": Image.fromarray(np.dstack([0 * stroke + 255, 255 * stroke])),
    }
    for name, picture in pictures.items():
        (root / name).parent.mkdir(parents=True)
        picture.save(root / name)
    (root / "linked").symlink_to(tmp_path / "linked")
    (root / "dim/notes.txt").write_text("")
    read = images.read(root, 8)
    assert read.y.tolist() == ["black", "deep", "dim", "linked", "white"]
    expected = [128 - 128 * stroke, 1000 * ramp / 257, ramp / 257, 200 * stroke, 128 + 127 * stroke]
    np.testing.assert_allclose(read.x[..., 0], expected, rtol=1e-6)
    for name, make, message in (
        ("dim/b.heic", lambda path: path.write_text("?"), "cannot be read as an image"),
        ("dim/b.tif", lambda path: picture.save(path, append_images=[picture]), "has 2 frames"),
        ("gone", lambda path: path.symlink_to(tmp_path / "nothing"), "is a broken link"),
        ("dim/up", lambda path: path.symlink_to(root), "links to a folder that holds it"),
    ):
        make(root / name)
        with pytest.raises(InputError, match=f"{name} {message}"):
            images.read(root, 8)
        (root / name).unlink()


def test_npz_keeps_its_own_test_split(tmp_path):
    path, one_hot = tmp_path / "digits.npz", np.eye(10)[DIGITS.target]
    np.savez(
        path,
        x_train=DIGITS.data[:1500],
        y_train=one_hot[:1500],
        x_test=DIGITS.data[1500:],
        y_test=one_hot[1500:],
    )
    task = load_task(task="npz", data_path=path)
    assert total(task) == 1797
    assert sorted(map(bytes, task.test.arrays[0])) == sorted(
        map(bytes, DIGITS.data[1500:].astype("f"))
    )
    assert accuracy(tmp_path, task="npz", data_path=path) > 0.7


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"features": np.ones(3)}, {}, "It needs x and y"),
        ({"x": np.ones(3), "y": np.ones(2)}, {}, "one row an example"),
        ({"x": np.array([1, np.nan]), "y": np.arange(2)}, {}, r"x\[1\] is missing"),
        ({"x": np.array([{}, {}]), "y": np.arange(2)}, {}, "plain arrays"),
        ({"x": np.ones(50), "y": np.arange(50) * 7 + 3}, {}, "could be classes or amounts"),
        (
            {"x": np.ones(2), "y": np.arange(2), "client": np.arange(2)},
            {"num_clients": 2},
            "has its own",
        ),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, flags, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_task(task="npz", data_path=tmp_path / "bad.npz", **flags)


def test_leaf_folders(tmp_path):
    for split, rows in (("train", slice(0, 40)), ("test", slice(40, 50))):
        users = {
            f"u{n}": {
                "x": DIGITS.data[n::3][rows].tolist(),
                "y": DIGITS.target[n::3][rows].astype(float).tolist(),
            }
            for n in range(3)
        }
        (tmp_path / split).mkdir()
        (tmp_path / split / "part.json").write_text(
            json.dumps({"users": list(users), "user_data": users})
        )
    task = load_task(task="leaf", data_path=tmp_path)
    assert task.test.ids == ["u0", "u1", "u2"] and total(task) == 150
    np.testing.assert_array_equal(task.test.examples(1)[1], DIGITS.target[1::3][40:50])


def test_the_real_leaf_sample(real_data):
    task = load_task(task="leaf", data_path=real_data / "fedprox_synthetic_1_1_test.json.xz")
    assert (len(task.train), total(task), task.train.arrays[0].shape[1]) == (30, 1084, 60)


class LocalDigits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(None, None, 1)),
            "label": tfds.features.ClassLabel(names=list("abcdefghij")),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(700)),
            "test": self._generate_examples(range(700, 900)),
        }

    def _generate_examples(self, rows):
        return (
            (row, {"image": PIXELS[row][..., None], "label": DIGITS.target[row]}) for row in rows
        )


def test_tensorflow_datasets_by_name_and_by_folder(tmp_path):
    builder = LocalDigits(data_dir=tmp_path / "tfds")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    named = {
        "task": "tfds",
        "tfds_name": "local_digits",
        "data_path": tmp_path / "tfds",
        "image_size": 8,
    }
    task = load_task(**named)
    assert (task.test.sizes.sum(), total(task), task.classes) == (200, 900, list("abcdefghij"))
    assert (
        load_task(task="tfds", data_path=str(builder.data_dir), image_size=8).train.fingerprint
        == task.train.fingerprint
    )
    assert accuracy(tmp_path, **named) > 0.7
    with pytest.raises(InputError, match="knows none by that name"):
        load_task(**named | {"tfds_name": "no_such_thing"})


def test_a_model_of_the_wrong_shape_is_named(tmp_path):
    (tmp_path / "m.py").write_text(
        "from keras import Input, Sequential, layers\n"
        "def f(shape, n): return Sequential([Input(shape), layers.Dense(3)])"
    )
    with pytest.raises(InputError, match=r"outputs of shape \(None, 10\)"):
        load_task(task="digits", model=f"{tmp_path}/m.py:f")


def test_the_data_command_describes_the_split(tmp_path, capsys):
    flags = {"task": "digits", "partition": "shards", "num_clients": 12}
    data_command.main(helpers.as_flags(**flags, figure=tmp_path / "picture.png"))
    task = load_task(**flags)
    assert ["train", "12", str(task.train.sizes.sum())] in [
        line.split()[:3] for line in capsys.readouterr().out.splitlines()
    ]
    assert Image.open(tmp_path / "picture.png").width > 1000
    np.testing.assert_array_equal(
        description.label_counts(task).sum(axis=1), np.bincount(task.train.arrays[1])
    )


@pytest.mark.parametrize("alpha", [0.5, 50.0])
def test_hsus_clients_are_equal_and_their_label_mixes_have_the_dirichlet_variance(alpha):
    labels = np.arange(40_000) % 4
    owners = partition.partition(
        "dirichlet_by_client", labels, 400, np.random.default_rng(0), alpha=alpha
    )
    counts = np.bincount(owners * 4 + labels, minlength=1600).reshape(-1, 4)
    assert set(counts.sum(1)) == {100}
    # Of a Dirichlet-multinomial share, among the clients that chose before any label ran out.
    expected = 0.25 * 0.75 * (100 + alpha) / (100 * (1 + alpha))
    assert (counts[:300] / 100).var() == pytest.approx(expected, rel=0.15)

"""The examples on pretrained models, which fetch their weights from Hugging Face by name."""

import runpy

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_identical

import tff_fedopt

ONE_ROUND = {"total_rounds": 1, "validation_fraction": 0, "test_fraction": 0}


def assert_fine_tuned(run, pretrained, x, y):
    """It starts from the pretrained model, keeps what is frozen, and learns."""
    loss = keras.losses.SparseCategoricalCrossentropy(True)
    before, after = (
        float(loss(y, model.predict(x, verbose=0))) for model in (pretrained, run.model)
    )
    assert list(run.history["evaluation/eval/loss"][:1]) == pytest.approx([before], rel=1e-4)
    assert run.summary["test"]["loss"] == pytest.approx(after, rel=1e-4) and after < before
    assert_identical(
        *([w.numpy() for w in m.non_trainable_weights] for m in (run.model, pretrained))
    )
    checkpoints = run.folder.parents[1] / "checkpoints" / run.folder.name
    latest, frozen = (
        (checkpoints / n).stat().st_size for n in ("round_00000001.npz", "frozen.npz")
    )
    assert latest < 0.02 * frozen and run.summary["bytes_down"] < 0.02 * frozen


def test_distilbert(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/distilbert_lora.py"))
    texts = [
        "a dark roast, ground fine",
        "the qubit is measured",
        "an espresso",
        "entangled states",
    ]
    model, labels = example["standardised"](example["distilbert"]((), 2), texts), np.arange(4) % 2
    model.output_dense.kernel.assign(np.random.default_rng(0).normal(0, 0.02, (768, 2)))
    frame = pd.DataFrame({"text": texts})
    clients = {"a": (frame[:2], labels[:2]), "b": (frame[2:], labels[2:])}
    run = tff_fedopt.train(
        model=model,
        clients=clients,
        server_learning_rate=1e-4,
        root_output_dir=tmp_path,
        **ONE_ROUND,
    )
    assert_fine_tuned(run, model, texts, labels)


def test_resnet(tmp_path):
    model = runpy.run_path(str(ROOT / "examples/resnet_frozen.py"))["resnet"]()
    rng = np.random.default_rng(0)
    model.layers[-1].kernel.assign(rng.normal(0, 0.02, (512, 100)))  # so that the trunk shows
    x, y = rng.integers(256, size=(6, 32, 32, 3), dtype=np.uint8), np.arange(6)
    run = tff_fedopt.train(
        model=model,
        clients={"a": (x, y)},
        server_learning_rate=1e-3,
        root_output_dir=tmp_path,
        **ONE_ROUND,
    )
    assert_fine_tuned(run, model, x, y)

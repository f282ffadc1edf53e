"""The released TFF, imported through us."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import helpers
import pytest
import tensorflow_federated as tff


def run(program, folder):
    (folder / "program.py").write_text(program)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    return subprocess.run(
        [sys.executable, "program.py"], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_tff_starts_quietly_with_both_kerases_and_no_worker(tmp_path):
    program = """
import tff_fedopt
import asyncio, keras, numpy as np, psutil, sys, tensorflow as tf, tensorflow_federated as tff
from tensorflow.keras import layers

numbers = tff.FederatedType(np.float32, tff.CLIENTS)
mean = tff.federated_computation(lambda x: tff.federated_mean(x), numbers)
print(mean([1.0, 4.0]), psutil.Process().children(), psutil.Process().net_connections())
asyncio.get_event_loop()  # as run_training_process does
print(keras.__version__[0], tf.keras.Model.__module__[:8], layers.Dense is tf.keras.layers.Dense)
print("jax" in sys.modules, sys.modules["tensorflow.lite.python.util"]._jit(abs)(-2))
"""
    done = run(program, tmp_path)
    assert (done.stdout, done.stderr) == ("2.5 [] []\n3 tf_keras True\nFalse 2\n", "")


def test_importing_us_too_late_names_the_line_to_move(tmp_path):
    done = run("import tensorflow\n\nfrom tff_fedopt import simulate\n", tmp_path)
    assert "Move `from tff_fedopt import simulate` (" in done.stderr
    assert "program.py, line 3) above every import of tensorflow" in done.stderr


def test_a_lost_feature_says_so():
    with pytest.raises(NotImplementedError, match="JAX front end"):
        tff.jax.computation(lambda: 1)
    with pytest.raises(NotImplementedError, match="Vizier"):
        tff.learning.programs.train_model_with_vizier()


def test_every_privacy_query_that_tff_names_is_there():
    import tensorflow_privacy

    sources = (path.read_text() for path in Path(tff.__file__).parent.rglob("*.py"))
    names = set(re.findall(r"\btfp\.(\w+)", "".join(sources)))
    assert len(names) > 10 and all(getattr(tensorflow_privacy, name) for name in names)
    with pytest.raises(AttributeError, match="Only tensorflow_privacy's queries"):
        tensorflow_privacy.DPKerasSGDOptimizer  # noqa: B018


def test_without_tff_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.delitem(sys.modules, "tensorflow_federated")
    with pytest.raises(ModuleNotFoundError) as error:
        importlib.import_module("tensorflow_federated")
    line = str(error.value).splitlines()[-1].strip()
    assert "--no-deps --ignore-requires-python tensorflow-federated==0.87.0" in line
    assert line in (helpers.ROOT / "docs/install.md").read_text()

"""The one step of installing that pip cannot take by itself."""

import importlib.util


def require_tff() -> None:
    if importlib.util.find_spec("tensorflow_federated") is None:
        raise ModuleNotFoundError(
            "TensorFlow Federated is not installed. It pins a withdrawn package, so it has to be "
            "installed without its pins:\n\n    pip install --no-deps tensorflow-federated==0.87.0",
            name="tensorflow_federated",
        )

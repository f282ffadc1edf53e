"""Makes the released TFF import, unmodified, on a stack that is years newer than its pins.

Importing TFF takes seconds, so the steps wait until somebody does.
"""

import atexit
import contextlib
import copyreg
import functools
import gc
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import logging
import os
import sys
import tempfile
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from tff_fedopt.support import memory

type _Execute = Callable[[types.ModuleType], None]
_TFF = "tensorflow_federated"
_MENDS_OLD_JAX = "keras.src.callbacks.orbax_checkpoint"  # and imports it only for that
_UNPINNED = (
    "tensorflow-federated==0.87.0",
    "tensorflow-privacy==0.9.0",
    "tensorflow-model-optimization==0.8.1",
    "dp-accounting==0.6.0",  # 0.7 checks its events in Python, and TFF fills them with tensors
)
_ENVIRONMENT = {  # TensorFlow reads these once, as it is imported
    "TF_OVERRIDE_GLOBAL_THREADPOOL": "1",  # our sessions get kernels of their own, on one thread
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off by default on many CPUs
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or it takes the memory that the xla backend needs
    "TF_CPP_MIN_LOG_LEVEL": "3",  # its failures are raised as well
}
_LOST = {  # each needs a library as it was in 2023: its place in TFF, its function, what it is
    "core.environments.jax": ("computation", "TFF's JAX front end"),
    "learning.programs.vizier_program_logic": ("train_model_with_vizier", "TFF's Vizier program"),
}
_NOTICES = "I0000 ", "WARNING: All log messages before absl"
_QUERY_MODULES = """dp_query gaussian_query normalized_query no_privacy_query nested_query
    quantile_estimator_query quantile_adaptive_clip_sum_query restart_query tree_aggregation
    tree_aggregation_query quantile_adaptive_clip_tree_query tree_range_query
    distributed_skellam_query discrete_gaussian_query distributed_discrete_gaussian_query"""


def install(default_context: Callable[[], Any]) -> None:
    """Call before TensorFlow is imported. TFF will then start with `default_context()`."""
    if sys.modules.get("tensorflow") and os.environ.get("TF_USE_LEGACY_KERAS") != "1":
        *_, line = (f for f in traceback.extract_stack() if _is_users(f.filename))
        raise ImportError(
            f"TensorFlow is loaded already, with the wrong Keras for TFF. Move `{line.line}` "
            f"({line.filename}, line {line.lineno}) above every import of tensorflow or keras. In "
            "a notebook, then restart the kernel."
        )
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # TFF's own code needs tf.keras to be Keras 2
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    sys.meta_path.insert(0, _Finder(default_context))


def _is_users(file: str) -> bool:
    return not file.startswith(("<frozen", __file__.rsplit(os.sep, 2)[0] + os.sep))


def _require_tff() -> None:
    modules = [pin.partition("==")[0].replace("-", "_") for pin in _UNPINNED]
    finder = importlib.machinery.PathFinder
    for name in modules:
        if not sys.modules.get(name, finder.find_spec(name)):
            raise ModuleNotFoundError(
                f"{name} is not installed. TensorFlow Federated and three packages that it imports "
                "have pins that cannot be met, so install them without:\n\n    pip install "
                f"--no-deps --ignore-requires-python {' '.join(_UNPINNED)}",
                name=name,
            )


class _Finder(importlib.abc.MetaPathFinder):
    """Puts our steps around the first import of TensorFlow, and of TFF."""

    def __init__(self, default_context: Callable[[], Any]):
        self._default_context = default_context
        self._loads: dict[str, Callable[[_Execute, Any], None]] = {
            "tensorflow": _load_quietly,
            _TFF: self._load_tff,
            _MENDS_OLD_JAX: _load_without_jax,
        }

    def find_spec(self, name: str, path: Any, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self._loads:
            return None
        if name == _TFF:
            _require_tff()
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            spec.loader.exec_module = functools.partial(self._loads[name], spec.loader.exec_module)
        return spec

    @memory.uncollected(lasting=True)
    def _load_tff(self, execute: _Execute, tff: Any) -> None:
        for place, (function, feature) in _LOST.items():
            lost = functools.partial(_refuse, feature)
            sys.modules[f"{_TFF}.python.{place}"] = _module(place, **{function: lost})
        _offer_privacy_queries()
        with _standing_in(dp_accounting=_deferred("dp_accounting")):  # a second that few runs need
            execute(tff)
        _meet_run_time_needs(tff)
        # TFF's own default starts a worker that runs any graph sent to it, on every interface.
        tff.framework.set_default_context(self._default_context())


def _meet_run_time_needs(tff: Any) -> None:
    """What parts of TFF take for granted once they are called."""
    import asyncio

    from tff_fedopt.support.internals import of_tensorflow

    of_tensorflow.allow_deep_protos()
    of_tensorflow.remember_types()
    # `train_model` deep-copies its data source, which neither datasets nor TFF's types allow.
    source = tff.program.DatasetDataSourceIterator
    copyreg.pickle(source, lambda iterator: (source.from_bytes, (iterator.to_bytes(),)))
    try:
        asyncio.get_event_loop()
    except RuntimeError:  # until Python 3.14 it made one, as `run_training_process` expects
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        atexit.register(loop.close)


@memory.uncollected(lasting=True)
def _load_quietly(execute: _Execute, tensorflow: types.ModuleType) -> None:
    """Its C++ announces oneDNN before it reads its log level, and no setting stops that."""
    with tempfile.TemporaryFile("w+") as log:
        terminal = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with _standing_in(jax=_module("jax", jit=_jit)):
                execute(tensorflow)
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
            log.seek(0)
            sys.stderr.writelines(line for line in log if not line.startswith(_NOTICES))


def _jit(function: Callable[..., Any]) -> Any:
    """All that TensorFlow wants of JAX, for one converter. Importing JAX takes 95 MB."""
    return importlib.import_module("jax").jit(function)


def _load_without_jax(execute: _Execute, module: types.ModuleType) -> None:
    with _standing_in(jax=None):
        execute(module)


def _module(name: str, **names: Any) -> types.ModuleType:
    module = types.ModuleType(name)
    vars(module).update(names)
    return module


def _refuse(feature: str, *_: Any, **__: Any) -> None:
    raise NotImplementedError(f"{feature} does not run on current libraries, so it is left out.")


def _offer_privacy_queries() -> None:
    """tensorflow-privacy's top level needs the withdrawn Estimators. TFF wants only the queries."""
    vars(sys)["skip_tf_privacy_import"] = True  # that package's own switch

    def query(name: str) -> Any:
        is_offered = name.endswith("Query") or name in _QUERY_MODULES.split()
        for place in _QUERY_MODULES.split() if is_offered else ():
            module = importlib.import_module(f"tensorflow_privacy.privacy.dp_query.{place}")
            if name == place or hasattr(module, name):
                return getattr(module, name, module)
        raise AttributeError(f"Only tensorflow_privacy's queries still run, and not {name}.")

    vars(importlib.import_module("tensorflow_privacy"))["__getattr__"] = query


def _deferred(name: str) -> types.ModuleType:
    def attribute(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(name), attribute)

    return _module(name, __getattr__=attribute)


@contextlib.contextmanager
def _standing_in(**modules: Any) -> Iterator[None]:
    """For those that are not imported yet. `None` makes one look as if it were not installed."""
    absent = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def import_tff() -> None:
    """As fast as it can be, for our binaries, which use none of TensorFlow's or Keras's extras."""
    if sys.modules.get(_TFF):
        return
    with _standing_in(matplotlib=None, sklearn=None):
        importlib.import_module(_TFF)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)  # of names that TFF still uses
    gc.freeze()  # the import makes millions of objects that live for good

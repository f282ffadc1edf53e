"""How a cluster's workers come by a task's data: each loads it, as the driver did."""

import functools
import json

from tff_fedopt.data.clients import Clients
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import plugins
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task


def attach(task: Task, settings: Settings) -> None:
    values = resolve.anchored(settings)
    recipe = json.dumps([values, settings.given]), plugins.packed_objects(values.get("model"))
    for name, split in task.splits().items():
        split.origin = functools.partial(_split, *recipe, task.fingerprint, name)


def _split(settings: str, objects: bytes, fingerprint: str, name: str) -> Clients:
    return _task(settings, objects, fingerprint).splits()[name]


@functools.lru_cache(2)
def _task(settings: str, objects: bytes, fingerprint: str) -> Task:
    plugins.adopt_objects(objects)
    values, given = json.loads(settings)
    task = TASKS[values["task"]].load(Settings(values, given))
    if task.fingerprint != fingerprint:
        raise InputError("A worker's copy of the data differs from the driver's.")
    return task

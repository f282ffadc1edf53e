"""Classifying CIFAR-100's images, which TFF has dealt to clients by label."""

from collections.abc import Sequence

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support.options import Option, Settings, counting
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Task, TaskKind

_CLASSES = 100
_PRESETS = paper.presets(
    {"total_rounds": 4000},
    adagrad=(-1, -1, -2),
    adam_and_yogi=(-1.5, 0, -1),
    avgm=(-1.5, 0),
    avg=(-1, 0.5),
)


def _load(settings: Settings) -> Task:
    import tensorflow as tf

    from tff_fedopt.data import database
    from tff_fedopt.models.resnet import cifar_classifier

    def decode(records: Sequence[bytes]) -> tuple[np.ndarray, ...]:
        parsed = database.parse(records, image=(tf.int64, (32, 32, 3)), label=(tf.int64, ()))
        return parsed["image"].astype(np.uint8), database.labels(parsed["label"], _CLASSES)

    files, options = paper.official_files(settings), settings.group("cifar100_image_")
    crop = options["crop_height"], options["crop_width"]
    if max(crop) > 32:
        raise InputError(f"CIFAR's images are 32 by 32, so they cannot be cropped to {crop}.")
    train, test = (
        database.decoded(files, "cifar100", split, decode) for split in ("train", "test")
    )
    model = cifar_classifier(options["model_id"], *crop, _CLASSES, options["distort_train_images"])
    note = paper.data_note("federated CIFAR-100", train, 500)
    return Task(train, test, test, model, note, [str(label) for label in range(_CLASSES)])


KIND = TaskKind(
    [
        *paper.FILE_OPTIONS,
        Option("cifar100_image_model_id", ("resnet18", "resnet34"), "resnet18", "The model."),
        Option("cifar100_image_crop_height", int, 24, "In pixels.", counting),
        Option("cifar100_image_crop_width", int, 24, "In pixels.", counting),
        Option("cifar100_image_distort_train_images", bool, True, "Crop and flip at random."),
    ],
    _PRESETS,
    _load,
)

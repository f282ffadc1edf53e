"""Recognising handwritten characters; a client is a writer."""

import string

from tff_fedopt.support.options import Option, Settings
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Presets, Task, TaskKind, rates

_MODELS = ("cnn_dropout", "cnn", "2nn", "logistic")


_PAPERS = paper.presets(
    {"total_rounds": 1500},
    adagrad=(-1.5, -1, -2),
    adam_and_yogi=(-1.5, -2.5, -4),
    avgm=(-1.5, -0.5),
    avg=(-1, 0),
)
_PRESETS: Presets = {
    **_PAPERS,
    "mime": rates(0.001),
    "mimelite": rates(0.001),
    "local_correction": rates(0.01, 100.0),
    "joint_correction": rates(0.00316),
}
_LOGISTIC: Presets = {
    "fedavg": rates(0.0316),
    "fedavgm": rates(0.0316),
    "fedadam": rates(0.01, 0.01),
    "fedyogi": rates(0.01, 0.01),
    "fedadagrad": rates(0.0316, 0.0316),
}
_BY_MODEL: dict[str, Presets] = {
    "cnn": _PAPERS,
    "2nn": _PAPERS,
    "logistic": {name: {**own, **_LOGISTIC.get(name, {})} for name, own in _PAPERS.items()},
}


def _load(settings: Settings) -> Task:
    from tff_fedopt.data import emnist
    from tff_fedopt.models import emnist as models
    from tff_fedopt.models.objectives import classifier

    only_digits = settings.emnist_character_only_digits
    train, test = emnist.load(paper.official_files(settings), only_digits)
    classes = string.digits + (
        "" if only_digits else string.ascii_uppercase + string.ascii_lowercase
    )
    build = models.CLASSIFIERS[settings.emnist_character_model_id]
    note = paper.emnist_note(train, only_digits)
    return Task(train, test, test, classifier(lambda: build(len(classes))), note, classes)


KIND = TaskKind(
    [
        *paper.FILE_OPTIONS,
        Option("emnist_character_model_id", _MODELS, "cnn_dropout", "The paper's is cnn_dropout."),
        Option("emnist_character_only_digits", bool, False, "10 classes in place of 62."),
    ],
    _PRESETS,
    _load,
    {("emnist_character_model_id", model): own for model, own in _BY_MODEL.items()},
)

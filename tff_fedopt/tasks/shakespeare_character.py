"""Predicting the next character of Shakespeare's plays."""

from tff_fedopt.support.options import Option, Settings, counting
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Task, TaskKind

_PRESETS = paper.presets(
    {"total_rounds": 1200, "client_batch_size": 4, "client_weighting": "tokens"},
    adagrad=(0, -0.5, -1),
    adam_and_yogi=(0, -2, -3),
    avgm=(0, -0.5),
    avg=(0, 0),
)


def _load(settings: Settings) -> Task:
    from tff_fedopt.data import shakespeare
    from tff_fedopt.models import tokens

    files, length = paper.official_files(settings), settings.shakespeare_character_sequence_length
    train, test = (shakespeare.load(files, split, length) for split in ("train", "test"))
    model = tokens.token_predictor(
        lambda: tokens.next_character(shakespeare.VOCABULARY), {"accuracy": []}
    )
    note = paper.data_note("federated Shakespeare", train, 715)
    return Task(
        train, test, test, model, note, inputs={"characters": shakespeare.CHARACTERS.decode()}
    )


KIND = TaskKind(
    [
        *paper.FILE_OPTIONS,
        Option("shakespeare_character_sequence_length", int, 80, "Characters a row.", counting),
    ],
    _PRESETS,
    _load,
)

"""Predicting a Stack Overflow post's tags from a bag of its words."""

from tff_fedopt.support.options import Option, Settings, counting
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Task, TaskKind

_PRESETS = paper.presets(
    paper.STACKOVERFLOW | {"client_batch_size": 100},
    adagrad=(2, 1, -2),
    adam_and_yogi=(2, -0.5, -5),
    avgm=(2, 0),
    avg=(2, 0),
)


def _load(settings: Settings) -> Task:
    from tff_fedopt.data import stackoverflow
    from tff_fedopt.models.tags import tag_predictor

    files = paper.official_files(settings)
    words = stackoverflow.words(files, settings.stackoverflow_tag_word_vocab_size)
    tags = stackoverflow.tags(files, settings.stackoverflow_tag_tag_vocab_size)
    train, validation, test = stackoverflow.load(
        files, stackoverflow.bags(words, tags), words + tags
    )
    model, note = tag_predictor(len(words), len(tags)), paper.stackoverflow_note(train)
    return Task(train, validation, test, model, note, inputs={"words": words, "tags": tags})


KIND = TaskKind(
    [
        *paper.FILE_OPTIONS,
        Option("stackoverflow_tag_word_vocab_size", int, 10_000, "The commonest words.", counting),
        Option("stackoverflow_tag_tag_vocab_size", int, 500, "The commonest tags.", counting),
    ],
    _PRESETS,
    _load,
)

"""Predicting the next word of Stack Overflow's sentences."""

from tff_fedopt.support.options import Option, Settings, counting
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Task, TaskKind

_PRESETS = paper.presets(
    paper.STACKOVERFLOW
    | {"clients_per_round": 50, "client_batch_size": 16, "client_weighting": "tokens"},
    adagrad=(-0.5, -1.5, -4),
    adam_and_yogi=(-0.5, -2, -5),
    avgm=(-0.5, 0),
    avg=(-0.5, 0),
)


def _load(settings: Settings) -> Task:
    from tff_fedopt.data import stackoverflow
    from tff_fedopt.models import tokens

    files, options = paper.official_files(settings), settings.group("stackoverflow_word_")
    words = stackoverflow.words(files, options["vocab_size"])
    buckets = options["num_out_of_vocab_buckets"]
    encode = stackoverflow.sentences(words, options["sequence_length"], buckets)
    train, validation, test = stackoverflow.load(files, encode, words)
    *unknown, _, end = range(len(words) + 1, len(words) + buckets + 3)
    accuracies = {
        "accuracy": [],
        "accuracy_without_out_of_vocab": unknown,
        "accuracy_without_out_of_vocab_or_end_of_sentence": [*unknown, end],
    }
    model = tokens.token_predictor(lambda: tokens.next_word(end + 1), accuracies)
    return Task(
        train, validation, test, model, paper.stackoverflow_note(train), inputs={"words": words}
    )


KIND = TaskKind(
    [
        *paper.FILE_OPTIONS,
        Option("stackoverflow_word_sequence_length", int, 20, "Words a sentence.", counting),
        Option("stackoverflow_word_vocab_size", int, 10_000, "The commonest words.", counting),
        Option("stackoverflow_word_num_out_of_vocab_buckets", int, 1, "For the rest.", counting),
    ],
    _PRESETS,
    _load,
)

"""A model's score on a split, and that of each client's own fine-tuned copy."""

import numpy as np
import tree

from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.assembly import saved_models
from tff_fedopt.experiment.assembly.experiment import model_fn_for, scorer_of
from tff_fedopt.experiment.assembly.process import optimizer_for
from tff_fedopt.learning.evaluation import Evaluator
from tff_fedopt.model_view.view import ModelView
from tff_fedopt.support import aligned, seeds
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks.task import Task
from tff_fedopt.training import scoring
from tff_fedopt.training.scoring import Score


def of(task: Task, settings: Settings, name: str, epochs: int) -> tuple[Score | None, Score]:
    """Before fine-tuning, if there is any, and after it. Both are on the same examples."""
    saved = saved_models.load_weights(task.model, settings.initial_weights)
    weights, split = tree.map_structure(aligned.read_only, saved), task.splits()[name]
    evaluator = Evaluator(ModelView(model_fn_for(task), settings.seed))
    scorer = scorer_of(evaluator)
    if not epochs:
        return None, scorer(weights, split, scoring.sample_clients(split, None, 0))
    known = {} if split is task.train else {client: n for n, client in enumerate(task.train.ids)}
    clients = [c for c, size in enumerate(split.sizes) if size > (split.ids[c] not in known)]
    if not clients:
        raise InputError("No client has an example to fine-tune on and another to be scored on.")

    def data(number: int) -> tuple[Batches, Batches]:
        client = clients[number]
        rng = seeds.generator(settings.seed, "fine-tuning", client)
        scored = split.examples(client)
        if split.ids[client] in known:
            own = task.train.examples(known[split.ids[client]], settings.max_elements_per_client)
        else:
            halves = np.array_split(rng.permutation(split.sizes[client]), 2)
            own, scored = (tree.map_structure(lambda a, r=rows: a[r], scored) for rows in halves)
        tuning = Batches.of(own, settings.client_batch_size, epochs=epochs, shuffle=rng)
        return tuning, Batches.of(scored, scoring.BATCH_SIZE)

    ids = [split.ids[client] for client in clients]
    optimizer = optimizer_for(settings, "client", settings.client_learning_rate)
    tuned = evaluator.fine_tuned(optimizer, settings.seed)
    after = scoring.Scorer(tuned, scorer.finalize).of(weights, ids, data)
    return scorer.of(weights, ids, lambda number: data(number)[1]), after

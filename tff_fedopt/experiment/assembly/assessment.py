"""What puts a result on users' own data in proportion."""

from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from tff_fedopt.data.batches import Batches
from tff_fedopt.experiment.assembly import saved_models
from tff_fedopt.tasks.task import Task

_ROWS_AT_ONCE = 256


def baseline(task: Task) -> dict[str, float]:
    """The test metrics of the best prediction that ignores the inputs."""
    model, labels = task.model, task.test.pooled()[1]
    assert model.constant is not None
    outputs = np.tile(model.constant.astype(np.float32), (len(labels), 1))
    metrics = [make() for make in model.metrics]
    scores = {metric.name: float(metric(labels, outputs)) for metric in metrics}
    scores["loss"] = float(model.loss()(labels, outputs))
    return scores | (of_classes(labels, outputs) if task.classes else {})


def class_metrics(task: Task, weights: Any) -> dict[str, float]:
    """On the test split. They are no sums over examples, so clients cannot report them."""
    model, (x, labels) = task.model.fed(saved_models.built(task, weights)), task.test.pooled()
    batches = Batches.of(x, _ROWS_AT_ONCE)
    outputs = np.concatenate([model(batch, training=False) for batch in batches], dtype=np.float64)
    if task.model.from_logits:
        outputs = scipy.special.log_softmax(outputs, axis=1)
    return of_classes(labels, outputs)


def of_classes(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Means over the classes that occur, each against the rest. One class alone has no AUC."""
    recalls, areas, predicted = [], [], scores.argmax(axis=1)
    for label in np.unique(labels):
        own = labels == label
        recalls.append(np.mean(predicted[own] == label))
        if not own.all():  # Mann and Whitney's U, over the number of pairs
            ranks = scipy.stats.rankdata(scores[:, label])[own]
            areas.append((ranks.mean() - (len(ranks) + 1) / 2) / (~own).sum())
    return {"balanced_accuracy": float(np.mean(recalls)), "auc": float(np.mean(areas or np.nan))}

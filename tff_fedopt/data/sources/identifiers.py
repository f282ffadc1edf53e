"""Columns that name their rows instead of describing them: ids, and free text."""

import logging
import re
from pathlib import Path

import numpy as np

from tff_fedopt.data.features import Feature
from tff_fedopt.errors import InputError

_FEWEST = 20
_LAST_WORDS = {"id", "no", "nr", "nbr", "num", "number", "index", "mrn"}


def is_one(feature: Feature, clients: Feature | None, path: Path) -> bool:
    """Says so where that is sure, and asks where it is likely."""
    present = ~np.isnan(feature.values)
    values = feature.values[present]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _FEWEST:
        return False
    if feature.categories is not None:
        is_sure, is_likely = len(distinct) == len(values), np.mean(counts == 1) > 0.5
        notice = "has different text in every row"
        doubt, flag = "most of its values occur once, as in free text", "categorical"
    else:
        if (distinct % 1).any():
            return False
        is_named, is_unique = _is_named_as_one(feature.name), len(distinct) == len(values)
        owners = (clients.values if clients else np.zeros(len(present)))[present]
        counts_up = _counts_up(values, owners)
        is_dense = is_unique and np.ptp(distinct) < 2 * len(distinct)
        is_sure, is_likely = is_named and is_unique, is_named or counts_up or is_dense
        notice = "has a different whole number in every row, and an id's name"
        doubt, flag = "it looks like an id, which can give away the labels", "numeric"
    or_text = " or --text_columns" * (feature.categories is not None)
    if is_sure:
        logging.warning(
            "Column %r %s, so it is no feature; --%s_columns%s keeps it.",
            feature.name,
            notice,
            flag,
            or_text,
        )
    elif is_likely:
        raise InputError(
            f"{path}, column {feature.name!r}: {doubt}. Name it in --ignore_columns, or in "
            f"--{flag}_columns{or_text} to learn from it."
        )
    return is_sure


def _counts_up(values: np.ndarray, owners: np.ndarray) -> bool:
    """Through each client's rows, with a few rows at most for a value, as a patient's visits."""
    order = np.argsort(owners, kind="stable")
    steps = np.diff(values[order])[np.diff(owners[order]) == 0]
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(rises > len(values) / 10 and falls < rises / 50)


def _is_named_as_one(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    return words[0] == "id" or words[-1] in _LAST_WORDS

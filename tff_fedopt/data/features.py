"""A table's features, and their encoding as a matrix."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tff_fedopt.errors import InputError


@dataclasses.dataclass(frozen=True)
class Feature:
    """`values` are numbers, NaN where missing; or indices among `categories`."""

    name: str
    values: np.ndarray
    categories: np.ndarray | None = None

    def decoded(self) -> np.ndarray:
        return self.values if self.categories is None else self.categories[self.values]


@dataclasses.dataclass(frozen=True)
class Table:
    """Attributes: `texts` are the columns of free text, by name."""

    features: Sequence[Feature]
    texts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Numbers are standardised, and categories one-hot. What is missing or unknown is all zeros.

    Attributes:
      scales: the mean and standard deviation of each numeric feature, by name.
      vocabularies: the categories of each other feature, by name.
    """

    scales: dict[str, tuple[float, float]]
    vocabularies: dict[str, list[str]]

    @classmethod
    def fit(cls, table: Table, training_rows: np.ndarray) -> "Encoding":
        scales, vocabularies = {}, {}
        for feature in table.features:
            seen = feature.values[training_rows]
            if feature.categories is not None:
                vocabularies[feature.name] = feature.categories[np.unique(seen)].tolist()
            elif np.isnan(seen).all():
                raise InputError(f"Column {feature.name!r} is empty in every training row.")
            else:
                varies = np.nanmax(seen) > np.nanmin(seen)
                scales[feature.name] = (
                    float(np.nanmean(seen)),
                    float(np.nanstd(seen)) if varies else 1.0,
                )
        return cls(scales, vocabularies)

    @property
    def width(self) -> int:
        return len(self.scales) + sum(map(len, self.vocabularies.values()))

    def compact(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's numbers, and the indices of its ones; `width` stands for none."""
        features = {feature.name: feature for feature in table.features}
        rows = len(table.features[0].values)
        numbers = np.empty((rows, len(self.scales)), np.float32)
        for index, (name, (mean, deviation)) in enumerate(self.scales.items()):
            numbers[:, index] = np.nan_to_num((features[name].values - mean) / deviation)
        ones, offset = np.empty((rows, len(self.vocabularies)), np.int32), len(self.scales)
        for index, (name, vocabulary) in enumerate(self.vocabularies.items()):
            place = {category: offset + rank for rank, category in enumerate(vocabulary)}
            indices = np.array(
                [place.get(c, self.width) for c in np.asarray(features[name].categories)]
            )
            ones[:, index], offset = indices[features[name].values], offset + len(vocabulary)
        return numbers, ones

    def ones_of(self) -> np.ndarray:
        """For each one-hot place, which categorical feature it belongs to."""
        sizes = list(map(len, self.vocabularies.values()))
        return np.repeat(np.arange(len(sizes)), sizes)


def packed(numbers: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """`Encoding.compact`'s arrays as one. A model expands it, a batch at a time."""
    return np.concatenate([numbers, ones], axis=1, dtype=np.float32)

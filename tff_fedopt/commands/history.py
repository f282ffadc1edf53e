"""A run's metrics as a frame."""

from pathlib import Path
from typing import Any

import pandas as pd


class _History(pd.DataFrame):
    @property
    def plot(self) -> Any:
        """Validation leaves most rounds empty, and Matplotlib draws no line across a gap."""
        return self.select_dtypes("number").interpolate("index", limit_area="inside").plot


def read(path: Path, rounds: int) -> pd.DataFrame:
    """Without the file's last row, which is the test's."""
    frame = pd.read_csv(path, index_col="round_num").loc[:rounds]
    return _History(frame.drop(columns=frame.columns[frame.columns.str.startswith("eval/")]))

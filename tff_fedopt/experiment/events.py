"""TensorBoard's event files."""

import numbers
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class EventLog:
    def __init__(self, folder: Path, first_round: int):
        folder.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write(file_version="brain.Event:2")
        # Tells TensorBoard to forget what an interrupted run logged from this round on.
        self._write(step=first_round, session_log=SessionLog(status=SessionLog.START))

    def append(self, round_number: int, row: Mapping[str, Any]) -> None:
        scalars = [
            Summary.Value(tag=name, simple_value=float(value))
            for name, value in row.items()
            if isinstance(value, numbers.Real) and not name.startswith("round_num")
        ]
        self._write(step=round_number, summary=Summary(value=scalars))

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

"""Writes scalars with TensorBoard's own writer, which needs no TensorFlow."""

import os
import time
from collections.abc import Mapping


class Events:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter  # slow to import

        self._writer = EventFileWriter(os.fspath(folder), flush_secs=5)

    def log(self, step: int, row: Mapping[str, float]) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2

        values = [summary_pb2.Summary.Value(tag=n, simple_value=v) for n, v in row.items()]
        summary = summary_pb2.Summary(value=values)
        self._writer.add_event(event_pb2.Event(wall_time=time.time(), step=step, summary=summary))

    def close(self) -> None:
        self._writer.close()

"""Run folders: what is in them, how a job claims and resumes one, and who else hears of a run."""

from tfgda.runs.folder import (
    FORMAT_VERSION,
    RunFolder,
    best_of,
    check_unused,
    device,
    model_file,
    notes_on_size,
    read_metrics,
    read_summary,
    rows_of,
    summaries_in,
    write_table,
)

__all__ = [
    "FORMAT_VERSION",
    "RunFolder",
    "best_of",
    "check_unused",
    "device",
    "model_file",
    "notes_on_size",
    "read_metrics",
    "read_summary",
    "rows_of",
    "summaries_in",
    "write_table",
]

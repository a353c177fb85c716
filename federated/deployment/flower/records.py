"""Our bytes within Flower's records."""

from flwr.app import ConfigRecord, RecordDict

_NAME = "tfgda"


def of(payload: bytes) -> RecordDict:
    return RecordDict({_NAME: ConfigRecord({"payload": payload})})


def payload(content: RecordDict) -> bytes | None:
    found = content.config_records.get(_NAME, ConfigRecord()).get("payload")
    return found if isinstance(found, bytes) else None

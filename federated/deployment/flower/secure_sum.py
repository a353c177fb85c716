"""Flower's SecAgg+ (Bell et al., 2020), on whole numbers, so that it neither clips nor rounds."""

import contextlib
import hashlib
import math
import types
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from cryptography.fernet import InvalidToken
from flwr import common
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod.secure_aggregation.secaggplus_mod import secaggplus_mod
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common import recorddict_compat as compat
from flwr.server.compat.legacy_context import LegacyContext
from flwr.server.workflow import constant
from flwr.server.workflow.secure_aggregation import secaggplus_workflow

from federated.deployment.fixed_point import BITS
from federated.deployment.flower.link import Link

_MODULUS, _WORD_BYTES = 2**40, 8
_DAMAGE = (KeyError, TypeError, ValueError, IndexError, EOFError, InvalidToken)


def _masks(seed: bytes, modulus: int, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    sizes = list(map(math.prod, shapes))
    words = np.frombuffer(hashlib.shake_256(seed).digest(_WORD_BYTES * sum(sizes)), "<i8")
    parts = np.split(words & (modulus - 1), np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


# Flower folds each mask's seed to 32 bits, few enough for the server to try them all.
secaggplus_mod.__globals__["pseudo_rand_gen"] = vars(secaggplus_workflow)["pseudo_rand_gen"] = (
    _masks
)


class _GoneBeforeSharingError(Exception):
    """No one holds shares of that site's keys, so the sum must begin again without it."""


def _threshold(sites: int) -> int:
    return max(sites // 2 + 1, 2)


def _context() -> Context:
    return Context(0, 0, {}, RecordDict(), {})


class _Sum:
    """The grid and the strategy that Flower's workflow calls."""

    def __init__(self, link: Link, requests: dict[str, bytes], size: int, seconds: float) -> None:
        self._link, self._requests, self._size, self._seconds = link, requests, size, seconds
        self._names = {link.number_of(name): name for name in requests}
        self.answered: Collection[str] = ()
        self.result: tuple[np.ndarray, dict[str, bytes]] | None = None

    def configure_fit(self, *_: Any) -> list[tuple[Any, common.FitIns]]:
        empty = common.ndarrays_to_parameters([])
        return [
            (
                types.SimpleNamespace(node_id=number),
                common.FitIns(empty, {"request": self._requests[name]}),
            )
            for number, name in self._names.items()
        ]

    def _is_sound(self, reply: Message, stage: Any) -> bool:
        with contextlib.suppress(*_DAMAGE):
            record: Any = reply.content.config_records[RECORD_KEY_CONFIGS]
            if stage != Stage.COLLECT_MASKED_VECTORS:
                return bool(record)
            own = compat.recorddict_to_fitres(reply.content, True).metrics["own"]
            forms = [
                (one.shape, one.dtype)
                for one in map(common.bytes_to_ndarray, record[Key.MASKED_PARAMETERS])
            ]
            return isinstance(own, bytes) and forms == [((1,), "int64"), ((self._size,), "int64")]
        return False

    def send_and_receive(self, messages: Iterable[Message], timeout: Any) -> list[Message]:
        contents = {self._names[one.metadata.dst_node_id]: one.content for one in messages}
        stage = next(iter(contents.values())).config_records[RECORD_KEY_CONFIGS][Key.STAGE]
        replies = self._link.exchange(contents, self._seconds, _WORD_BYTES * self._size, "train")
        sound = {name: one for name, one in replies.items() if self._is_sound(one, stage)}
        self.answered = sound.keys()
        if stage in (Stage.SETUP, Stage.SHARE_KEYS) and len(sound) < len(contents):
            raise _GoneBeforeSharingError
        return list(sound.values())

    def aggregate_fit(self, _: int, results: Sequence[Any], failures: Any) -> tuple[None, Any]:
        (mean,) = common.parameters_to_ndarrays(results[0][1].parameters)
        own = {self._names[proxy.node_id]: result.metrics["own"] for proxy, result in results}
        self.result = np.round(mean * len(results)), own
        return None, {}


def add_up(
    link: Link, requests: dict[str, bytes], size: int, seconds: float, fewest: int
) -> tuple[np.ndarray, dict[str, bytes]] | None:
    """The sum of the sites' vectors, and what each that is in it sent in the clear.

    None if under `fewest`, or under a majority, stayed to the end. Nothing is then unmasked.
    """
    while len(requests) >= max(fewest, 2):
        state, context = _Sum(link, requests, size, seconds), _context()
        context.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 0})
        context.state[constant.MAIN_PARAMS_RECORD] = ArrayRecord()
        workflow = secaggplus_workflow.SecAggPlusWorkflow(
            1.0,
            max(fewest, _threshold(len(requests))),
            max_weight=1.0,
            clipping_range=2.0 ** (BITS - 1),
            quantization_range=2**BITS,
            modulus_range=_MODULUS,
        )
        as_both: Any = state
        try:
            workflow(as_both, LegacyContext(context, strategy=as_both))
        except _GoneBeforeSharingError:
            requests = {name: requests[name] for name in state.answered}
            continue
        except _DAMAGE:  # such as shares that do not combine
            return None
        return state.result
    return None


class Masker:
    """A site's side. `answer` takes a request, and gives the vector and what goes in the clear."""

    def __init__(self, answer: Callable[[bytes], tuple[np.ndarray, bytes]]) -> None:
        self._answer, self._context = answer, _context()

    def __call__(self, message: Message) -> RecordDict:
        """It is empty if this site has missed an earlier step of the sum."""
        settings: Any = message.content.config_records[RECORD_KEY_CONFIGS]
        stage, answers = settings[Key.STAGE], []
        if stage == Stage.SETUP and (
            settings[Key.THRESHOLD] < _threshold(settings[Key.SAMPLE_NUMBER])
            or settings[Key.MOD_RANGE] != _MODULUS
        ):
            return RecordDict()
        if stage == Stage.UNMASK and {*settings[Key.ACTIVE_NODE_ID_LIST]} & {
            *settings[Key.DEAD_NODE_ID_LIST]
        }:
            return RecordDict()  # both shares of one site would unmask it
        if stage == Stage.COLLECT_MASKED_VECTORS:
            request: Any = compat.recorddict_to_fitins(message.content, True).config["request"]
            answers.append(self._answer(request))

        def fit(asked: Message, _: Context) -> Message:
            (vector, own), status = answers[0], common.Status(common.Code.OK, "")
            result = common.FitRes(status, common.ndarrays_to_parameters([vector]), 1, {"own": own})
            return Message(compat.fitres_to_recorddict(result, False), reply_to=asked)

        with contextlib.suppress(*_DAMAGE):
            return secaggplus_mod(message, self._context, fit).content
        return RecordDict()

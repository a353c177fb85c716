"""A site's end: Flower's client of the Fleet API. It only ever connects outward."""

import contextlib
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Iterator

import httpx
from flwr.app import Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node as Number
from flwr.supercore.primitives import asymmetric
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from tfgda.errors import InputError

_PULSE, _PROMISED, _PAUSE = 1.0, 30, 0.5


def _distrusts(error: BaseException | None) -> bool:
    return bool(
        error and (isinstance(error, ssl.SSLCertVerificationError) or _distrusts(error.__context__))
    )


class Node:
    """`absent` is told when the server cannot be reached, and may raise to stop trying."""

    def __init__(
        self, address: str, certificate: bytes, key: bytes, absent: Callable[[], None]
    ) -> None:
        private = asymmetric.bytes_to_private_key(key)
        self._public = asymmetric.public_key_to_bytes(private.public_key())
        signer = NodeAuthHttpInterceptor(private, private.public_key())
        self._client = FleetHttpClient.from_server_address(address, False, certificate, [signer])
        self._address, self._absent = address, absent
        self._number: Number | None = None
        TaskIdentity.task_id = 0

    def _refusal(self, error: httpx.HTTPError) -> str | None:
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        if _distrusts(error):
            return f"{self._address} is not the server of this invitation. Ask for a new one."
        if status == httpx.codes.FORBIDDEN:
            return (
                "The server refuses this invitation: it is unknown or revoked. Ask for a new one."
            )
        if status == httpx.codes.UNAUTHORIZED and self._number is None:
            return "The server refuses this site's signature. Set this machine's clock right."
        return None

    def receive(self) -> Message:
        while True:
            try:
                if self._number is None:
                    hello = fleet_pb2.ActivateNodeRequest(
                        public_key=self._public, heartbeat_interval=_PROMISED
                    )
                    self._number = Number(node_id=self._client.ActivateNode(hello).node_id)
                pulled = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._number))
                if pulled.messages_list:
                    return message_from_proto(pulled.messages_list[0])
            except httpx.HTTPError as error:
                if refusal := self._refusal(error):
                    raise InputError(refusal) from error
                self._number = None  # a server that starts again gives other numbers
                self._absent()
                time.sleep(_PAUSE)

    def send(self, content: RecordDict, asked: Message) -> bool:
        """Whether it arrived. If not, the server asks again or goes on without it."""
        reply = Message(content, reply_to=asked)
        vars(reply.metadata)["_message_id"] = name = secrets.token_hex(32)
        request = fleet_pb2.PushMessagesRequest(
            node=self._number,
            messages_list=[message_to_proto(reply)],
            message_object_trees=[ObjectTree(object_id=name)],
        )
        with contextlib.suppress(httpx.HTTPError):
            return bool(self._client.PushMessages(request))
        return False

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Within it, the server keeps hearing that this site is alive."""
        done = threading.Event()

        def beat() -> None:
            pulse = SendNodeHeartbeatRequest(node=self._number, heartbeat_interval=_PROMISED)
            while not done.wait(_PULSE):
                with contextlib.suppress(httpx.HTTPError):
                    self._client.SendNodeHeartbeat(pulse)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def close(self) -> None:
        self._client.close()

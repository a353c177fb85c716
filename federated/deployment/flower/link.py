"""The server's end: Flower's SuperLink within this process, open only to the invited sites."""

import asyncio
import base64
import contextlib
import dataclasses
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from flwr.app import Message, RecordDict
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.main import create_app
from starlette.responses import Response

from tfgda.errors import InputError, some

_ACTIVATE, _HEARTBEAT, _PULL, _PUSH = (
    f"/v1/fleet/{name}"
    for name in ("activate-node", "send-node-heartbeat", "pull-messages", "push-messages")
)
# A site at work is heard from each second.
_SILENCE, _LONGEST_PULL, _TICK, _REMINDER = 15.0, 1.0, 0.2, 60
_LEAST_LIMIT, _LIFETIME = 2**24, 30 * 86_400


@dataclasses.dataclass
class _Node:
    number: int
    key: bytes  # as a request's header has it
    heard: float = -math.inf
    is_late: bool = False  # still at work on what the server has given up on
    asked: Message | None = None
    woken: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class Link:
    """Carries messages to the sites and back. `keys` gives the invited ones' public keys."""

    def __init__(self, keys: Callable[[], Mapping[str, bytes]]) -> None:
        self._read_keys, self._known, self._app = keys, (-math.inf, keys()), create_app()
        self._app.state.enable_supernode_auth = True
        self._state = state = self._app.state.linkstate_factory.state()
        self._nodes: dict[str, _Node] = {}
        self._run = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self._task = state.get_run_info(run_ids=[self._run])[0].primary_task_id
        state.claim_task(self._task)
        state.activate_task(self._task)
        # Flower ends a run that is silent for a minute, as a stopped process is.
        state.task_token_store.clear()
        TaskIdentity.run_id, TaskIdentity.task_id = self._run, self._task
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._changed, self._limit = threading.Condition(), _LEAST_LIMIT
        self._loop: asyncio.AbstractEventLoop | None = None

    def _keys(self, age: float = _TICK) -> Mapping[str, bytes]:
        """Reading them for each request took a fifth of a small round."""
        if (now := time.monotonic()) >= self._known[0] + age:
            self._known = now, self._read_keys()
        return self._known[1]

    def _node_of(self, header: bytes, *, is_new: bool) -> _Node | None:
        """Invitations may be revoked and renewed at any time."""
        keys = self._keys(0 if is_new else _TICK).items()
        for name, key in (one for one in keys if base64.b64encode(one[1]) == header):
            if name not in self._nodes or self._nodes[name].key != header:
                number = self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
                self._nodes = self._nodes | {name: _Node(number, header)}
            return self._nodes[name]
        return None

    def number_of(self, name: str) -> int:
        return self._nodes[name].number

    @contextlib.contextmanager
    def serving(self, host: str, port: int, certificate: Path, key: Path) -> Iterator[None]:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror or error}. Choose another "
                "--address, or give this machine's own as --listen."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        quiet: dict[str, Any] = {"log_config": None, "log_level": "critical", "access_log": False}
        tls: dict[str, Any] = {"ssl_certfile": str(certificate), "ssl_keyfile": str(key)}
        server = uvicorn.Server(
            uvicorn.Config(
                self._gate,
                lifespan="off",
                interface="asgi3",
                ws="none",
                timeout_graceful_shutdown=2,
                **quiet,
                **tls,
            )
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()

    async def _gate(self, scope: Any, receive: Any, send: Any) -> None:
        """Passes on only an invited site's four requests. Flower then checks their signature."""
        self._loop, headers, path = (
            asyncio.get_running_loop(),
            dict(scope["headers"]),
            scope["path"],
        )
        node = self._node_of(
            headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER.encode(), b""), is_new=path == _ACTIVATE
        )
        size = headers.get(b"content-length", b"")
        if node is None or path not in (_ACTIVATE, _HEARTBEAT, _PULL, _PUSH):
            return await Response(status_code=403)(scope, receive, send)
        if not size.isdigit() or int(size) > self._limit:
            return await Response(status_code=413)(scope, receive, send)
        if path == _ACTIVATE:  # a site that was killed has not said that it left
            self._state.deactivate_node(node.number)
        elif path == _PULL and not node.is_late:
            await self._hold(node)

        async def watched(event: Any) -> None:
            await send(event)
            if event.get("status") == 200:
                with self._changed:
                    node.heard = time.monotonic()
                    node.is_late &= path not in (_PULL, _ACTIVATE)
                    self._changed.notify_all()

        return await self._app(scope, receive, watched)

    async def _hold(self, node: _Node) -> None:
        """Until there is a message, so that a site neither sleeps through one nor asks in vain."""
        node.woken.clear()
        answered = self._state.message_ins_id_to_message_res_id
        if (asked := node.asked) and asked.metadata.message_id not in answered:
            asked.metadata.delivered_at = ""  # if it has been sent, the site has lost it
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(node.woken.wait(), _LONGEST_PULL)

    def invited(self) -> list[str]:
        """Those that have not been revoked."""
        return sorted(self._keys())

    def present(self) -> list[str]:
        since, allowed = time.monotonic() - _SILENCE, self._keys()
        return [
            n
            for n, one in self._nodes.items()
            if n in allowed and one.heard > since and not one.is_late
        ]

    def wait(self) -> None:
        """Briefly, for any sign of a site."""
        with self._changed:
            self._changed.wait(_TICK)

    def _post(self, node: _Node, content: RecordDict, kind: str) -> None:
        message = Message(content, node.number, kind, ttl=_LIFETIME)
        # Its content stays within it, which saves Flower's requests for each part.
        vars(message.metadata)["_message_id"] = name = secrets.token_hex(32)
        self._state.object_store.preregister(self._run, ObjectTree(object_id=name))
        self._state.store_message_ins(message)
        node.asked = message
        if self._loop:
            self._loop.call_soon_threadsafe(node.woken.set)

    def _reply(self, node: _Node) -> Message | None:
        assert node.asked
        found = self._state.message_ins_id_to_message_res_id.get(node.asked.metadata.message_id)
        return self._state.message_res_store.get(found)

    def exchange(
        self,
        contents: Mapping[str, RecordDict],
        seconds: float,
        limit: int = 0,
        kind: str = "query",
    ) -> dict[str, Message]:
        """The replies that come in time. Each may be `limit` bytes larger than a small one."""
        self._limit, end = _LEAST_LIMIT + limit, time.monotonic() + seconds
        reminder = time.monotonic() + _REMINDER
        waiting: Collection[str] = [name for name in self.present() if name in contents]
        replies: dict[str, Message] = {}
        nodes = {name: self._nodes[name] for name in waiting}
        try:
            for name in waiting:
                self._post(nodes[name], contents[name], kind)
            with self._changed:
                while waiting and time.monotonic() < end:
                    replies |= {n: one for n in waiting if (one := self._reply(nodes[n]))}
                    if waiting := {*waiting} & {*self.present()} - replies.keys():
                        self._changed.wait(_TICK)
                    if waiting and time.monotonic() > reminder:
                        print(f"  waiting for the work of {some(sorted(waiting), 20)}", flush=True)
                        reminder += _REMINDER
                for name in contents.keys() & self._nodes.keys() - replies.keys():
                    self._nodes[name].is_late = True
        finally:
            asked = {node.asked.metadata.message_id for node in nodes.values() if node.asked}
            for node in nodes.values():
                node.asked = None
            self._state.delete_messages(asked)
            self._state.delete_sessions_in_run(self._run)
            self._state.object_store.delete_objects_in_run(self._run)
        return replies

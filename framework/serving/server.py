"""Running the application under uvicorn, from the listening socket to the last request after SIGTERM."""

import asyncio
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI

from framework.serving.options import MEGABYTE
from framework.serving.service import Service
from framework.utils.errors import UserError


def bind(host: str, port: int, idle_seconds: float) -> socket.socket:
    """A socket that holds the port while the model loads."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot serve on {host}, port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit these. Without the first, a response's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # drops a client that never reads its response
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(round(idle_seconds * 1000), 1 << 30))
    return listener


class Server(uvicorn.Server):
    """uvicorn's, which also closes connections that send no whole request, and lets WebSockets finish."""

    def __init__(self, app: FastAPI) -> None:
        self.service: Service = app.state.service
        self._idle: dict[tuple[Any, Any], float] = {}  # since when, by the connection and its last request
        config = uvicorn.Config(
            app,
            http="h11",  # which bounds the size of the headers
            lifespan="on",
            log_level="error",
            access_log=False,  # an address may hold a prompt
            timeout_keep_alive=self.service.limits.idle_seconds,
            ws_max_size=4 * MEGABYTE,
            ws_ping_timeout=None,  # the answer waits behind a fast client's audio; the idle limit finds a dead one
        )
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        now, idle = time.monotonic(), {}
        for connection in list(self.server_state.connections):
            cycle: Any = getattr(connection, "cycle", False)  # a WebSocket has none
            if cycle is None or (cycle and cycle.response_complete):
                since = idle[connection, cycle] = self._idle.get((connection, cycle), now)
                if now - since > self.service.limits.idle_seconds:
                    connection.transport.close()
        self._idle = idle
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.stopping.set()
        for server in self.servers:
            server.close()
        # uvicorn would close them at once. Each has stopped listening, and has only its last utterances to decode.
        while self.service.streams and not self.force_exit:
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)


@contextmanager
def sigterm_as_success() -> Iterator[None]:
    """Once it has shut down, uvicorn raises the signal again, which would end the process as if it had been killed."""
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

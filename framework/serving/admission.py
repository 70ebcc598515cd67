"""The limits on what clients may hold: requests, WebSockets, memory and time."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framework.serving.errors import ApiError, refuse
from framework.serving.service import Service

_SLOWEST_UPLOAD = 1000  # bytes a second; without it, a byte now and then would hold a place for ever
_POLICY_VIOLATION = 1008  # a WebSocket's close code


class Admission:
    """Middleware that refuses a request past a limit, where it can before reading its body."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service, self.limits = app, service, service.limits
        self.held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._websocket(scope, receive, send)
        elif scope.get("method") == "POST":
            await self._upload(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        size, is_whole, began = 0, False, time.monotonic()

        async def receive_within_limits() -> Message:
            nonlocal size, is_whole
            if is_whole:  # all that can follow is the client's leaving
                return await receive()
            credit = min(began + size / _SLOWEST_UPLOAD - time.monotonic(), 0)
            try:
                message = await asyncio.wait_for(receive(), self.limits.idle_seconds + credit)
            except asyncio.TimeoutError:
                raise ApiError(408, f"the upload stalled for {self.limits.idle_seconds:g} s", "timeout") from None
            count, is_whole = len(message.get("body", b"")), not message.get("more_body")
            if error := self._no_room_for(size + count, count):
                raise error
            size += count
            self.held_bytes += count
            return message

        stated = int(Headers(scope=scope).get("content-length", 0))
        error = self._no_room_for(stated, stated)
        if error or self.service.requests >= self.limits.max_queue:
            await refuse(error or _busy(f"{self.limits.max_queue} requests"), scope, receive, send)
            return
        self.service.requests += 1
        try:
            await self.app(scope, receive_within_limits, send)
        finally:
            self.service.requests -= 1
            self.held_bytes -= size

    def _no_room_for(self, request_bytes: int, new_bytes: int) -> ApiError | None:
        if request_bytes > self.limits.upload_bytes:
            return ApiError(413, f"the request is larger than {self.limits.max_upload_mb:g} MB", "upload_too_large")
        return (
            _busy("all the audio that it may hold") if self.held_bytes + new_bytes > self.limits.queue_bytes else None
        )

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_unless_idle() -> Message:
            try:
                return await asyncio.wait_for(receive(), self.limits.idle_seconds)
            except asyncio.TimeoutError:
                closing = {"code": _POLICY_VIOLATION, "reason": f"nothing came for {self.limits.idle_seconds:g} s"}
                await send({"type": "websocket.close", **closing})
                return {"type": "websocket.disconnect", **closing}

        if self.service.streams >= self.limits.max_streams:
            await refuse(_busy(f"{self.limits.max_streams} streams"), scope, receive, send)
            return
        self.service.streams += 1
        try:
            await self.app(scope, receive_unless_idle, send)
        finally:
            self.service.streams -= 1


def _busy(load: str) -> ApiError:
    return ApiError(429, f"the server is busy with {load}. Try again shortly.", "queue_full")

"""Prometheus metrics. No label holds anything that a client chose."""

import time
from collections.abc import Callable, Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framework.serving.errors import CLIENT_LEFT, as_api_error, refuse

_SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self, open_requests: Callable[[], int], open_streams: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("speechtask_requests", "Requests answered", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "speechtask_request_seconds", "Time to answer", ["route"], buckets=_SECONDS_BUCKETS, registry=registry
        )
        self.audio_seconds = Counter("speechtask_audio_seconds", "Uploaded audio that was processed", registry=registry)
        self.batch_requests = Histogram(
            "speechtask_batch_requests", "Requests run together", buckets=(1, 2, 4, 8, 16, 32), registry=registry
        )
        Gauge("speechtask_open_requests", "Requests in the queue", registry=registry).set_function(open_requests)
        Gauge("speechtask_open_streams", "Open WebSockets", registry=registry).set_function(open_streams)


class Accounting:
    """Middleware that counts and times every request, and answers for a route that crashed."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        status, began = 0, time.monotonic()

        async def watched_receive() -> Message:
            nonlocal status
            if (message := await receive())["type"] == "http.disconnect":
                status = status or CLIENT_LEFT
            return message

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = status or message.get("status", 0)
            await send(message)

        try:
            await self.app(scope, watched_receive, watched_send)
        except Exception as error:  # uvicorn would log its message
            answer = as_api_error(error)
            if not status:
                await refuse(answer, scope, receive, watched_send)
        route = scope["path"] if scope["path"] in self.routes else "other"
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(time.monotonic() - began)

"""What all routes share: the model behind its queue, the limits and the metrics."""

import asyncio
import functools
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Annotated, Any

import numpy as np
from fastapi import Depends
from starlette.requests import HTTPConnection

from framework.data.audio_inputs import Audio
from framework.inference.recognizer import Recognizer
from framework.inference.results import Transcript
from framework.serving.metrics import Metrics
from framework.serving.options import Limits
from framework.serving.queue import ModelQueue
from framework.utils.console import logs_shown

CLIP_ID = "audio"  # as for any clip that is given as bytes


class Service:
    """One model, as the server offers it. Call the model only through ``queue`` and the methods here.

    Args:
        predictor: what ``framework.load`` returns.
        name: what ``/v1/models`` calls it.
        settings: keywords of ``transcribe`` for every request, unless it gives its own.

    Attributes:
        requests, streams: how many uploads and WebSockets are open.
        stopping: set on SIGTERM, after which a WebSocket sends its last text and closes.
    """

    def __init__(self, predictor: Any, name: str, limits: Limits, settings: Mapping[str, Any] | None = None) -> None:
        self.predictor, self.name, self.limits, self.settings = predictor, name, limits, dict(settings or {})
        self.requests = self.streams = 0
        self.stopping = asyncio.Event()
        self.metrics = Metrics(lambda: self.requests, lambda: self.streams)
        is_one_batch = isinstance(predictor, Recognizer) and predictor.decoding.prefers_one_batch
        self.queue = ModelQueue(predictor.batcher.on_cpu and not is_one_batch, self.metrics.batch_requests.observe)

    def warm_up(self) -> None:
        """Refuse settings that do not suit the model, and spare the first request what is set up on first use."""
        if hasattr(self.predictor, "transcribe"):
            rate = self.predictor.batcher.rate
            hum = np.sin(np.arange(rate, dtype=np.float32) * 0.1)
            with logs_shown(logging.ERROR):  # it is no speech
                list(self.predictor.transcribe_each([(CLIP_ID, (hum, rate))], **self.settings))

    async def transcribe(self, audio: Audio, seconds: float, **settings: Any) -> Transcript:
        """In a batch with other requests that have the same settings, which must be hashable. None sets nothing."""
        self.predictor.require("transcribe")
        own = {name: value for name, value in settings.items() if value is not None}
        each = functools.partial(self.predictor.transcribe_each, **self.settings | own)
        return await self._batched(each, frozenset(own.items()), audio, seconds)

    async def predict(self, audio: Audio, seconds: float) -> dict[str, Any]:
        self.predictor.require("predict")
        return await self._batched(self.predictor.predict_each, "predict", audio, seconds)

    async def _batched(self, each: Callable[..., Iterator[Any]], key: Hashable, audio: Audio, seconds: float) -> Any:
        return await self.queue.submit(lambda audios: each([(CLIP_ID, one) for one in audios]), key, audio, seconds)


async def _service_of(connection: HTTPConnection) -> Service:
    return connection.app.state.service


TheService = Annotated[Service, Depends(_service_of)]  # the type of a route's parameter that receives it

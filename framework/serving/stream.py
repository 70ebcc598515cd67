"""Live recognition over a WebSocket: 16-bit samples come in, and partial and final results go out as JSON."""

import asyncio
import json
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from framework.data.live_input import pcm_pieces
from framework.inference.batching import GuessedAudio
from framework.inference.live import LiveRecognizer
from framework.inference.options import LiveOptions
from framework.inference.results import Transcript
from framework.serving.errors import ApiError, as_api_error
from framework.serving.service import Service, TheService
from framework.utils.interruption import Interruption

router = APIRouter()

_DONE, _SERVER_STOPS, _CLIENTS_FAULT, _SERVERS_FAULT = 1000, 1001, 1008, 1011  # close codes


class StreamQuery(BaseModel, extra="forbid"):
    sample_rate: int = Field(ge=8000, le=96000)
    language: str | None = Field(None, max_length=35)
    prompt: str | None = None
    translate: bool | None = None
    pause_seconds: float = LiveOptions.pause_seconds
    partials: bool = LiveOptions.partials


@router.websocket("/v1/audio/stream")
async def stream(socket: WebSocket, service: TheService) -> None:
    await socket.accept()
    connection, thread = _Connection(socket, service), ThreadPoolExecutor(1)  # the loop's own pool has too few
    try:
        live = await connection.loop.run_in_executor(thread, _ServedRecognizer, connection, _read_query(socket))
        stopping = asyncio.ensure_future(_stop_with_server(live, service))
        try:
            await connection.loop.run_in_executor(thread, live.serve)
        finally:
            stopping.cancel()
        await connection.close(_SERVER_STOPS if service.stopping.is_set() else _DONE)
    except WebSocketDisconnect:
        pass
    except Exception as error:
        answer = as_api_error(error)
        with suppress(WebSocketDisconnect):
            await connection.send({"type": "error", **answer.body()})
        await connection.close(_CLIENTS_FAULT if answer.status_code < 500 else _SERVERS_FAULT)
    finally:
        thread.shutdown(wait=False)


def _read_query(socket: WebSocket) -> StreamQuery:
    """Checked after the handshake, since a browser does not tell a page why one was refused."""
    try:
        return StreamQuery.model_validate(dict(socket.query_params))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


async def _stop_with_server(live: LiveRecognizer, service: Service) -> None:
    await service.stopping.wait()
    await asyncio.to_thread(live.stop)


class _Connection:
    """A WebSocket, for the event loop and for the threads of its recogniser."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self.socket, self.service, self.loop = socket, service, asyncio.get_running_loop()
        self.is_open = True

    def wait_for(self, work: Coroutine[Any, Any, Any]) -> Any:
        """From another thread, run a coroutine on the loop."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def receive_audio(self) -> bytes | None:
        """None once the client says that its audio has ended."""
        message = await self.socket.receive()
        if message["type"] == "websocket.disconnect":
            self.is_open = False
            raise WebSocketDisconnect
        if (audio := message.get("bytes")) is not None:
            return audio
        with suppress(ValueError, RecursionError):
            if json.loads(message["text"]) == {"type": "end"}:
                return None
        raise ApiError(400, 'send the audio as binary messages, and then the text {"type": "end"}', "invalid_message")

    async def send(self, message: Mapping[str, Any]) -> None:
        try:
            await self.socket.send_json(message)
        except RuntimeError:  # how uvicorn says that the socket has been closed
            raise WebSocketDisconnect from None

    async def close(self, code: int) -> None:
        with suppress(RuntimeError, WebSocketDisconnect):
            await self.socket.close(code)


class _ServedRecognizer(LiveRecognizer):
    """Its finals wait in the server's queue, as requests do. Its partials get only the time that is left."""

    def __init__(self, connection: _Connection, query: StreamQuery) -> None:
        self.connection, self.service = connection, connection.service
        given = {name: value for name, value in query if value not in (None, "")}
        super().__init__(self.service.predictor, **self.service.settings | given)

    def serve(self) -> None:
        with closing(self.transcribe(pcm_pieces(self._messages()))) as results:
            for result in results:
                self.connection.wait_for(self.connection.send(result))

    def run_model(
        self, audio: GuessedAudio, settings: Mapping[str, Any], interruption: Interruption | None
    ) -> Transcript:
        if not self.connection.is_open:
            raise WebSocketDisconnect
        if interruption:
            with self.service.queue.while_idle(interruption):
                return super().run_model(audio, settings, interruption)
        own = {name: value for name, value in settings.items() if value != self.service.settings.get(name)}
        return self.connection.wait_for(self.service.transcribe(audio, audio.duration(), **own))

    def _messages(self) -> Iterator[bytes]:
        while (audio := self.connection.wait_for(self.connection.receive_audio())) is not None:
            self.service.metrics.audio_seconds.inc(len(audio) / 2 / self.sample_rate)
            yield audio

"""From an uploaded file to a result, for as long as its client waits."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import Any

from fastapi import Request, UploadFile
from pydantic import BaseModel, Field
from starlette.formparsers import MultiPartParser

from framework.data.audio import audio_duration
from framework.data.utterance import as_id
from framework.inference.batching import Watch, WatchedAudio
from framework.serving.errors import CLIENT_LEFT, ApiError
from framework.serving.queue import SHORT_SECONDS
from framework.serving.service import CLIP_ID, Service
from framework.utils.errors import ClipError

# Starlette would move an upload of over a megabyte to a temporary file. Admission bounds the memory instead.
MultiPartParser.spool_max_size = 0


class AudioForm(BaseModel):
    file: UploadFile = Field(description="Audio or video, in any format that the command reads.")
    model: str | None = Field(None, description="Accepted and ignored: a server has one model.")
    audio_track: int | None = Field(None, ge=0, description="Which to read, from 0; by default the file's default.")


async def process(
    request: Request,
    form: AudioForm,
    work: Callable[[WatchedAudio, float], Awaitable[Any]],
    on_text: Callable[[str], None] | None = None,
) -> Any:
    """The result of ``work``, which gets the audio and its seconds, with the id that the command would give it.

    ``on_text`` is told a long recording's text so far, from the model's thread.
    """
    service: Service = request.app.state.service
    watch = Watch()
    audio = WatchedAudio("", track=form.audio_track, content=await form.file.read(), watch=watch)
    await form.file.close()

    async def checked_work() -> Any:
        seconds = await _seconds(audio, service.limits.max_audio_seconds)
        watch.on_text = on_text if seconds > SHORT_SECONDS else None  # a short clip stays in its batch
        try:
            result = await work(audio, seconds)
        except ClipError as error:
            raise ClipError(str(error).removeprefix(f"{CLIP_ID}: ")) from None
        service.metrics.audio_seconds.inc(seconds)
        return result

    working, leaving = asyncio.ensure_future(checked_work()), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ApiError(CLIENT_LEFT, "the client has left")
        return working.result() | {"id": as_id(PurePosixPath(form.file.filename or "").stem) or CLIP_ID}
    finally:
        watch.is_abandoned = True
        working.cancel()
        leaving.cancel()
        del working  # an exception's traceback holds this frame, and the task the exception


async def _seconds(audio: WatchedAudio, most: float) -> float:
    try:
        seconds = await asyncio.to_thread(audio_duration, audio, most)
    except ClipError as error:
        raise ApiError(400, str(error), "invalid_audio", "file") from None
    if seconds > most:
        raise ApiError(413, f"the recording is longer than {most:g} s", "audio_too_long", "file")
    return seconds

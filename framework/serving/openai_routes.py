"""The routes of OpenAI's audio API."""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request
from pydantic import Field
from starlette.responses import Response, StreamingResponse

from framework.inference.options import DETECT_LANGUAGE
from framework.inference.results import Transcript
from framework.serving.errors import ApiError, as_api_error
from framework.serving.openai_formats import respond, server_sent_event
from framework.serving.service import TheService
from framework.serving.uploads import AudioForm, process

router = APIRouter(prefix="/v1", tags=["OpenAI's audio API"])

_STARTED = int(time.time())
_LONGEST_PROMPT = 100_000  # characters, of which Whisper reads the last few hundred
_MOST_KEYWORDS = 1000

# Makes a transcript, and meanwhile tells its argument the text so far, from the model's thread.
_Transcribing = Callable[[Callable[[str], None]], Awaitable[Transcript]]


class TranslationForm(AudioForm):
    prompt: str | None = Field(
        None, max_length=_LONGEST_PROMPT, description="For Whisper: a text whose spelling and style to follow."
    )
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float = Field(0, ge=0, le=1, description="Accepted and ignored: the search is the command's.")


class TranscriptionForm(TranslationForm):
    language: str | None = Field(None, max_length=35, description="A code such as `en`.")
    languages: list[str] = Field([], alias="languages[]", description="One is `language`; with more, it is detected.")
    keywords: list[str] = Field([], alias="keywords[]", max_length=_MOST_KEYWORDS, description="Hotwords to favour.")
    timestamp_granularities: list[Literal["word", "segment"]] = Field(
        ["segment"], alias="timestamp_granularities[]", description="What `verbose_json` lists."
    )
    stream: bool = Field(False, description="Send the text as server-sent events, as it is recognised.")
    include: list[str] = Field([], alias="include[]", description="Refused: words have a `confidence` instead.")


@router.post("/audio/transcriptions")
async def transcribe(form: Annotated[TranscriptionForm, Form()], request: Request, service: TheService) -> Response:
    """Turn speech into text in its own language."""
    if form.include:
        message = "there are no log-probabilities of tokens. In verbose_json, each word has a confidence."
        raise ApiError(400, message, "unsupported_value", "include")
    if form.stream and form.response_format not in ("json", "text"):
        raise ApiError(400, "stream goes with the response_format json or text", "unsupported_value", "stream")
    language = form.language or (DETECT_LANGUAGE if len(form.languages) > 1 else next(iter(form.languages), None))
    recognise = functools.partial(
        service.transcribe, language=language or None, prompt=form.prompt or None, hotwords=tuple(form.keywords) or None
    )
    work = functools.partial(process, request, form, recognise)
    if form.stream:
        return await _stream(work)
    transcript, codec = await work(), service.predictor.codec
    return await asyncio.to_thread(respond, transcript, form.response_format, form.timestamp_granularities, codec)


@router.post("/audio/translations")
async def translate(form: Annotated[TranslationForm, Form()], request: Request, service: TheService) -> Response:
    """Turn speech in any language into English text, with Whisper."""
    work = functools.partial(service.transcribe, translate=True, prompt=form.prompt or None)
    transcript = await process(request, form, work) | {"language": "en"}
    return await asyncio.to_thread(respond, transcript, form.response_format, ["segment"], service.predictor.codec)


@router.get("/models")
async def list_models(service: TheService) -> dict[str, Any]:
    """The one model that this server has."""
    return {"object": "list", "data": [await get_model(service.name, service)]}


@router.get("/models/{model:path}")
async def get_model(model: str, service: TheService) -> dict[str, Any]:
    if model != service.name:
        raise ApiError(404, f"this server has only the model {service.name}", "model_not_found", "model")
    return {"id": service.name, "object": "model", "created": _STARTED, "owned_by": "speechtask"}


async def _stream(work: _Transcribing) -> Response:
    """The response begins with the first text, so that a refusal before that has its own status."""
    events = _events(work)
    first = await anext(events)

    async def body() -> AsyncIterator[str]:
        async with aclosing(events):
            try:
                yield server_sent_event(first)
                async for event in events:
                    yield server_sent_event(event)
            except Exception as error:
                yield server_sent_event(as_api_error(error).body())

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # or nginx would gather the events
    return StreamingResponse(body(), media_type="text/event-stream", headers=headers)


async def _events(work: _Transcribing) -> AsyncGenerator[dict[str, str], None]:
    loop, texts, sent = asyncio.get_running_loop(), asyncio.Queue[str | None](), ""

    def on_text(text: str) -> None:
        loop.call_soon_threadsafe(texts.put_nowait, text)

    working = asyncio.ensure_future(work(on_text))
    working.add_done_callback(lambda _: texts.put_nowait(None))
    try:
        while (text := await texts.get()) is not None:
            if len(text) > len(sent):
                yield {"type": "transcript.text.delta", "delta": text[len(sent) :]}
                sent = text
        text = working.result()["text"]
        if text != sent or not text:
            yield {"type": "transcript.text.delta", "delta": text[len(sent) :]}
        yield {"type": "transcript.text.done", "text": text}
    finally:
        working.cancel()

"""The routes that OpenAI's API lacks. Each result is what the command of that name prints as JSON."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field
from starlette.responses import JSONResponse, RedirectResponse, Response

from framework.data.audio_inputs import Audio
from framework.serving.service import TheService
from framework.serving.uploads import AudioForm, process

router = APIRouter(tags=["speechtask"])


class AlignmentForm(AudioForm):
    text: str = Field(description="What is said.")
    language: str | None = Field(None, max_length=35, description="To spell out numbers in; by default the model's.")


class AssessmentForm(AudioForm):
    text: str = Field(description="What should have been said: Hanzi, pinyin or English.")
    method: Literal["alignments", "frames"] = "alignments"


@router.post("/v1/audio/alignments")
async def align(form: Annotated[AlignmentForm, Form()], request: Request, service: TheService) -> Response:
    """Time each word of a known text."""
    return await _call(request, service, form, "align", form.text, form.language or None)


@router.post("/v1/audio/assessments")
async def assess(form: Annotated[AssessmentForm, Form()], request: Request, service: TheService) -> Response:
    """Score how a known text was pronounced, with a pronunciation model."""
    return await _call(request, service, form, "assess", form.text, form.method)


@router.post("/v1/audio/predictions")
async def predict(form: Annotated[AudioForm, Form()], request: Request, service: TheService) -> Response:
    """Run the `predict` method of a model of your own task."""
    return JSONResponse(await process(request, form, service.predict))


@router.get("/", include_in_schema=False)
async def home() -> Response:
    """The address that the command prints leads to the API page."""
    return RedirectResponse("docs")


@router.get("/health")
async def health() -> dict[str, str]:
    """Answers once the model is loaded, however busy it is. It needs no key."""
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
async def metrics(service: TheService) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _call(request: Request, service: TheService, form: AudioForm, name: str, *arguments: Any) -> Response:
    """Run a method that takes one clip at a time."""
    service.predictor.require(name)

    async def work(audio: Audio, seconds: float) -> Any:
        return await service.queue.call(lambda: getattr(service.predictor, name)(audio, *arguments), seconds)

    return JSONResponse(await process(request, form, work))

"""The ASGI application: the routes, inside the checks that every request passes."""

import asyncio
from collections.abc import AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import Response

from framework import __version__
from framework.serving import openai_routes, own_routes, stream
from framework.serving.access import API_PAGE_FILES, AccessControl
from framework.serving.admission import Admission
from framework.serving.errors import as_api_error
from framework.serving.metrics import Accounting
from framework.serving.service import Service
from framework.utils.errors import UserError

ROUTERS = [openai_routes.router, own_routes.router, stream.router]


def create_app(service: Service, api_key: str | None = None, origins: Collection[str] = ()) -> FastAPI:
    """``origins`` are those of other sites whose pages may use it, such as ``https://example.org``."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # A thread for each client, so that measuring some long files never keeps a short one waiting.
        clients = service.limits.max_queue + service.limits.max_streams
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(clients))
        service.queue.start()
        yield
        await asyncio.to_thread(service.queue.close)

    app = FastAPIOffline(  # whose API page loads no script from another site
        title="speechtask", version=__version__, lifespan=lifespan, redoc_url=None, static_url=API_PAGE_FILES
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, UserError):
        app.add_exception_handler(kind, _answer_error)
    schema = app.openapi()
    # For the page's Authorize button.
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}] if api_key else []

    # A request passes these from the last to the first.
    app.add_middleware(Admission, service)
    app.add_middleware(AccessControl, api_key, origins)
    app.add_middleware(Accounting, service.metrics, set(schema["paths"]))
    if origins:
        app.add_middleware(CORSMiddleware, list(origins), allow_methods=["GET", "POST"], allow_headers=["*"])
    return app


async def _answer_error(connection: HTTPConnection, error: Exception) -> Response:
    if not isinstance(connection, Request):  # a WebSocket's route reports its own errors
        raise error
    return as_api_error(error).response()

"""Errors in the shape of OpenAI's API."""

import logging
import traceback
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)

CLIENT_LEFT = 499  # nginx's status for it, which reaches only the metrics
_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}
# A message about a setting opens with the command's flag, which a client has never seen.
_FIELDS = {"--language": "language", "--prompt": "prompt", "--translate": "translate", "--hotwords": "keywords"}


class ApiError(HTTPException):
    """A refusal, with its HTTP status, a ``code`` for programs, and the field at fault."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(status, message, _HEADERS.get(status))
        self.code, self.param = code, param

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status_code, "invalid_request_error")
        return {"error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return JSONResponse(self.body(), self.status_code, self.headers)


def as_api_error(error: Exception) -> ApiError:
    """What a client is told of any exception. One that is not the client's fault is logged."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        converted = ApiError(error.status_code, error.detail)
        converted.headers = error.headers
        return converted
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        field = str(problem["loc"][:2][-1])
        if field == "file":
            return ApiError(400, "file must be the audio itself, uploaded as multipart/form-data", param=field)
        return ApiError(400, f"{field}: {problem['msg']}", param=field)
    if isinstance(error, UserError):
        for flag, field in _FIELDS.items():
            if str(error).startswith(flag):
                return ApiError(400, field + str(error).removeprefix(flag), param=field)
        return ApiError(400, str(error), "invalid_input" if isinstance(error, ClipError) else None)
    # The exception's own message is left out, since it may quote the request.
    logger.error("%s in a request, at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, "the server failed on this request. Its log says where.")


async def refuse(error: ApiError, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request, or a WebSocket's handshake, that has not reached a route."""
    await error.response()(scope, receive, send)

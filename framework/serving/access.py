"""Who may use the server: checks of the API key, the Host and the Origin, for requests and WebSockets alike."""

import hmac
import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framework.serving.errors import ApiError, refuse
from framework.serving.options import API_KEY_VARIABLE

API_PAGE_FILES = "/docs/files"
_WITHOUT_KEY = ("/health", "/", "/docs", "/openapi.json")  # a load balancer and a browser's address bar send none
# A page cannot set a WebSocket's headers, so it offers the key as a subprotocol, as it would to OpenAI.
_KEY_PROTOCOL = "openai-insecure-api-key."


def is_loopback(host: str) -> bool:
    """By its name alone: what another name resolves to is up to whoever owns that name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AccessControl:
    """Middleware that lets in only those with the key or, where there is none, programs on this machine."""

    def __init__(self, app: ASGIApp, api_key: str | None, origins: Collection[str]) -> None:
        self.app, self.api_key, self.origins = app, api_key, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_protocol(message: Message) -> None:
            # A browser hangs up unless one of its subprotocols is chosen. The key is the last choice.
            if message["type"] == "websocket.accept" and not message.get("subprotocol"):
                offered = scope.get("subprotocols") or [None]
                message["subprotocol"] = min(offered, key=lambda name: str(name).startswith(_KEY_PROTOCOL))
            await send(message)

        if scope["type"] != "lifespan" and (error := self._objection(scope)):
            await refuse(error, scope, receive, send)
        else:
            await self.app(scope, receive, send_with_protocol if scope["type"] == "websocket" else send)

    def _objection(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # With DNS rebinding, a page's own name leads to this machine, and so its origin matches the Host.
        if not self.api_key and not is_loopback(_host_name(host)):
            message = f"this server answers only as localhost. For any other name, start it with {API_KEY_VARIABLE}."
            return ApiError(403, message, "host_not_allowed")
        if origin and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            message = "a page from another origin cannot use this server, unless --allow_origins names it"
            return ApiError(403, message, "origin_not_allowed")
        is_public = scope["path"] in _WITHOUT_KEY or scope["path"].startswith(f"{API_PAGE_FILES}/")
        if self.api_key and not (is_public or hmac.compare_digest(_given_key(scope).encode(), self.api_key.encode())):
            return ApiError(401, "the API key is missing or wrong. Send it as a Bearer token.", "invalid_api_key")
        return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _given_key(scope: Scope) -> str:
    scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered = (name for name in scope.get("subprotocols", ()) if name.startswith(_KEY_PROTOCOL))
    return next(offered, "").removeprefix(_KEY_PROTOCOL)

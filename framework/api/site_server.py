"""Serving an exported site to this machine alone."""

import functools
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from framework.utils.errors import UserError


class _Handler(SimpleHTTPRequestHandler):
    # Windows' registry may call a script plain text, which a browser refuses as a module.
    extensions_map = {**SimpleHTTPRequestHandler.extensions_map, ".js": "text/javascript"}

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-store")  # the next run may serve another model at this address
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def local_server(folder: Path, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), functools.partial(_Handler, directory=str(folder)))
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot serve on port {port}: {error}. Choose another --port.") from None

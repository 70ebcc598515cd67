"""Serve a model over HTTP, with OpenAI's audio API.

It listens on this machine alone. For any other --host, put a key in the environment variable SPEECHTASK_API_KEY.
"""

import logging
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_inference_arguments, load_model, search_settings
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.inference.options import DEFAULT_MODEL, SearchOptions
from framework.serving.options import API_KEY_VARIABLE, Limits
from framework.utils.console import logs_shown
from framework.utils.errors import UserError
from framework.utils.lazy import is_installed
from framework.utils.process import FEW_KERNELS, environment_variables

_EXTRA_MODULES = ("babel", "fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn")


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask serve", __doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="M", help=MODEL_HELP)
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="the address to listen on")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 takes any free one")
    parser.add_argument(
        "--allow_origins", nargs="+", type=_origin, default=[], metavar="URL", help="sites whose pages may use it"
    )
    add_options(parser, Limits, "limits")
    add_inference_arguments(parser)
    add_options(parser, SearchOptions, "searching", without=("translate", "nbest"))
    args = parser.parse(argv)
    limits, settings = read_options(Limits, args), search_settings(args)
    if not all(map(is_installed, _EXTRA_MODULES)):
        raise UserError("the server is an extra. Install it with: pip install 'speechtask[serve]'")

    from framework.serving.access import is_loopback

    api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    if not (api_key or is_loopback(args.host)):
        raise UserError(f"other machines can reach --host '{args.host}', so set {API_KEY_VARIABLE} to a secret key")

    from framework.serving.app import create_app
    from framework.serving.server import Server, bind, sigterm_as_success
    from framework.serving.service import Service

    # Few lengths of audio come twice.
    with bind(args.host, args.port, limits.idle_seconds) as listener, environment_variables(FEW_KERNELS):
        predictor = load_model(args.model, args, None)
        # A folder goes by its own name, since its path is no business of the clients.
        name = Path(args.model).resolve().name if os.path.exists(args.model) else args.model
        service = Service(predictor, name, limits, settings)
        service.warm_up()
        server = Server(create_app(service, api_key, args.allow_origins))
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes a malformed request
        with logs_shown(logging.ERROR), sigterm_as_success():  # a warning may quote a request too
            host = f"[{args.host}]" if ":" in args.host else args.host
            print(f"http://{host}:{listener.getsockname()[1]}", flush=True)
            server.run([listener])
    return 0


def _origin(text: str) -> str:
    """As a browser sends it."""
    if not re.fullmatch(r"[a-z][a-z+.-]*://[^/*\s]+", origin := text.lower().rstrip("/")):
        raise ArgumentTypeError(f"expected an origin such as https://example.org, got '{text}'")
    return origin

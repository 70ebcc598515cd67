"""Serve the Mandarin tutor on this machine. Scoring runs in the browser, so the voice goes nowhere."""

import logging
from collections.abc import Sequence

from framework.config.parser import ArgumentParser

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask tutor", __doc__)
    parser.add_argument("--model", default="mandarin-tutor", metavar="M", help="a Mandarin pronunciation model")
    parser.add_argument("--port", type=int, default=8735, metavar="N", help="0 takes any free one")
    parser.add_code_flags("import_module")
    args = parser.parse(argv)

    from framework.api.site import cached_site
    from framework.api.site_server import local_server

    with local_server(cached_site(args.model), args.port) as server:
        print(f"http://localhost:{server.server_port}/", flush=True)
        logger.info("Open that address in a browser. Ctrl-C stops the tutor.")
        server.serve_forever()
    return 0

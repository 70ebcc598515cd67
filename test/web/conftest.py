import contextlib
import functools
import http.server
import logging
import os
import threading

import numpy as np
import pytest

from framework import load
from framework.api.site import cached_site
from framework.data.audio import load_audio
from helpers import RATE
from web.browsers import BROWSERS, PHONE, require

# Otherwise pytest gives this logger a handler, and PyTorch then spends seconds on describing each trace.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    """One for all xdist workers, so that the site is exported once."""
    root = tmp_path_factory.getbasetemp()
    return (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"


@pytest.fixture(scope="session")
def site(cache_home):
    require("npm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_home))
        return cached_site("mandarin-tutor")


class Host(http.server.ThreadingHTTPServer):
    """A plain static server with the site in a sub-folder. It notes each request, and can lose a file or hang up."""

    def __init__(self, site):
        self.requests, self.lost, self.is_down = [], None, False
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=site.parent))
        self.url = f"http://127.0.0.1:{self.server_port}/{site.name}/"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.is_down:
            return
        with contextlib.suppress(ConnectionError):
            self.send_error(404) if self.server.lost and self.server.lost in self.path else super().do_GET()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")  # so that only the page's own copy can serve it offline
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def host(site):
    yield (server := Host(site))
    server.stop()


@pytest.fixture
def other_host(site):
    """At another address, for which the browser has kept nothing."""
    yield (server := Host(site))
    server.stop()


@pytest.fixture(scope="session", params=BROWSERS)
def loaded_page(request, host, tmp_path_factory):
    with BROWSERS[request.param](tmp_path_factory.mktemp(request.param)) as page:
        page.open(host.url)
        yield page


@pytest.fixture
def page(loaded_page):
    """The tutor on a phone's screen, in each browser. It is shared, since loading takes seconds."""
    loaded_page.errors.clear()
    loaded_page.resize(*PHONE)
    loaded_page.type("")  # which drops the last test's corrections
    yield loaded_page
    assert not loaded_page.errors


@pytest.fixture(scope="session")
def syllables(corpora):
    folder = corpora / "audio-cmn/syllables"
    return lambda text: np.concatenate([load_audio(folder / f"{token}.opus", RATE) for token in text.split()])


@pytest.fixture(scope="session")
def tutor():
    return load("mandarin-tutor")

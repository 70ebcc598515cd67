import contextlib
import functools
import http.server
import logging
import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from framework.api.site import cached_site

# Otherwise pytest gives this logger a handler, and PyTorch then spends seconds on describing each trace.
logging.getLogger("torch.__trace").propagate = True
expect.set_options(timeout=30_000)


def require(program):
    if not (path := shutil.which(program)):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{program} is not installed")
    return path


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
    """A plain static server with the site in a sub-folder. It notes each request, and can lose a file."""

    def __init__(self, site):
        self.requests, self.lost = [], None
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=site.parent))
        self.url = f"http://127.0.0.1:{self.server_port}/{site.name}/"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        with contextlib.suppress(ConnectionError):
            self.send_error(404) if self.server.lost and self.server.lost in self.path else super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def host(site):
    yield (server := Host(site))
    server.stop()


@pytest.fixture(scope="module")
def launch():
    """Starts Chromium with some more flags."""
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield lambda *flags: playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *flags])


@pytest.fixture(scope="module")
def browser(launch):
    return launch("--use-fake-device-for-media-stream", "--deny-permission-prompts")


@pytest.fixture(scope="module")
def loaded_page(browser, site):
    server, page = Host(site), browser.new_page()
    page.goto(server.url)
    expect(page.locator("#tutor")).to_be_visible()
    yield page
    server.stop()


@pytest.fixture
def page(loaded_page):
    """The tutor, ready for use. It is shared, since loading takes seconds."""
    errors = []
    loaded_page.on("pageerror", note := lambda error: errors.append(error))
    yield loaded_page
    loaded_page.remove_listener("pageerror", note)
    assert not errors

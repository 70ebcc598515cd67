import contextlib
import threading
from dataclasses import dataclass

import httpx
import openai
import pytest

import framework
from framework.serving.app import create_app
from framework.serving.options import Limits
from framework.serving.server import Server, bind
from framework.serving.service import Service


@dataclass
class Running:
    """A server on a thread of the test's process, with a plain client and OpenAI's."""

    uvicorn: Server
    service: Service
    port: int
    http: httpx.Client
    openai: openai.OpenAI

    def post(self, route, file, headers=None, **fields):
        file = file if isinstance(file, bytes) else (file.name, file.read_bytes())
        return self.http.post(f"/v1/audio/{route}", files={"file": file}, data=fields, headers=headers)


@contextlib.contextmanager
def running(predictor, api_key=None, origins=(), settings=None, **limits):
    service = Service(predictor, "test-model", Limits(**limits), settings)
    server = Server(create_app(service, api_key, origins))
    with bind("127.0.0.1", 0, service.limits.idle_seconds) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, verify=False) as http:
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=api_key or "none", max_retries=0)
            try:
                yield Running(server, service, port, http, client)
            finally:
                server.should_exit = True
                thread.join(60)


@pytest.fixture
def serve():
    """Starts a server for what ``framework.load`` returns. Keywords are those of ``running``."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(running(*args, **options))


@pytest.fixture(scope="session")
def tone_recognizer(tone_model):
    return framework.load(tone_model, "cpu")


@pytest.fixture(scope="module")
def server(tone_recognizer):
    with running(tone_recognizer) as server:
        yield server


@pytest.fixture(scope="session")
def clip(tones):
    return tones / "valid/s1_000.wav"

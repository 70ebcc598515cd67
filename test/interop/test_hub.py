"""The hub is a server on loopback, which either answers or lets every request wait."""

import hashlib
import shutil
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from huggingface_hub import constants

from framework import UserError
from framework.interop.huggingface import hub
from framework.interop.sources import open_config, open_model

OLD, NEW, FUNASR = "a" * 40, "b" * 40, "c" * 40
FILES = {
    OLD: {"config.json": b'{"model_type": "old"}', "model.safetensors": b"old weights", "vocab.json": b'{"a": 0}'},
    FUNASR: {
        "config.yaml": b"{model: Paraformer, decoder: ParaformerSANMDecoder, predictor: CifPredictor}",
        "configuration.json": b'{"file_path_metas": {"tokenizer_conf": {"token_list": "../units.json"}}}',
        "units.json": b'["<blank>", "a"]',
        "seg_dict": b"a a",
        "am.mvn": b"statistics",
        "model.pt": b"weights",
    },
    NEW: {"config.json": b'{"model_type": "new"}', "model.safetensors": b"new weights", "vocab.json": b'{"b": 0}'},
}
FILES[OLD] |= {"adapter.fra.bin": b"French", "adapter.deu.bin": b"German"}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        revision, file = self.path.partition("/resolve/")[2].split("/")
        commit = self.server.branches.get(revision, revision)
        content = FILES.get(commit, {}).get(file)
        if content is None:
            self.send_response(404)
            if not self.server.is_mirror:
                self.send_header("X-Error-Code", "EntryNotFound" if commit in FILES else "RevisionNotFound")
        else:
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    settings = dict(HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE=False, HF_HUB_DISABLE_IMPLICIT_TOKEN=True)
    for name, value in (settings | dict(HF_HUB_ETAG_TIMEOUT=30, HF_HUB_DISABLE_TELEMETRY=True)).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hub, "_SECONDS_FOR_A_CACHED_MODEL", 30)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.branches = [], {"main": NEW, "v1.0": OLD}
        server.is_mirror = False
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(monkeypatch, server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def stall(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def begin():
            point_at(monkeypatch, silent.getsockname()[1])
            monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
            monkeypatch.setattr(hub, "_SECONDS_FOR_A_CACHED_MODEL", 0.3)

        yield begin


def weights_of(name):
    return (hub.download(name, with_weights=True) / "model.safetensors").read_bytes()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_cached_model_asks_nothing_and_stays_as_it_is(server, is_mirror):
    server.is_mirror = is_mirror
    assert weights_of("some/model") == b"new weights"
    server.requests.clear()
    server.branches["main"] = OLD
    assert weights_of("some/model") == b"new weights" and not server.requests


@pytest.mark.parametrize("is_mirror", [False, True])
def test_funasrs_files_are_fetched_by_its_short_name_too(server, is_mirror):
    server.is_mirror, server.branches["main"] = is_mirror, FUNASR
    config = open_config("paraformer-zh")
    assert config["token_list"] == ["<blank>", "a"] and not any("model.pt" in path for path in server.requests)
    with pytest.raises(UserError, match=r"model\.pt is (refused|damaged)"):
        open_model("funasr/paraformer-zh")
    assert {file.name for file in Path(config["bpemodel"]).parent.iterdir()} == FILES[FUNASR].keys()
    server.requests.clear()
    assert open_config("funasr/paraformer-zh") == config and not server.requests


def test_a_revision_can_be_pinned(server):
    assert weights_of("some/model") == b"new weights"
    assert weights_of("some/model@v1.0") == weights_of(f"some/model@{OLD}") == b"old weights"
    with pytest.raises(UserError, match="is a 'old' model"):
        open_config("some/model@v1.0")
    with pytest.raises(UserError, match="no branch, tag or commit 'v2'"):
        weights_of("some/model@v2")
    assert not any(map(hub.is_hub_name, ["some/model@", "some/model@../other", "some@v1/model"]))


def test_a_hub_that_does_not_answer_holds_nothing_up(server, stall, tmp_path):
    weights_of("some/model")
    shutil.rmtree(tmp_path / "models--some--model/.no_exist")  # as another program would have cached it
    stall()
    started = time.monotonic()
    assert weights_of("some/model") == b"new weights"
    with pytest.raises(UserError, match="cannot be reached"):
        weights_of("some/model@v1.0")
    assert time.monotonic() - started < 8


def test_what_another_program_did_not_cache_comes_from_the_same_commit(server):
    folder = hub.download("some/model", with_weights=True)
    (folder / "vocab.json").unlink()
    server.branches["main"] = OLD
    assert (hub.download("some/model", with_weights=True) / "vocab.json").read_bytes() == FILES[NEW]["vocab.json"]


def test_one_further_file_is_fetched_from_the_models_commit_and_then_cached(server):
    folder, files = hub.download("some/model@v1.0", with_weights=True), ("adapter.fra.safetensors", "adapter.fra.bin")
    assert hub.find_file("some/model@v1.0", folder, files).read_bytes() == b"French"
    assert not any("deu" in request for request in server.requests)
    server.requests.clear()
    assert hub.find_file("some/model@v1.0", folder, files) == folder / files[1] and not server.requests

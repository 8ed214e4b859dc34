"""Fetching models, from a local mock of the Hugging Face hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from simulflow import SimulflowError
from simulflow.base import hub

NAME, COMMIT = "owner/model", "a" * 40
SHARDS = [f"model-0000{index}-of-00002.safetensors" for index in (1, 2)]
FILES = ["config.json", "tokenizer.json", *SHARDS]


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, headers, status = self.server, {}, 200
        server.paths.append(self.path)
        if server.mode == "stalled":
            server.released.wait()
            return
        if "/resolve/" in self.path:
            body = self.path.rpartition("/")[2]
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body.encode()).hexdigest()}
            if server.mode == "gated":
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif "/tree/" in self.path:
            entries = ({"path": name, "size": len(name), "oid": COMMIT} for name in server.files)
            body = json.dumps([{"type": "file", **entry} for entry in entries])
        else:
            body = json.dumps({"id": NAME, "sha": COMMIT})
        if server.mode == "missing":
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.mode, server.files, server.paths = "open", FILES, []
        server.released = threading.Event()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def write_cached_files(cache_directory, names):
    """As transformers leaves them, without the repository's listing."""
    repository = cache_directory / "models--owner--model"
    (directory := repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    for name in names:
        (directory / name).write_text(name)
    return directory


@pytest.mark.parametrize("files", [FILES, ["config.json", "pytorch_model.bin"]])
def test_a_downloaded_model_opens_without_requests(mock_hub, files):
    mock_hub.files = files
    directory = hub.resolve_snapshot(NAME)
    assert {file.name for file in directory.iterdir()} == set(files)
    mock_hub.mode, mock_hub.paths = "stalled", []
    assert hub.resolve_snapshot(NAME) == hub.resolve_snapshot(NAME, COMMIT) == directory
    assert not mock_hub.paths


def test_a_model_cached_by_transformers_opens_without_requests(mock_hub, tmp_path):
    mock_hub.mode = "stalled"
    assert write_cached_files(tmp_path, FILES) == hub.resolve_snapshot(NAME)
    assert not mock_hub.paths


@pytest.mark.parametrize("missing", FILES[:3])
def test_a_partial_copy_is_completed(mock_hub, tmp_path, missing):
    write_cached_files(tmp_path, set(FILES) - {missing})
    assert (hub.resolve_snapshot(NAME) / missing).read_text() == missing


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("gated", "is a gated model.*hf auth login"),
        ("missing", "no public model of that name.*hf auth login"),
        ("stalled", "cannot be downloaded: .*timed out"),
    ],
)
def test_a_failed_download_names_its_cause(mock_hub, monkeypatch, mode, message):
    mock_hub.mode = mode
    if mode == "stalled":
        monkeypatch.setattr(hub, "METADATA_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SimulflowError, match=message):
        hub.resolve_snapshot(NAME)

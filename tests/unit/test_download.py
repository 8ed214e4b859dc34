import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from simulflow import SimulflowError
from simulflow.corpus import download

TEXT = b"Ein Satz.\n" * 100
COMPRESSED = gzip.compress(TEXT)
GZIP_HEADERS = {"Content-Encoding": "gzip"}


@pytest.fixture
def download_from_server(tmp_path, monkeypatch):
    """Yield a function that downloads from a server with the given (status, headers, body)
    responses.
    """
    pending_responses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = pending_responses.pop(0)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def download_responses(name, *responses):
        pending_responses[:] = responses
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        download.download_file(url, None, None, tmp_path / name)
        return (tmp_path / name).read_bytes()

    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield download_responses
        server.shutdown()


def test_file_is_saved_correctly_under_gzip_content_encoding(download_from_server):
    assert download_from_server("a.gz", (200, GZIP_HEADERS, COMPRESSED)) == COMPRESSED
    assert (
        download_from_server("b.gz", (200, GZIP_HEADERS, gzip.compress(COMPRESSED))) == COMPRESSED
    )
    assert download_from_server("a.txt", (200, GZIP_HEADERS, COMPRESSED)) == TEXT


def test_transient_failures_are_retried(download_from_server):
    unavailable = (503, {"Retry-After": 0}, b"")
    truncated = (200, {"Content-Length": len(TEXT)}, TEXT[:9])
    assert download_from_server("a.txt", unavailable, truncated, (200, {}, TEXT)) == TEXT


@pytest.mark.parametrize("statuses", [[404], [503] * 3])
def test_permanent_failure_leaves_no_file(download_from_server, tmp_path, statuses):
    with pytest.raises(SimulflowError, match=f"cannot download.*{statuses[0]}"):
        download_from_server("a.txt", *((status, {}, b"") for status in statuses), (200, {}, TEXT))
    assert not list(tmp_path.iterdir())

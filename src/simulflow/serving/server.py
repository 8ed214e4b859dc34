"""`simulflow serve`: the captioning page, and the WebSocket API behind it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from simulflow.base.progress import log
from simulflow.errors import SimulflowError, require, require_extra
from simulflow.serving.audience import MAX_TALK_BYTES, Broadcasts, SpeakerSession, ViewerSession
from simulflow.serving.origins import is_request_allowed
from simulflow.serving.sockets import SocketEndpoint, SocketSession, parse_message
from simulflow.serving.translating import TextSession
from simulflow.speech.subtitles import SubtitleFormatter
from simulflow.text.languages import get_text_direction
from simulflow.traces.trace import is_list_of, is_non_negative_list
from simulflow.traces.updates import Passage
from simulflow.translation.translator import Translator

with require_extra("serve"):
    from aiohttp import web

if TYPE_CHECKING:
    from simulflow.speech.recognisers.protocols import Recogniser

MAX_TEXT_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 16_384, 1 << 20
MAX_VIEWER_MESSAGE_BYTES = 999  # Viewers have nothing to send.
_ASSET_DIRECTORY = Path(__file__).parent / "assets"
_REPORT_ASSET_DIRECTORY = Path(__file__).parents[1] / "report" / "assets"
_STATIC_FILES = {"/": _ASSET_DIRECTORY / "live.html"} | {
    f"/{file.name}": file
    for file in (
        *_ASSET_DIRECTORY.iterdir(),
        _REPORT_ASSET_DIRECTORY / "edits.js",
        _REPORT_ASSET_DIRECTORY / "base.css",
    )
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class ConnectionLimits(NamedTuple):
    """The most connections of each kind that may be open at a time."""

    streams: int  # Those that send text, and separately those that publish to an audience link.
    talks: int  # Those that send speech.
    viewers: int


def create_app(
    translator: Translator,
    threads: int,
    limits: ConnectionLimits,
    origins: Sequence[str],
    recogniser: "Recogniser | None" = None,
) -> web.Application:
    """Build the application that serves the page and the WebSocket endpoints.

    Args:
        translator: Translates the text and the transcripts of all connections.
        threads: The number of threads that translate, and on a CPU of those that recognise.
        limits: The limits on open connections.
        origins: The origins of other sites whose pages may connect.
        recogniser: Enables the `/listen` endpoint.
    """
    executor, broadcasts = ThreadPoolExecutor(threads), Broadcasts()
    scheduler = None
    if recogniser:
        from simulflow.serving.listening import TalkScheduler, TalkSession

        scheduler = TalkScheduler(recogniser, limits.talks, threads)

    def open_text_session(query: Mapping[str, str]) -> SocketSession:
        return TextSession(
            translator, query.get("unsegmented", "").lower() in ("1", "true"), executor
        )

    def open_talk_session(query: Mapping[str, str]) -> SocketSession:
        if not scheduler:
            raise web.HTTPNotFound(text="this server has no --recogniser")
        return TalkSession(scheduler, translator, query, executor)

    def open_viewer_session(query: Mapping[str, str]) -> SocketSession:
        return ViewerSession(broadcasts, query.get("link", ""))

    endpoints = {
        "stream": SocketEndpoint(open_text_session, limits.streams, MAX_TEXT_MESSAGE_BYTES),
        "listen": SocketEndpoint(open_talk_session, limits.talks, MAX_MESSAGE_BYTES),
        "present": SocketEndpoint(
            lambda _: SpeakerSession(broadcasts), limits.streams, MAX_MESSAGE_BYTES
        ),
        "watch": SocketEndpoint(open_viewer_session, limits.viewers, MAX_VIEWER_MESSAGE_BYTES),
    }

    @web.middleware
    async def check_origin(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if not is_request_allowed(request.host, request.headers.get("Origin"), origins):
            raise web.HTTPForbidden(text="pages from other origins are refused; see --allow-origin")
        return await handler(request)

    async def get_static_file(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC_FILES[request.path], headers=_HEADERS)

    async def get_server_info(_: web.Request) -> web.Response:
        """A browser hides why a WebSocket handshake fails, so the page requests this first."""
        languages = translator.backend.source_language, translator.backend.target_language
        server_info = {
            "languages": [
                {"code": code, "direction": get_text_direction(code)} for code in languages
            ],
            "speech": bool(recogniser and languages[0]),
            "full": [name for name, endpoint in endpoints.items() if endpoint.is_full],
        }
        return web.json_response(server_info, headers=_HEADERS)

    async def post_subtitles(request: web.Request) -> web.Response:
        data, is_webvtt = await request.read(), request.path.endswith("vtt")
        try:
            text = await asyncio.to_thread(_format_subtitles, data, is_webvtt)
        except SimulflowError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.Response(body=text.encode(errors="replace"), headers=_HEADERS)

    async def close_clients(_: web.Application) -> None:
        clients = [client for endpoint in endpoints.values() for client in endpoint.clients]
        await asyncio.gather(*(client.close(code=1001) for client in clients if client.prepared))

    async def stop_workers(_: web.Application) -> None:
        if scheduler:
            scheduler.stop_workers()

    app = web.Application(middlewares=[check_origin], client_max_size=MAX_TALK_BYTES)
    for name, endpoint in endpoints.items():
        app.router.add_get(f"/{name}", endpoint.handle_connection)
    app.router.add_get("/about", get_server_info)
    app.router.add_post("/subtitles.{kind:srt|vtt}", post_subtitles)
    app.add_routes([web.get(path, get_static_file) for path in _STATIC_FILES])
    app.on_shutdown.append(close_clients)
    app.on_cleanup.append(stop_workers)
    return app


def _format_subtitles(data: bytes, is_webvtt: bool) -> str:
    def is_passage(entry: Any) -> bool:
        if len(entry) != 3 or not isinstance(entry[0], str):
            return False
        return is_non_negative_list(entry[1:]) and bool(0 <= entry[1] <= entry[2] < 1e9)

    passages = parse_message(data, {"passages": []})["passages"]
    require(
        is_list_of(passages, list) and all(map(is_passage, passages)),
        "each passage must be [text, start, end], with times in seconds and start <= end",
    )
    return "".join(SubtitleFormatter(is_webvtt).add_passages(Passage(*item) for item in passages))


def run_server(app: web.Application, host: str, port: int) -> None:
    with socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
    ) as server_socket:
        name = f"[{host}]" if ":" in host else host
        log.info(f"serving on http://{name}:{server_socket.getsockname()[1]}")
        web.run_app(app, sock=server_socket, print=None, access_log=None, shutdown_timeout=2)

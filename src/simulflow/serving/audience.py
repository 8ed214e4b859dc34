"""Relaying a speaker's captions to viewers, with no further decoding.

The speaker's page stores the talk, and sends it again whenever it connects. The audience link is a
hash of that page's secret key, so it survives a server restart and does not permit sending.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from simulflow.errors import require
from simulflow.serving.sockets import SocketSession, parse_message

MAX_TALK_BYTES = 4 << 20  # As JSON. That is about twenty hours of speech.
HEARTBEAT_SECONDS = 3  # A viewer gets a message this often, even if nothing has changed.
MIN_MESSAGE_INTERVAL_SECONDS = 0.1  # Changes within this time reach a viewer as one message.
LINE_OVERHEAD_BYTES = 64  # What a stored line takes besides its text.
_HEX_KEY = re.compile("[0-9a-f]{32}")


class Broadcast:
    """The speaker and the viewers of one audience link."""

    def __init__(self) -> None:
        self.speaker: SpeakerSession | None = None
        self.viewer_count = 0
        self.change_event = asyncio.Event()

    def notify_viewers(self) -> None:
        self.change_event.set()
        self.change_event = asyncio.Event()


Broadcasts = WeakValueDictionary[str, Broadcast]  # By link, while anyone is connected.


class SpeakerSession(SocketSession):
    def __init__(self, broadcasts: Broadcasts) -> None:
        self.broadcasts, self.broadcast, self.link = broadcasts, Broadcast(), ""
        self.lines: list[str] = []  # As JSON, so that it is encoded once for all viewers.
        self.open_line, self.byte_count = "{}", 0

    async def handle_message(self, data: Any) -> AsyncIterator[dict[str, Any]]:
        key, lines, open_line = parse_message(data, {"key": "", "lines": [], "open": {}}).values()
        if not self.link:
            require(_HEX_KEY.fullmatch(key), 'the first message needs a "key" of 32 hex digits')
            self.link = hashlib.sha256(key.encode()).hexdigest()[:32]
            self.broadcast = self.broadcasts.setdefault(self.link, self.broadcast)
            self.broadcast.speaker = self
        new_lines, open_json = [json.dumps(line) for line in lines], json.dumps(open_line)
        byte_count = self.byte_count + sum(len(line) + LINE_OVERHEAD_BYTES for line in new_lines)
        require(byte_count <= MAX_TALK_BYTES, "this talk is too long for its audience link")
        if new_lines or open_json != self.open_line:
            self.lines += new_lines
            self.open_line, self.byte_count = open_json, byte_count
            self.broadcast.notify_viewers()
        yield {"link": self.link, "viewers": self.broadcast.viewer_count}

    def close(self) -> None:
        if self.broadcast.speaker is self:
            self.broadcast.speaker = None
            self.broadcast.notify_viewers()


class ViewerSession(SocketSession):
    def __init__(self, broadcasts: Broadcasts, link: str) -> None:
        require(_HEX_KEY.fullmatch(link), "`link` must be 32 hex digits")
        self.broadcast = broadcasts.setdefault(link, Broadcast())
        self.broadcast.viewer_count += 1

    async def handle_message(self, data: Any) -> AsyncIterator[dict[str, Any]]:
        yield {"error": "a viewer cannot send"}

    async def send_notifications(self, client: Any) -> None:
        """Send the changes to one viewer. Each has a separate task, so none blocks another."""
        previous_speaker, sent_count = None, 0
        with suppress(ConnectionError):
            while True:
                change_event, speaker = self.broadcast.change_event, self.broadcast.speaker
                message = '{"live": false}'
                if speaker:
                    start = sent_count if speaker is previous_speaker else 0
                    previous_speaker, sent_count = speaker, len(speaker.lines)
                    lines, open_line = ",".join(speaker.lines[start:]), speaker.open_line
                    message = f'{{"live":true,"at":{start},"lines":[{lines}],"open":{open_line}}}'
                await client.send_str(message)
                await asyncio.sleep(MIN_MESSAGE_INTERVAL_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(change_event.wait(), HEARTBEAT_SECONDS)

    def close(self) -> None:
        self.broadcast.viewer_count -= 1

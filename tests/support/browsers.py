"""Headless browsers."""

import re
import shutil
from contextlib import contextmanager

from tests.support.requirements import skip_if_missing

# What Chromium and Firefox log while a page reconnects to a server that is down.
CONNECTION_FAILURE = re.compile(
    r"(WebSocket connection to 'ws://[^']+' failed|Failed to load resource): "
    r".*ERR_CONNECTION_(REFUSED|RESET)"
    r"|establish a connection to the server at ws://"
)
# Firefox logs this when a socket closes without a handshake, which a reload can also cause.
INTERRUPTED_SOCKET = re.compile(r"connection to ws://\S+ was interrupted")


@contextmanager
def open_browser_page(name, microphone=None, allow_outage=False):
    """Yield a page, and afterwards assert that no page of its context has logged an error.

    Args:
        name: `chromium` or `firefox`.
        microphone: A WAV file that Chromium's fake microphone plays.
        allow_outage: Whether failed connections are expected.
    """
    from playwright.sync_api import sync_playwright

    executable = shutil.which(name) or shutil.which(f"{name}-browser")
    skip_if_missing(executable, name)
    errors = []

    def record_error(text):
        is_expected_failure = allow_outage and CONNECTION_FAILURE.search(text)
        if not (is_expected_failure or INTERRUPTED_SOCKET.search(text)):
            errors.append(text)

    def handle_console_message(message):
        if message.type == "error":
            record_error(message.text)

    with sync_playwright() as playwright:
        if name == "chromium":
            flags = ["--disable-quic", "--use-fake-ui-for-media-stream"]
            flags += ["--use-fake-device-for-media-stream"]
            flags += [f"--use-file-for-fake-audio-capture={microphone}%noloop"] * bool(microphone)
            browser = playwright.chromium.launch(executable_path=executable, args=flags)
        else:
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=executable)
        context = browser.new_context()
        context.on("weberror", lambda web_error: record_error(str(web_error.error)))
        context.on("console", handle_console_message)
        yield context.new_page()
        browser.close()
    assert not errors, errors

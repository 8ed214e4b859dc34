"""The captioning page in real browsers, against a server that is stopped and stalled."""

import re
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import simulflow
from tests.support.browsers import open_browser_page
from tests.support.corpora import generate_reordering_pairs
from tests.support.forking import get_forking_python
from tests.support.requirements import needs_hub
from tests.support.voices import SENTENCES, save_wav, synthesise_talk

expect.set_options(timeout=30_000)
SOURCES = [source for source, _, _ in generate_reordering_pairs(40, 7)]


class ServerProcess:
    def __init__(self, *arguments):
        self.arguments, self.port = arguments, "0"

    def start(self):
        command = [get_forking_python(), "-m", "simulflow", "serve", "--threads", "1", "--port"]
        command += [self.port, *self.arguments]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.address = next(line for line in self.process.stderr if "serving" in line).split()[-1]
        self.port = self.address.rpartition(":")[2]

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # The forked server is sent SIGKILL.
        assert "Traceback" not in self.process.communicate(timeout=60)[1]


@contextmanager
def run_server(*arguments):
    server = ServerProcess(*arguments)
    server.start()
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def server(trained_models):
    with run_server(trained_models["fretna"], "--set", "confidence=0") as server:
        yield server


@pytest.fixture(scope="module")
def translate(trained_models):
    translator = simulflow.load(trained_models["fretna"], confidence=0)
    return lambda *sources: [trace.final for trace in translator.generate_traces(sources)]


def open_talk(page, server):
    page.goto(server.address)
    expect(page.locator("#status")).to_have_text("Ready.")
    return page.locator("#source")


def locate_translations(page):
    return page.locator("#history .line p:last-child")


def download_talk(page, extension):
    page.evaluate("document.getElementById('more').open = true")
    with page.expect_download() as download:
        page.locator(f"[data-save={extension}]").click()
    return download.value.path().read_text()


def test_typing_shows_edits_and_markup_stays_text(browser_page, server, translate):
    text_box = open_talk(browser_page, server)
    text_box.press_sequentially("sieben ")
    expect(browser_page.locator("#output ins").first).to_have_text("seven")
    text_box.fill("acht ")
    expect(browser_page.locator("#output del").first).to_have_text("seven")
    text_box.fill("neun")  # With no space, the word is sent after the idle timeout.
    expect(browser_page.locator("#output")).to_contain_text("nine")
    text_box.fill("acht")
    text_box.press_sequentially(" zwei sieht \n<img/src=x>\n")
    expect(locate_translations(browser_page)).to_have_text(
        translate("acht zwei sieht", "<img/src=x>")
    )
    assert not browser_page.locator("img").count()
    browser_page.set_viewport_size({"width": 360, "height": 640})
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 360


def test_long_paste_is_fully_translated_and_survives_reload(browser_page, server, translate):
    open_talk(browser_page, server).fill("\n".join([*SOURCES, " ".join(SOURCES * 4), "drei"]))
    expect(browser_page.locator("#output")).to_contain_text("three")
    expect(browser_page.locator("#lag")).not_to_contain_text("waiting")
    expect(browser_page.locator("#status")).to_be_in_viewport()
    displayed = locate_translations(browser_page).all_inner_texts()
    assert displayed[:40] == translate(*SOURCES)
    sources = browser_page.locator("#history .line p:first-child").all_inner_texts()
    assert " ".join(sources) == " ".join(SOURCES * 5)
    browser_page.reload()
    expect(locate_translations(browser_page)).to_have_text(displayed)
    expect(browser_page.locator("#source")).to_have_value("drei")


def test_talk_downloads_as_text_and_subtitles(chromium_page, server, translate):
    open_talk(chromium_page, server).fill(f"{SOURCES[0]}\n{SOURCES[1]}\n")
    expect(locate_translations(chromium_page)).to_have_text(finals := translate(*SOURCES[:2]))
    assert (
        download_talk(chromium_page, "txt")
        == f"{SOURCES[0]}\n{finals[0]}\n\n{SOURCES[1]}\n{finals[1]}\n"
    )
    assert download_talk(chromium_page, "vtt").startswith("WEBVTT")
    cues = re.sub(r"\d+\n[\d:,]+ --> [\d:,]+", "", download_talk(chromium_page, "srt"))
    assert cues.split() == " ".join(finals).split()


@pytest.mark.server_outage
def test_input_survives_server_stall_and_restart(browser_page, server, translate):
    text_box = open_talk(browser_page, server)
    text_box.fill("acht ")
    expect(browser_page.locator("#output")).to_contain_text("eight")
    server.process.send_signal(signal.SIGTSTP)  # The forked server is sent SIGSTOP.
    try:
        text_box.fill(f"{SOURCES[0]}\n")
        expect(browser_page.locator("#status")).to_contain_text("not answering")
    finally:
        server.stop()
    try:
        expect(browser_page.locator("#status")).to_contain_text("Not connected")
        expect(browser_page.locator("#output")).to_have_text("")
        text_box.press_sequentially(f"{SOURCES[1]}\n{SOURCES[2]}\n")
    finally:
        server.start()
    expect(locate_translations(browser_page)).to_have_text(translate(*SOURCES[:3]))


@pytest.mark.server_outage
def test_viewer_gets_only_its_talk_and_resumes_after_outage(browser_page, server, translate):
    other_speaker, viewer = browser_page.context.new_page(), browser_page.context.new_page()
    open_talk(other_speaker, server).fill(f"{SOURCES[9]}\n")
    browser_page.bring_to_front()
    open_talk(browser_page, server).fill(f"{SOURCES[0]}\n")
    expect(browser_page.locator("#audience")).to_have_attribute("href", re.compile("#watch="))
    viewer.goto(f"{server.address}/{browser_page.locator('#audience').get_attribute('href')}")
    expect(locate_translations(viewer)).to_have_text(translate(SOURCES[0]))
    expect(viewer.locator("#source")).to_be_hidden()
    server.stop()
    try:
        browser_page.locator("#source").fill(f"{SOURCES[1]}\n{SOURCES[2]}\nsieben ")
        expect(viewer.locator("#status")).to_contain_text("Not connected")
    finally:
        server.start()
    expect(locate_translations(viewer)).to_have_text(translate(*SOURCES[:3]))
    expect(viewer.locator("#output")).to_contain_text("seven")
    expect(browser_page.locator("#viewers")).to_have_text("1 viewer")
    browser_page.close()
    expect(viewer.locator("#status")).to_have_text("The speaker is not connected.")


def test_large_type_works_with_keyboard_and_dark_scheme(chromium_page, server):
    def get_style(name):
        return chromium_page.locator("#output").evaluate(
            f"element => getComputedStyle(element).{name}"
        )

    open_talk(chromium_page, server)
    size, colour = float(get_style("fontSize")[:-2]), get_style("color")
    chromium_page.locator("#large").press("Enter")
    chromium_page.emulate_media(color_scheme="dark")
    assert float(get_style("fontSize")[:-2]) > 1.5 * size and get_style("color") != colour
    chromium_page.keyboard.press("Escape")
    assert float(get_style("fontSize")[:-2]) == size


@pytest.mark.server_outage
def test_page_reports_connection_limit(chromium_page, trained_models):
    with run_server(trained_models["fretna"], "--max-connections", "1") as server:
        open_talk(chromium_page, server)
        second_page = chromium_page.context.new_page()
        second_page.goto(server.address)
        expect(second_page.locator("#status")).to_contain_text("full")
        chromium_page.close()
        expect(second_page.locator("#status")).to_have_text("Ready.")


@pytest.fixture(scope="module")
def speech_server():
    models = "google-t5/t5-small", "--recogniser", "openai/whisper-tiny"
    with run_server(*models, "--langs", "en", "de") as server:
        yield server


@pytest.fixture(scope="module")
def speech_path(tmp_path_factory):
    return save_wav(
        tmp_path_factory.mktemp("audio") / "talk.wav", synthesise_talk(SENTENCES[:2], 1)[0]
    )


def expect_speech_captions(page):
    for text in ("next week", "nächste Woche", "never seen the report", "Bericht"):
        expect(page.locator("#history")).to_contain_text(text)
    assert page.locator("#history").inner_text().count("next week") == 1


@needs_hub
def test_audio_file_is_captioned_across_reload(browser_page, speech_server, speech_path):
    open_talk(browser_page, speech_server)
    browser_page.locator("#file").set_input_files(__file__)
    expect(browser_page.locator("#notice")).to_contain_text(
        "cannot read test_live_page.py as audio"
    )
    browser_page.locator("#file").set_input_files(speech_path)
    expect(browser_page.locator("#captions")).to_contain_text("committee")
    browser_page.reload()
    expect_speech_captions(browser_page)


@needs_hub
def test_microphone_is_captioned(speech_server, speech_path):
    with open_browser_page("chromium", microphone=speech_path) as page:
        open_talk(page, speech_server)
        page.locator("#microphone").click()
        expect(page.locator("#status")).to_have_text("Listening.")
        expect(page.locator("#captions")).to_contain_text("report")
        page.locator("#microphone").click()
        expect_speech_captions(page)
